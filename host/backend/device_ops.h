/* What every kind of device does: saying what it is, and handing out memory and streams. */
#ifndef EMBQ_BACKEND_DEVICE_OPS_H
#define EMBQ_BACKEND_DEVICE_OPS_H

#include "embq/device.h"
#include "host/base/sizes.h"
#include "host/format/formats.h"
#include "host/format/map_image.h"

/* Rows keep their private bytes when they are copied between devices of one kind. */
typedef struct embq_device_layout {
  int64_t leading_bytes;
  int64_t row_stride_bytes;
  int64_t trailing_bytes;
} embq_device_layout;

/* Returns false on overflow. */
static inline bool embq_checked_layout_bytes(embq_device_layout layout, int64_t rows,
                                             int64_t *bytes) {
  return embq_checked_mul(rows, layout.row_stride_bytes, bytes) &&
         embq_checked_add(*bytes, layout.leading_bytes + layout.trailing_bytes, bytes);
}

/* INT64_MAX if it would be more. */
static inline int64_t embq_layout_bytes(embq_device_layout layout, int64_t rows) {
  int64_t bytes;
  return embq_checked_layout_bytes(layout, rows, &bytes) ? bytes : INT64_MAX;
}

typedef struct embq_device_ops {
  embq_status (*count)(int32_t *count);
  embq_status (*check)(int32_t index);
  embq_status (*describe)(int32_t index, embq_device_info *info);
  embq_device_layout (*layout)(embq_row_shape shape);

  /* These two are CUDA's alone. `locate` gives the device that holds an address which is said to be
   * on `stated`, or `stated` itself if it cannot tell or if any device will do. */
  embq_status (*can_access_peer)(int32_t index, int32_t peer, bool *can);
  embq_device (*locate)(const void *address, embq_device stated);

  /* The operations below, and those of every other job, run between `enter` and `leave`. */
  embq_status (*enter)(int32_t index);
  void (*leave)(void);

  embq_status (*alloc)(int64_t bytes, void **memory);
  void (*free)(void *memory); /* it first waits for all work that `note_queued` was told of */
  embq_status (*stream_create)(void **stream);
  void (*stream_free)(void *stream);
  embq_status (*stream_wait)(void *stream);
  embq_status (*wait)(void);

  /* These queue their work. `copy` also takes a view on the CPU, or a source on another GPU. */
  embq_status (*copy)(const embq_view *source, const embq_view *target, void *stream);
  embq_status (*fill)(void *memory, int byte, int64_t bytes, void *stream);
} embq_device_ops;

/* What a device needs only if its work runs after the call that queued it has returned. */
typedef struct embq_queue_ops {
  embq_status (*alloc_pinned)(int64_t bytes, void **memory);
  void (*free_pinned)(void *memory);
  /* For calls that have no stream of their caller's. Its work follows the default stream's. */
  void *(*own_stream)(void);
  /* A call is about to return with work still queued in the stream. */
  embq_status (*note_queued)(void *stream);
  bool (*is_per_thread)(const void *stream);
  embq_status (*is_capturing)(void *stream, bool *capturing);
  embq_status (*event_create)(void **event);
  void (*event_free)(void *event);
  embq_status (*event_record)(void *event, void *stream);
  /* The same for the host to query: in a capture, each replay records it. */
  embq_status (*event_mark)(void *event, void *stream);
  embq_status (*event_follow)(void *event, void *stream);
  embq_status (*event_query)(void *event, bool *reached);

  /* Changing what lookups read. `begin_store` gives a stream that follows all the work that
   * `note_queued` was told of, and `follow_stores` puts a stream after all that have ended. */
  embq_status (*begin_store)(void **stream);
  embq_status (*patch_map)(const embq_map_block *blocks, const int64_t *targets, int64_t count,
                           embq_map_block *image, void *stream);
  embq_status (*end_store)(void);
  embq_status (*follow_stores)(void *stream);
  embq_status (*await_stores)(void);
  /* The second does all that may wait, before lookups are stopped. That includes waiting for the
   * replays of any graph that the first was told holds a lookup. */
  void (*note_capture)(void);
  embq_status (*prepare_to_store)(void);
} embq_queue_ops;

#endif
