// With no pooling: finding the bag that each of a block's ids belongs to.
#pragma once

#include "cuda/kernels/lookup/lookup_launchers.h"

namespace embq {

// Bad bags can make good ones overlap. An id then belongs to the last good bag that holds it.
__device__ __forceinline__ int search_all_bags(const embq_lookup_job &job, int64_t first_position) {
  __shared__ int owners[EMBQ_BLOCK_THREADS];
  owners[threadIdx.x] = -1;
  __syncthreads();
  for (int64_t index = threadIdx.x; index < job.bag_count; index += EMBQ_BLOCK_THREADS) {
    const embq_bag bag = embq_bag_at(&job, index);
    if (!embq_bag_is_valid(&job, bag))
      continue;
    const int64_t end = min(bag.end - first_position, int64_t(EMBQ_BLOCK_THREADS));
    for (int64_t slot = max(bag.begin - first_position, int64_t(0)); slot < end; slot++)
      atomicMax(&owners[slot], int(index));
  }
  __syncthreads();
  return owners[threadIdx.x];
}

// A bag of the feature that owns the thread's id, which is the id's own if any bag is bad; or -1.
// Every thread of the block calls this.
__device__ __forceinline__ int find_owning_bag(const embq_lookup_job &job, int feature_count,
                                               int64_t first_position, bool has_bad_bags) {
  if (has_bad_bags)
    return search_all_bags(job, first_position);
  const int feature = embq_feature_of_position(&job, feature_count, first_position + threadIdx.x);
  return feature < 0 ? -1 : feature * job.samples;
}

} // namespace embq
