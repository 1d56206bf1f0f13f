/* Launching the kernels that keep hot rows. */
#include "cuda/errors.h"
#include "cuda/kernels/hot/hot_launchers.h"
#include "cuda/operations.h"
#include "host/base/error.h"

embq_status embq_cuda_load_hot_kernels(void) {
  EMBQ_TRY_CUDA(embq_load_refresh_kernels(), "load the kernels for hot rows");
  EMBQ_TRY_CUDA(embq_load_locate_kernel(), "load the kernels for hot rows");
  return embq_cuda_load_store_kernels();
}

embq_status embq_cuda_read_hot_counters(const embq_hot_image *hot, embq_hot_counters *counters,
                                        void *stream) {
  return embq_cuda_status(embq_launch_read_counters(hot, counters, stream), "count the hits");
}

embq_status embq_cuda_take_samples(const embq_hot_image *hot, uint32_t first, uint32_t count,
                                   uint32_t *samples, void *stream) {
  return embq_cuda_status(embq_launch_take_samples(hot, first, count, samples, stream),
                          "take the rows that lookups noted");
}

embq_status embq_cuda_clear_tags(const embq_hot_image *hot, const embq_slot_change *changes,
                                 int64_t count, void *stream) {
  return embq_cuda_status(embq_launch_store_tags(hot, changes, count, false, stream),
                          "empty the slots");
}

embq_status embq_cuda_fill_slots(const embq_hot_image *hot, const embq_slot_change *changes,
                                 int64_t count, void *stream) {
  return embq_cuda_status(embq_launch_fill_slots(hot, changes, count, stream), "fill the slots");
}

embq_status embq_cuda_set_tags(const embq_hot_image *hot, const embq_slot_change *changes,
                               int64_t count, void *stream) {
  return embq_cuda_status(embq_launch_store_tags(hot, changes, count, true, stream),
                          "make the rows hot");
}

embq_status embq_cuda_reload_slots(const embq_hot_image *hot, void *stream) {
  return embq_cuda_status(embq_launch_reload_slots(hot, NULL, 0, stream), "copy the hot rows");
}

embq_status embq_cuda_locate_rows(const embq_locate_job *job, const embq_lookup_job *owned,
                                  void *stream) {
  return embq_cuda_status(embq_launch_locate(job, owned, stream), "locate the rows");
}
