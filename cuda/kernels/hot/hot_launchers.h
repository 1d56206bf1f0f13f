/* The kernels for hot rows, as the C side of the backend sees them. */
#ifndef EMBQ_CUDA_KERNELS_HOT_HOT_LAUNCHERS_H
#define EMBQ_CUDA_KERNELS_HOT_HOT_LAUNCHERS_H

#include "cuda/kernels/launchers.h"
#include "host/backend/hot_ops.h"

#ifdef __cplusplus
extern "C" {
#endif

cudaError_t embq_launch_read_counters(const embq_hot_image *hot, embq_hot_counters *counters,
                                      cudaStream_t stream);
cudaError_t embq_launch_take_samples(const embq_hot_image *hot, uint32_t first, uint32_t count,
                                     uint32_t *samples, cudaStream_t stream);
/* Each slot gets its new row's tag, or else none. */
cudaError_t embq_launch_store_tags(const embq_hot_image *hot, const embq_slot_change *changes,
                                   int64_t count, bool are_filled, cudaStream_t stream);
cudaError_t embq_launch_fill_slots(const embq_hot_image *hot, const embq_slot_change *changes,
                                   int64_t count, cudaStream_t stream);
/* Copies those of `rows` that are hot, and skips any -1. With NULL it copies all hot rows. */
cudaError_t embq_launch_reload_slots(const embq_hot_image *hot, const int64_t *rows, int64_t count,
                                     cudaStream_t stream);
cudaError_t embq_launch_locate(const embq_locate_job *job, const embq_lookup_job *owned,
                               cudaStream_t stream);

cudaError_t embq_load_refresh_kernels(void);
cudaError_t embq_load_locate_kernel(void);

#ifdef __cplusplus
}
#endif
#endif
