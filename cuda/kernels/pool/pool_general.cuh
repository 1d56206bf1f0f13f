// The general pooling kernel. A bag's lanes pool it by themselves (pool_lanes.cuh), unless it is
// very long (pool_block.cuh).
#pragma once

#include "cuda/kernels/pool/pool_block.cuh"
#include "cuda/kernels/pool/pool_lanes.cuh"

namespace embq {

// A block takes long bags one after another, while lanes take them side by side. So it only pays
// where few of a block's bags are long.
__device__ __forceinline__ bool block_pooling_pays(int long_bags, int bags_per_block) {
  return long_bags > 0 && long_bags <= min(8, bags_per_block / 2);
}

template <class Id, bool Weighted, bool Trellis>
__device__ __forceinline__ void
pool_long_bags(const embq_lookup_job &job, const embq_pool_unit &unit,
               const embq_fault_record &faults, const volatile LaneTask *tasks) {
  __shared__ Tile own_tile; // given the other, an int64 kernel spills
  Tile &tile = Trellis ? trellis_tile() : own_tile;
#pragma unroll 1
  for (int thread = 0; thread < unit.bags_per_block * unit.slice_lanes; thread += unit.slice_lanes)
    if (tasks[thread].length >= EMBQ_LONG_BAG_IDS)
      pool_block<Id, Weighted, Trellis>(job, unit, faults, tasks[thread], tasks[threadIdx.x].thread,
                                        tile);
}

// Eight blocks to a multiprocessor allow 64 registers, seven allow 72, and six 80.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1000
constexpr int WIDE_ID_BLOCKS = 7; // ptxas spills at 64 for these chips
#else
constexpr int WIDE_ID_BLOCKS = 8;
#endif
template <class Id>
[[maybe_unused]] constexpr int UNWEIGHTED_BLOCKS = sizeof(Id) == 8 ? WIDE_ID_BLOCKS : 8;

template <class Id, bool Weighted, bool Trellis>
__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS, Weighted ? 6 : UNWEIGHTED_BLOCKS<Id>)
    pool_kernel(const __grid_constant__ embq_lookup_job job, const embq_pool_unit *units,
                int unit_count, const __grid_constant__ embq_fault_record faults) {
  const int unit_index = unit_of_block();
  if (unit_index >= unit_count)
    return;
  const embq_pool_unit &unit = units[unit_index];
  const int64_t first_sample = (int64_t(unit.part) * gridDim.x + blockIdx.x) * unit.bags_per_block;
  const int bags = min(job.samples, unit.most_bags);
  if (first_sample >= bags)
    return;

  const SlicePlace place(unit, int(threadIdx.x));
  const bool has_bag = place.slot < unit.bags_per_block && first_sample + place.slot < bags;
  const int sample = has_bag ? int(first_sample + place.slot) : job.samples;
  const BagSpan bag = has_bag ? BagSpan(job, unit.feature, sample) : BagSpan();
  const int lane = unit.first_lane + place.lane;
  if (bag.is_bad && lane == 0)
    BagSpan::record_bad(job, unit.feature, sample, faults);
  __shared__ volatile LaneTask tasks[EMBQ_BLOCK_THREADS];
  volatile LaneTask &task = tasks[threadIdx.x];
  task.sample = sample;
  task.thread = int(threadIdx.x);
  task.lane = lane;
  task.begin = bag.begin;
  task.length = bag.length;
  __shared__ embq_pool_unit own_unit; // its address takes no registers
  if (threadIdx.x == 0)
    own_unit = unit;

  const int long_bags = __syncthreads_count(place.lane == 0 && bag.length >= EMBQ_LONG_BAG_IDS);
  const bool pools_by_block = block_pooling_pays(long_bags, unit.bags_per_block);
  if (pools_by_block)
    pool_long_bags<Id, Weighted, Trellis>(job, own_unit, faults, tasks);
  if constexpr (Trellis) // every thread has a share of the levels to store before it may leave
    with_format<Trellis>(own_unit.feature, [](auto format) { spread_levels(format.bits); });
  if (pools_by_block && task.length >= EMBQ_LONG_BAG_IDS)
    return;
  if (task.sample < job.samples)
    pool_lane<Id, Weighted, Trellis>(job, own_unit.feature, faults, task);
}

} // namespace embq
