/* An optimizer's kernels, as the C side of the backend sees them. */
#ifndef EMBQ_CUDA_KERNELS_STEP_STEP_LAUNCHERS_H
#define EMBQ_CUDA_KERNELS_STEP_STEP_LAUNCHERS_H

#include "cuda/kernels/lookup/lookup_launchers.h"
#include "host/backend/step_job.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { EMBQ_DIGIT_BITS = 8, EMBQ_DIGITS = 1 << EMBQ_DIGIT_BITS, EMBQ_SORT_TILE = 2048 };

/* Its count stays on the device, so grids are sized by the most that it may be. */
typedef struct embq_cuda_uses {
  uint32_t *keys;
  embq_use *uses;
  int32_t *count;
} embq_cuda_uses;

typedef struct embq_cuda_scratch {
  embq_cuda_uses lists[2]; /* uses are listed in the first, and each pass sorts into the other */
  int32_t *bag_starts;     /* each within its block's tile of bags */
  int32_t *tile_starts;
  int32_t *digit_starts; /* for each digit, and within that for each tile of uses */
  int32_t *digit_totals;
  float *chunks; /* a row for each EMBQ_CHUNK_USES uses */
} embq_cuda_scratch;

static inline int embq_sort_passes(uint32_t key_count) {
  return (embq_key_bits(key_count) + EMBQ_DIGIT_BITS - 1) / EMBQ_DIGIT_BITS;
}

static inline embq_cuda_uses embq_sorted_uses(const embq_cuda_scratch *scratch,
                                              uint32_t key_count) {
  return scratch->lists[embq_sort_passes(key_count) % 2];
}

cudaError_t embq_launch_set_rate(const embq_step_job *job, float learning_rate,
                                 cudaStream_t stream);
cudaError_t embq_launch_fold(const embq_step_job *job, const embq_expand_job *expansion,
                             const embq_lookup_job *batch, const embq_cuda_scratch *scratch,
                             embq_fault_record faults, cudaStream_t stream);
cudaError_t embq_launch_spread(const embq_step_job *job, const embq_lookup_job *batch,
                               cudaStream_t stream);
cudaError_t embq_launch_seal(const embq_arrival_job *job, cudaStream_t stream);
cudaError_t embq_launch_confirm(const embq_arrival_job *job, cudaStream_t stream);
cudaError_t embq_launch_list_uses(const embq_step_job *job, const embq_lookup_job *ids,
                                  const embq_cuda_scratch *scratch, embq_fault_record faults,
                                  cudaStream_t stream);
/* A stable sort of the first list, which has at most `most` uses. It drops those of EMBQ_NO_KEY. */
cudaError_t embq_launch_sort(const embq_cuda_scratch *scratch, int32_t most, uint32_t key_count,
                             cudaStream_t stream);
cudaError_t embq_launch_add_chunks(const embq_step_job *job, const embq_cuda_scratch *scratch,
                                   cudaStream_t stream);
cudaError_t embq_launch_update(const embq_step_job *job, const embq_shard_class *shards,
                               const embq_cuda_scratch *scratch, bool only_measures,
                               embq_fault_record faults, cudaStream_t stream);
/* Counts the step, and compares the ranks' learning rates. */
cudaError_t embq_launch_end_step(const embq_step_job *job, embq_fault_record faults,
                                 cudaStream_t stream);
cudaError_t embq_launch_draw(const embq_draw_job *job, cudaStream_t stream);

cudaError_t embq_load_settings_kernels(void);
cudaError_t embq_load_gradient_kernels(void);
cudaError_t embq_load_listing_kernels(void);
cudaError_t embq_load_sort_kernels(void);
cudaError_t embq_load_update_kernels(void);

#ifdef __cplusplus
}
#endif
#endif
