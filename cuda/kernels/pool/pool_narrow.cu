// The pooling kernel for a batch that would leave most of the GPU idle. Its time is that of one
// thread, so each lane is split among four, with a run of columns each. A thread then has a quarter
// of the arithmetic, and room for more rows in flight.
#include "cuda/kernels/pool/pool_grid.cuh"
#include "cuda/kernels/pool/poolers.cuh"

namespace embq {
namespace {

using RunResult = float[EMBQ_RUN_COLUMNS];

template <class F>
constexpr int ROUND_ROWS = F::bits < 32 ? 8 : 4;

// A round issues the loads of its rows, and then those of the next ids, before it decodes any.
template <class F, class Pooler, class Id, bool Weighted>
__device__ __forceinline__ void walk_run(const embq_lookup_job &job,
                                         const embq_cuda_feature &feature, int lane, int run,
                                         const BagSpan &bag, RunResult &result, IdTally &tally) {
  constexpr int STEP = ROUND_ROWS<F>;
  RowFetcher<F, Id> fetcher(feature, lane, std::is_same_v<Pooler, Maximum<F>>);
  fetcher.narrow_to(run);
  const Id *ids = static_cast<const Id *>(job.ids) + bag.begin;
  const float *weights = Weighted ? job.weights + feature.weights_offset + bag.begin : nullptr;
  Id next_ids[STEP] = {};
  const auto load_id = [&](int slot) { next_ids[slot] = __ldg(ids + slot); };

#pragma unroll
  for (float &value : result)
    value = Pooler::start();
  for_first<STEP>(bag.length, load_id);
#pragma unroll 1
  for (int left = bag.length; left > 0; left -= STEP) {
    RunRow<F> rows[STEP] = {};
    float row_weights[STEP] = {};
    for_first<STEP>(left, [&](int slot) {
      const bool counts = fetcher.fetch(next_ids[slot], rows[slot], tally);
      row_weights[slot] = Weighted && counts ? __ldg(weights + slot) : 1;
    });
    ids += STEP;
    weights += Weighted ? STEP : 0;
    for_first<STEP>(left - STEP, load_id);
    for_first<STEP>(left,
                    [&](int slot) { Pooler::add_row(result, rows[slot], row_weights[slot]); });
  }
}

// Four blocks in a row do the work of one of the other kernels'.
template <class Id, bool Weighted, bool Trellis>
__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS, 5)
    pool_narrow_kernel(const __grid_constant__ embq_lookup_job job, const embq_pool_unit *units,
                       int unit_count, const __grid_constant__ embq_fault_record faults) {
  if (unit_of_block() >= unit_count)
    return;
  const embq_pool_unit &unit = own_unit_of(units);
  const embq_cuda_feature &feature = unit.feature;
  const unsigned thread = blockIdx.x % EMBQ_LANE_RUNS * EMBQ_BLOCK_THREADS + threadIdx.x;
  const SlicePlace place(unit, int(thread / EMBQ_LANE_RUNS));
  const int sample =
      int(place.sample(unit, blockIdx.x / EMBQ_LANE_RUNS, gridDim.x / EMBQ_LANE_RUNS));
  const int lane = unit.first_lane + place.lane;
  const int run = int(thread % EMBQ_LANE_RUNS);
  const int column = embq_lane_column(feature.table.lanes, lane, run * EMBQ_RUN_COLUMNS);
  if (!place.has_bag(job, unit, sample) || column >= feature.table.dim)
    return;
  const BagSpan bag(job, feature, sample);
  if (bag.is_bad && column == 0)
    BagSpan::record_bad(job, feature, sample, faults);

  RunResult result;
  IdTally tally;
  with_pooler<Weighted, Trellis>(feature, [&](auto format, auto pooler) {
    walk_run<decltype(format), decltype(pooler), Id, Weighted>(job, feature, lane, run, bag, result,
                                                               tally);
  });
  finish_bag(feature.pooling, bag.length - tally.skipped(), result);
  store_run(bag_output(job, feature, sample), column, feature.table.dim, output_dtype(job, feature),
            result);
  if (column == 0 && tally.met_bad_id<Id>(feature))
    audit_ids<Id>(job, feature, faults, sample, bag.begin, int64_t(bag.begin) + bag.length, 1);
}

} // namespace

PoolKernel choose_narrow(bool wide_ids, bool weighted, bool trellis) {
  return choose_variant(wide_ids, weighted, [=](auto id, auto weighs) {
    return trellis ? pool_narrow_kernel<decltype(id), weighs.value, true>
                   : pool_narrow_kernel<decltype(id), weighs.value, false>;
  });
}

} // namespace embq
