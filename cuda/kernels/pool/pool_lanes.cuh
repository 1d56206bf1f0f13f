// Pooling an ordinary bag. Each lane walks the bag alone and keeps its 16 results in registers. It
// issues the loads of several rows, and then those of the next ids, before it decodes any.
#pragma once

#include "cuda/kernels/pool/pool_trellis.cuh"
#include "cuda/kernels/pool/poolers.cuh"

namespace embq {

template <class F, class Pooler, class Id, bool Weighted>
__device__ __forceinline__ void walk_bag(const embq_cuda_feature &feature, int lane, const Id *ids,
                                         const float *weights, int left, LaneResult &result,
                                         IdTally &tally) {
  constexpr bool IS_MAX = std::is_same_v<Pooler, Maximum<F>>;
  // With a fourth 8-bit row, ptxas runs out of registers for a maximum. So it does with a fourth
  // trellis row beside int64 ids.
  constexpr int STEP = ROWS_IN_FLIGHT<F> - (IS_MAX && F::bits == 8) -
                       (F::is_trellis && !Weighted && sizeof(Id) == 8);
  RowFetcher<F, Id> fetcher(feature, lane, IS_MAX);
  Id next_ids[STEP] = {};
  GeneralRow<F> rows[STEP];
  float row_weights[STEP];
  const auto load_ids = [&](bool has_all = false) {
#pragma unroll
    for (int slot = 0; slot < STEP; slot++)
      if (has_all || slot < left)
        next_ids[slot] = __ldg(ids + slot);
  };
  const auto load_row = [&](int slot) {
    const bool counts = fetcher.fetch(next_ids[slot], rows[slot], tally);
    row_weights[slot] = Weighted && counts ? __ldg(weights + slot) : 1;
  };
  const auto load_rows = [&](bool has_next = false) {
#pragma unroll
    for (int slot = 0; slot < STEP; slot++)
      load_row(slot);
    left -= STEP;
    ids += STEP;
    weights += Weighted ? STEP : 0;
    load_ids(has_next);
  };
  const auto add_rows = [&] {
#pragma unroll
    for (int slot = 0; slot < STEP; slot++)
      Pooler::add_row(result, rows[slot], row_weights[slot]);
  };

#pragma unroll
  for (float &value : result)
    value = Pooler::start();
  load_ids();
  if constexpr (F::is_trellis) {
    // Here ptxas would put off some of a round's loads, so a round adds the rows of the one before.
    // From sm_90 on each turn sets its constants again, so it does two rounds if they fit.
    constexpr int ROUNDS = Weighted || IS_MAX || sizeof(Id) == 8 ? 1 : 2;
    const auto add_and_load = [&](bool has_next) {
      add_rows();
      load_rows(has_next);
    };
    if (left >= STEP) {
      load_rows();
#pragma unroll 1
      while (left >= ROUNDS * STEP) { // NOLINT(bugprone-infinite-loop): load_rows counts down
#pragma unroll
        for (int round = 0; round < ROUNDS; round++)
          add_and_load(round < ROUNDS - 1);
      }
      if (ROUNDS > 1 && left >= STEP)
        add_and_load(false);
      add_rows();
    }
  } else {
#pragma unroll 1
    while (left >= STEP) { // NOLINT(bugprone-infinite-loop): load_rows counts down
      load_rows();
      add_rows();
      if constexpr (!Weighted) // the weighted kernels have registers, but no instructions, to spare
        fetcher.reread(feature);
    }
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

template <class Id, bool Weighted, bool Trellis>
__device__ __forceinline__ void
pool_lane(const embq_lookup_job &job, const embq_cuda_feature &feature,
          const embq_fault_record &faults, const volatile LaneTask &task) {
  LaneResult result;
  IdTally tally;
  EMBQ_WITH_FORMAT(feature.table.format,
                   if constexpr (F::is_trellis == Trellis)
                       pool_lane_as<InGeneralKernel<F>, Id, Weighted>(
                           job, feature, task.lane, task.begin, task.length, result, tally));
  const int sample = task.sample;
  const int lane = task.lane;
  const int length = task.length;
  finish_bag(feature.pooling, length - tally.skipped(), result);
  const GeneralLane<Trellis> own(feature.table, lane);
  store_lane(bag_output(job, feature, sample), output_dtype(job, feature), feature.table.dim,
             own.lanes, own.lane, result);
  if (tally.met_bad_id<Id>(feature) && lane == 0)
    audit_ids<Id>(job, feature, faults, sample, task.begin, int64_t(task.begin) + length, 1);
}

} // namespace embq
