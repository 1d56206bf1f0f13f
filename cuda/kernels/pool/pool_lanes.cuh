// Pooling an ordinary bag. Each lane walks the bag alone and keeps its 16 results in registers. It
// issues the loads of several rows, and then those of the next ids, before it decodes any.
#pragma once

#include "cuda/kernels/pool/poolers.cuh"

namespace embq {

template <class F, class Pooler, class Id, bool Weighted>
__device__ __forceinline__ void walk_bag(const embq_cuda_feature &feature, int lane, const Id *ids,
                                         const float *weights, int left, LaneResult &result,
                                         IdTally &tally) {
  constexpr bool IS_MAX = std::is_same_v<Pooler, Maximum<F>>;
  // With a fourth 8-bit row, ptxas runs out of registers for a maximum.
  constexpr int STEP = ROWS_IN_FLIGHT<F> - (IS_MAX && F::bits == 8);
  RowFetcher<F, Id> fetcher(feature, lane, IS_MAX);
  Id next_ids[STEP] = {};
  LaneRow<F> rows[STEP];
  float row_weights[STEP];
  const auto load_ids = [&] {
#pragma unroll
    for (int slot = 0; slot < STEP; slot++)
      if (slot < left)
        next_ids[slot] = __ldg(ids + slot);
  };
  const auto load_row = [&](int slot) {
    const bool counts = fetcher.fetch(next_ids[slot], rows[slot], tally);
    row_weights[slot] = Weighted && counts ? __ldg(weights + slot) : 1;
  };

#pragma unroll
  for (float &value : result)
    value = Pooler::start();
  load_ids();
#pragma unroll 1
  while (left >= STEP) {
#pragma unroll
    for (int slot = 0; slot < STEP; slot++)
      load_row(slot);
    left -= STEP;
    ids += STEP;
    weights += Weighted ? STEP : 0;
    load_ids();
#pragma unroll
    for (int slot = 0; slot < STEP; slot++)
      Pooler::add_row(result, rows[slot], row_weights[slot]);
    if constexpr (!Weighted) // the weighted kernels have registers, but no instructions, to spare
      fetcher.reread(feature);
  }
#pragma unroll
  for (int slot = 0; slot < STEP - 1; slot++) {
    // ptxas keeps a value that is only set under a condition alive from the start of the kernel.
    rows[slot] = {};
    row_weights[slot] = 0;
    if (slot < left)
      load_row(slot);
  }
#pragma unroll
  for (int slot = 0; slot < STEP - 1; slot++)
    if (slot < left)
      Pooler::add_row(result, rows[slot], row_weights[slot]);
#pragma unroll
  for (int index = 0; index < EMBQ_LANE_ELEMENTS; index++)
    result[index] = Pooler::finish(result[index], index);
}

template <class F, class Id, bool Weighted>
__device__ __forceinline__ void pool_lane_as(const embq_lookup_job &job,
                                             const embq_cuda_feature &feature, int lane, int begin,
                                             int length, LaneResult &result, IdTally &tally) {
  using Sum =
      std::conditional_t<!Weighted && F::sums_as_subnormals, SubnormalSum<F>, WeightedSum<F>>;
  const Id *ids = static_cast<const Id *>(job.ids) + begin;
  if constexpr (Weighted)
    walk_bag<F, Sum, Id, true>(feature, lane, ids, job.weights + feature.weights_offset + begin,
                               length, result, tally);
  else if (feature.pooling == EMBQ_POOLING_MAX)
    walk_bag<F, Maximum<F>, Id, false>(feature, lane, ids, nullptr, length, result, tally);
  else
    walk_bag<F, Sum, Id, false>(feature, lane, ids, nullptr, length, result, tally);
}

template <class Id, bool Weighted>
__device__ __forceinline__ void
pool_lane(const embq_lookup_job &job, const embq_cuda_feature &feature,
          const embq_fault_record &faults, const volatile LaneTask &task) {
  LaneResult result;
  IdTally tally;
  EMBQ_WITH_FORMAT(feature.table.format,
                   pool_lane_as<F, Id, Weighted>(job, feature, task.lane, task.begin, task.length,
                                                 result, tally));
  const int sample = task.sample;
  const int lane = task.lane;
  const int length = task.length;
  finish_bag(feature.pooling, length - tally.skipped(), result);
  store_lane(bag_output(job, feature, sample), output_dtype(job, feature), feature.table.dim,
             feature.table.lanes, lane, result);
  if (tally.met_bad_id<Id>(feature) && lane == 0)
    audit_ids<Id>(job, feature, faults, sample, task.begin, int64_t(task.begin) + length, 1);
}

} // namespace embq
