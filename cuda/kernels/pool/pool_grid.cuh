// How the pooling kernels deal bags to threads. One launch serves any mix of formats and dims,
// except that the trellis formats have kernels of their own: the others have no registers for them.
//
// A row of the grid serves one unit (lookup_launchers.h), so a block sees one format and one
// pooling, and its branches on them are uniform. Within a block, each bag has `slice_lanes`
// consecutive lanes.
#pragma once

#include "cuda/kernels/lookup/faults.cuh"

#include <type_traits>

namespace embq {

using PoolKernel = void (*)(embq_lookup_job job, const embq_pool_unit *units, int unit_count,
                            embq_fault_record faults);

// Each is compiled in a file of its own.
PoolKernel choose_general(bool wide_ids);
PoolKernel choose_weighted_general(bool wide_ids);
PoolKernel choose_trellis_general(bool wide_ids, bool weighted);
PoolKernel choose_short(bool wide_ids, bool weighted, bool trellis);
PoolKernel choose_narrow(bool wide_ids, bool weighted, bool trellis);

// Calls `pick` with a value of the ids' type, and with `weighted` as a constant.
template <class Pick>
PoolKernel choose_variant(bool wide_ids, bool weighted, Pick pick) {
  if (wide_ids)
    return weighted ? pick(int64_t(), std::true_type()) : pick(int64_t(), std::false_type());
  return weighted ? pick(int32_t(), std::true_type()) : pick(int32_t(), std::false_type());
}

// The last rows of a grid with several layers are past the units.
__device__ __forceinline__ int unit_of_block() {
  return int(blockIdx.z * gridDim.y + blockIdx.y);
}

// The index hides that it is the same in all threads, for which ptxas would copy the address out of
// uniform registers again for each field.
__device__ __forceinline__ const embq_pool_unit &own_unit_of(const embq_pool_unit *units) {
  static_assert(sizeof *units % 16 == 0);
  return *static_cast<const embq_pool_unit *>(
      __builtin_assume_aligned(units + (unsigned(unit_of_block()) + threadIdx.y), 16));
}

// Which of a block's bags a thread has, and which of its lanes.
struct SlicePlace {
  int slot;
  int lane; // within the slice

  __device__ __forceinline__ SlicePlace(const embq_pool_unit &unit, int thread)
      : slot(int(uint32_t(thread) * unit.lanes_reciprocal >> 16)),
        lane(thread - slot * unit.slice_lanes) {}

  // Its sample, in that one of a grid row's blocks. A unit's parts hold under 256 samples for each
  // block of a row, so this fits 32 bits.
  __device__ __forceinline__ unsigned sample(const embq_pool_unit &unit, unsigned block,
                                             unsigned blocks) const {
    return (unit.part * blocks + block) * unit.bags_per_block + slot;
  }

  __device__ __forceinline__ bool has_bag(const embq_lookup_job &job, const embq_pool_unit &unit,
                                          unsigned sample) const {
    // With && the last would be loaded later, and with min() sm_80 spills.
    return (slot < unit.bags_per_block) & (sample < unsigned(job.samples)) &
           (sample < unsigned(unit.most_bags));
  }
};

// A bag's place among the ids. A bad bag is empty.
struct BagSpan {
  int begin = 0;
  int length = 0;
  bool is_bad = false;

  BagSpan() = default;

  __device__ __forceinline__ BagSpan(const embq_lookup_job &job, const embq_cuda_feature &feature,
                                     int sample) {
    // embq_bag_is_valid in 32 bits: a negative offset is then past the ids.
    const uint32_t index = feature.first_bag * job.feature_stride + sample;
    uint2 first = {};
    uint2 last = {};
    const void *at =
        static_cast<const char *>(job.offsets) + uint64_t(index) * (job.wide_offsets ? 8U : 4U);
    if (job.listed_ends < job.bag_count) { // the same in all threads, which keeps the branch cheap
      const embq_bag bag = embq_bag_at(&job, index);
      first = {uint32_t(bag.begin), uint32_t(bag.begin >> 32)};
      last = {uint32_t(bag.end), uint32_t(bag.end >> 32)};
    } else if (job.wide_offsets) {
      first = static_cast<const uint2 *>(at)[0];
      last = static_cast<const uint2 *>(at)[1];
    } else {
      first.x = static_cast<const uint32_t *>(at)[0];
      last.x = static_cast<const uint32_t *>(at)[1];
    }
    is_bad = (first.y | last.y) != 0 || first.x > last.x || last.x > uint32_t(job.id_count);
    if (!is_bad) {
      begin = int(first.x);
      length = int(last.x - first.x);
    }
  }

  __device__ __forceinline__ static void record_bad(const embq_lookup_job &job,
                                                    const embq_cuda_feature &feature, int sample,
                                                    const embq_fault_record &faults) {
    const int index = feature.first_bag * job.feature_stride + sample;
    record_bad_bag(faults, embq_bag_fault(&job, feature.index, sample, embq_bag_at(&job, index)));
  }
};

} // namespace embq
