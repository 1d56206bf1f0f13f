/* The operations that a kind of device implements. The runtime has checked every argument: views
 * have explicit strides and at least one row, and lie on the device unless a comment says not. */
#ifndef EMBQ_BACKEND_BACKEND_H
#define EMBQ_BACKEND_BACKEND_H

#include "embq/communicator.h"
#include "host/backend/exchange_job.h"
#include "host/backend/interaction_job.h"
#include "host/backend/lookup_job.h"
#include "host/backend/training_job.h"
#include "host/format/row_view.h"

#define EMBQ_NO_BAD_ROW INT64_MAX

enum { EMBQ_TABLE_ALIGNMENT = 64 };

typedef struct embq_backend {
  /* Its private layout is portable rows from byte 0, so the runtime need not stage them. */
  bool stores_portable_rows;
  int32_t layout_id; /* take a number never used before whenever device_layout's bytes change */
  /* Its lookups return before they have run, so their faults surface later. */
  bool defers_faults;

  embq_status (*count_devices)(int32_t *count);
  embq_status (*check_device)(int32_t index);
  embq_status (*describe_device)(int32_t index, embq_device_info *info);
  embq_device_layout (*device_layout)(embq_row_shape shape);
  int64_t (*workspace_size)(const embq_lookup_spec *spec);

  /* Only GPUs have these two. `locate` gives the device that holds an address which is said to be
   * on `stated`, or `stated` itself if it cannot tell or if any device will do. */
  embq_status (*can_access_peer)(int32_t index, int32_t peer, bool *can);
  embq_device (*locate)(const void *address, embq_device stated);

  /* All the operations below run between `enter` and `leave`, on the device entered. */
  embq_status (*enter)(int32_t index);
  void (*leave)(void);

  embq_status (*alloc)(int64_t bytes, void **memory);
  void (*free)(void *memory); /* it first waits for all work that `note_queued` was told of */
  embq_status (*stream_create)(void **stream);
  void (*stream_free)(void *stream);
  embq_status (*stream_wait)(void *stream);
  embq_status (*device_wait)(void);

  /* Only a backend that does not store portable rows has these three. `prepack_checked` queues the
   * prepacking of rows that are known to be valid. */
  embq_status (*alloc_pinned)(int64_t bytes, void **memory);
  void (*free_pinned)(void *memory);
  embq_status (*prepack_checked)(const embq_row_view *source, const embq_storage *table,
                                 int64_t first_row, void *stream);

  /* These queue their work. `copy` also takes a view on the CPU, or a source on another GPU. */
  embq_status (*copy)(const embq_view *source, const embq_view *target, void *stream);
  embq_status (*fill)(void *memory, int byte, int64_t bytes, void *stream);
  embq_status (*table_init)(const embq_storage *table, void *stream);
  embq_status (*unpack)(const embq_storage *table, int64_t first_row, const embq_row_view *target,
                        void *stream);
  embq_status (*dequantize)(const embq_row_view *source, const embq_view *values, void *stream);
  embq_status (*mark_unclipped)(const embq_observing_job *job, void *stream);
  embq_status (*mask_gradient)(const embq_masking_job *job, void *stream);
  /* Stores valid PACKED rows at distinct `targets` of the table, and skips those of -1. */
  embq_status (*scatter)(const embq_row_view *source, const embq_storage *table,
                         const int64_t *targets, void *stream);

  /* These wait for their work, and give the first row that cannot be held or EMBQ_NO_BAD_ROW. */
  embq_status (*quantize)(const embq_view *values, const embq_observed *ranges /* or NULL */,
                          const embq_row_view *target, int64_t *bad_row, void *stream);
  embq_status (*quantize_mse)(const embq_view *values, const embq_row_view *target /* with codes */,
                              int64_t *bad_row, void *stream);
  embq_status (*prepack)(const embq_row_view *source, const embq_storage *table, int64_t first_row,
                         int64_t *bad_row, void *stream);
  embq_status (*observe)(const embq_observing_job *job, int64_t *bad_row, void *stream);
  embq_status (*move_ranges)(const embq_range_move *move, int64_t *bad_id, void *stream);

  /* `spec` outlives the state. A pooled one may have no features. */
  embq_status (*lookup_create)(const embq_lookup_spec *spec, void **state);
  void (*lookup_free)(void *state);
  /* Adds to `seen` what is known without waiting. */
  embq_status (*lookup_run)(void *state, const embq_lookup_job *job, embq_fault_report *seen,
                            void *stream);
  /* Waits, and takes all that was met since the last time. */
  embq_status (*lookup_collect)(void *state, embq_fault_report *report, void *stream);

  /* A sharded lookup's steps. They queue their work, and their faults go to that of a lookup. */
  embq_status (*pack)(void *state, const embq_exchange_job *job, const embq_lookup_job *batch,
                      embq_fault_report *seen, void *stream);
  embq_status (*encode)(void *state, const embq_exchange_job *job, void *stream);
  embq_status (*assemble)(void *state, const embq_exchange_job *job, const embq_lookup_job *batch,
                          embq_fault_report *seen, void *stream);

  embq_status (*interaction_run)(void *state, const embq_interaction_job *job, void *stream);

  /* Only GPUs have the rest. */

  /* Creating may set *state even if it fails. */
  embq_status (*interaction_create)(void **state);
  void (*interaction_free)(void *state);
  int64_t (*interaction_workspace_size)(int32_t vectors, int64_t vector_bytes, int64_t samples);

  embq_status (*load_exchange_kernels)(void);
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

  /* Of these only `nccl_open` needs a device entered. It is given the transport's ranks. */
  embq_status (*nccl_make_id)(embq_nccl_id *id);
  embq_status (*nccl_open)(embq_transport *transport, const embq_nccl_id *id);
  embq_status (*nccl_adopt)(embq_transport *transport, void *comm);
} embq_backend;

/* Some rows of a table whose backend stores portable rows. */
static inline embq_row_view embq_view_portable(const embq_storage *table, int64_t first_row,
                                               int64_t rows) {
  const int64_t bytes = table->shape.row_bytes;
  const embq_view view = {
      table->memory + first_row * bytes, rows, bytes, bytes, EMBQ_DTYPE_U8, embq_cpu()};
  return embq_view_rows(table->shape, EMBQ_LAYOUT_PACKED, &view);
}

extern const embq_backend embq_cpu_backend;

/* The runtime skips or refuses all work on meta, so this one only hands out nothing. */
extern const embq_backend embq_meta_backend;

/* A build without CUDA links one that has no devices. */
extern const embq_backend embq_cuda_backend;

#endif
