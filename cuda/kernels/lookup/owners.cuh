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

struct Owner {
  int feature; // or -1
  int bag;     // the id's own if any bag is bad, and otherwise the feature's first
};

// Of the thread's id. Every thread of the block calls this.
__device__ __forceinline__ Owner find_owner(const embq_lookup_job &job, int64_t first_position,
                                            bool has_bad_bags) {
  if (has_bad_bags) {
    const int bag = search_all_bags(job, first_position);
    return {bag < 0 ? -1 : embq_feature_of_bag(&job, bag), bag};
  }
  const int feature = embq_feature_of_position(&job, first_position + threadIdx.x);
  return {feature, feature < 0 ? -1 : embq_first_bag_of(&job, feature)};
}

} // namespace embq
