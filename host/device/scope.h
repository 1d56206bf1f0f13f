/* A call's stay on one device: it is current from embq_enter to embq_leave. */
#ifndef EMBQ_DEVICE_SCOPE_H
#define EMBQ_DEVICE_SCOPE_H

#include "host/backend/backend.h"

enum { EMBQ_MAX_SCRATCH_BLOCKS = 4 };

typedef struct embq_scope {
  const embq_backend *backend;
  embq_device device;
  void *stream;
  bool leaves_work; /* queued, on a GPU */
  bool is_capturing;
  void *scratch[EMBQ_MAX_SCRATCH_BLOCKS];
  int scratch_count;
} embq_scope;

/* Fails unless `device` names a kind of device and a possible index. */
embq_status embq_find_backend(embq_device device, const embq_backend **backend);

/* The stream to give where the caller gave none. NULL would be the default stream, which a graph
 * capture can make unusable. Any call that blocks takes this, the public ones too. */
extern char embq_own_stream_token;
#define EMBQ_OWN_STREAM ((void *)&embq_own_stream_token)

/* Refuses a stream that is capturing a graph, since waiting for it would spoil the capture. */
embq_status embq_enter(embq_scope *scope, embq_device device, void *stream);

/* For a call that only queues work, which a graph can capture. Freeing memory on the device
 * will wait for that work, though not for a graph's replays of it. */
embq_status embq_enter_to_queue(embq_scope *scope, embq_device device, void *stream);

/* Tells the device of the work that such a call has queued so far, which leaving does otherwise. It
 * passes `status` through. */
embq_status embq_note_work(embq_scope *scope, embq_status status);

/* Frees the scratch memory, and passes `status` through. */
embq_status embq_leave(embq_scope *scope, embq_status status);

/* A contiguous matrix on the device, which lives until embq_leave. */
embq_status embq_scratch(embq_scope *scope, embq_dtype dtype, int64_t rows, int64_t columns,
                         embq_view *view);

/* The same, at most once in a scope. Freeing GPU memory waits for the device, so a loop over pieces
 * calls the next two functions around itself, and its scopes then reuse the block. */
embq_status embq_kept_scratch(embq_scope *scope, embq_dtype dtype, int64_t rows, int64_t columns,
                              embq_view *view);
void embq_keep_scratch(void);
void embq_drop_scratch(void);

/* Copies between checked views, as the backend's `copy` takes them, and waits. */
embq_status embq_copy_now(const embq_scope *scope, const embq_view *source,
                          const embq_view *target);

/* Between the host and the scope's device. They wait. */
embq_status embq_upload(const embq_scope *scope, const void *data, int64_t bytes, void *target);
embq_status embq_download(const embq_scope *scope, const void *source, int64_t bytes, void *data);

static inline bool embq_is_meta(embq_device device) {
  return device.kind == EMBQ_DEVICE_META;
}

static inline embq_device embq_device_or(embq_device device, embq_device fallback) {
  return device.kind == EMBQ_DEVICE_UNSET ? fallback : device;
}

static inline bool embq_same_device(embq_device a, embq_device b) {
  return a.kind == b.kind && a.index == b.index;
}

#endif
