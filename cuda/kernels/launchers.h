/* The kernels, as the C side of the backend sees them. Each launcher queues its work on the current
 * device. A view has at least one row. Those of lookups are in lookup_launchers.h. */
#ifndef EMBQ_CUDA_KERNELS_LAUNCHERS_H
#define EMBQ_CUDA_KERNELS_LAUNCHERS_H

#include "cuda/kernels/device_layout.h"
#include "host/backend/interaction_job.h"
#include "host/backend/training_job.h"
#include "host/format/mse_starts.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { EMBQ_BLOCK_THREADS = 128 };

typedef unsigned long long embq_atomic64; /* the type that CUDA's 64-bit atomics take */

/* These lower *first_bad_row to any row that cannot be held. The quantizers write PACKED rows. The
 * last also takes NULL for that word, and stores the rows at `targets` if it is given those. */
cudaError_t embq_launch_quantize(const embq_view *values, const embq_observed *ranges,
                                 const embq_row_view *target, embq_atomic64 *first_bad_row,
                                 cudaStream_t stream);
cudaError_t embq_launch_quantize_mse(const embq_view *values, const embq_row_view *target,
                                     const embq_mse_starts *starts, embq_atomic64 *first_bad_row,
                                     cudaStream_t stream);
cudaError_t embq_launch_quantize_trellis(const embq_view *values, const embq_row_view *target,
                                         embq_atomic64 *first_bad_row, cudaStream_t stream);
cudaError_t embq_launch_prepack(const embq_row_view *source, embq_cuda_table table,
                                int64_t first_row, const int64_t *targets,
                                embq_atomic64 *first_bad_row, cudaStream_t stream);
cudaError_t embq_load_prepack_kernels(void);

cudaError_t embq_launch_dequantize(const embq_row_view *source, const embq_view *values,
                                   cudaStream_t stream);
cudaError_t embq_launch_unpack(embq_cuda_table table, int64_t first_row,
                               const embq_row_view *target, cudaStream_t stream);
cudaError_t embq_launch_identity_rows(embq_cuda_table table, cudaStream_t stream);

cudaError_t embq_launch_observe(const embq_observing_job *job, embq_atomic64 *first_bad_row,
                                cudaStream_t stream);
cudaError_t embq_launch_move_ranges(const embq_range_move *move, embq_atomic64 *first_bad_id,
                                    cudaStream_t stream);
cudaError_t embq_launch_mark_unclipped(const embq_observing_job *job, cudaStream_t stream);
cudaError_t embq_launch_mask_gradient(const embq_masking_job *job, cudaStream_t stream);

/* `products` has a square matrix for each sample, whose rows are `side` apart. */
cudaError_t embq_launch_pairs(const embq_interaction_job *job, const float *products, int32_t side,
                              cudaStream_t stream);

/* CUDA loads a kernel at its first use, which allocates and may wait. This does so ahead of time.
 */
cudaError_t embq_load_pairs_kernel(void);

#ifdef __cplusplus
}
#endif
#endif
