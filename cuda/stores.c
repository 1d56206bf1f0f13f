/* Ordering the stores to live tables against lookups, with events. */
#include "cuda/context.h"
#include "cuda/errors.h"
#include "cuda/kernels/lookup/lookup_launchers.h"
#include "cuda/operations.h"
#include "host/base/error.h"

void embq_cuda_note_capture(void) {
  embq_cuda_entered()->has_captured = true;
}

/* CUDA loads a kernel at its first launch, which may wait for the whole GPU or run out of memory.
 */
embq_status embq_cuda_load_store_kernels(void) {
  embq_gpu *gpu = embq_cuda_entered();
  if (!gpu->has_loaded_store_kernels) {
    EMBQ_TRY(embq_cuda_status(embq_load_prepack_kernels(), "load the kernels that store rows"));
    EMBQ_TRY(embq_cuda_load_resolve_kernels());
    gpu->has_loaded_store_kernels = true;
  }
  return EMBQ_OK;
}

/* embq never sees a graph's replays, so only a wait for the whole GPU covers those. */
embq_status embq_cuda_prepare_to_store(void) {
  EMBQ_TRY(embq_cuda_load_store_kernels());
  return embq_cuda_entered()->has_captured ? embq_cuda_device_wait() : EMBQ_OK;
}

embq_status embq_cuda_begin_store(void **stream) {
  embq_gpu *gpu = embq_cuda_entered();
  *stream = gpu->store_stream;
  return embq_queued_work_follow(&gpu->queued, *stream);
}

/* Another thread may record the event again. That is later in the same stream, so whoever follows
 * it still follows this store. */
embq_status embq_cuda_end_store(void) {
  const embq_gpu *gpu = embq_cuda_entered();
  return embq_cuda_event_record(gpu->stored, gpu->store_stream);
}

embq_status embq_cuda_follow_stores(void *stream) {
  return embq_cuda_event_follow(embq_cuda_entered()->stored, stream);
}

embq_status embq_cuda_await_stores(void) {
  return embq_cuda_stream_wait(embq_cuda_entered()->store_stream);
}

embq_status embq_cuda_patch_map(const embq_map_block *blocks, const int64_t *targets, int64_t count,
                                embq_map_block *image, void *stream) {
  return embq_cuda_status(embq_launch_patch(blocks, targets, count, image, stream),
                          "change the mapping");
}
