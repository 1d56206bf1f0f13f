// The pooling kernel for bags of a few ids. Their time goes into starting a thread and storing its
// results, so this one has no shared memory, no barrier and few registers. A warp whose bags have
// at most one id only decodes. In any other, each lane walks its bag, however long.
#include "cuda/kernels/pool/pool_grid.cuh"
#include "cuda/kernels/pool/poolers.cuh"

namespace embq {
namespace {

// A bag's first id, which is all of most bags.
template <class Id, bool Weighted>
class FirstId {
  using Unsigned = std::make_unsigned_t<Id>;

public:
  __device__ __forceinline__ FirstId(const embq_lookup_job &job, const embq_cuda_feature &feature,
                                     const BagSpan &bag) {
    constexpr bool WIDE = sizeof(Id) == 8;
    const Id padding_id = Id(WIDE ? feature.padding_id : feature.narrow_padding_id);
    const auto rows = Unsigned(WIDE ? feature.table.rows : feature.narrow_rows);
    const bool has_padding_id = WIDE ? feature.has_padding_id : feature.has_narrow_padding_id;
    const Id id =
        bag.length > 0 ? __ldg(static_cast<const Id *>(job.ids) + uint32_t(bag.begin)) : padding_id;
    const bool counts = id != padding_id && Unsigned(id) < rows;
    row = counts ? id : Id(EMBQ_SUM_IDENTITY_ROW);
    weight = Weighted && counts ? __ldg(job.weights + (feature.weights_offset + bag.begin)) : 1;
    // The greatest of one value is its sum from -0, and its mean is its sum.
    start = !Weighted && feature.pooling == EMBQ_POOLING_MAX && counts ? -0.0F : 0;
    is_whole_bag =
        !bag.is_bad & (bag.length <= int(counts | (has_padding_id & (id == padding_id))));
  }

  template <class F>
  __device__ __forceinline__ void decode(const embq_cuda_table &table, int lane,
                                         LaneResult &result) const {
    const LaneOffsets<F> offsets(table.lanes, lane);
    // Whichever sign takes fewer instructions to multiply by the row. With hot rows it wraps.
    const int64_t stride =
        sizeof(Id) == 8 ? int64_t(uint32_t(table.stride_bytes)) : table.stride_bytes;
    const uint8_t *at = settle(table.row_zero + int64_t(uint64_t(int64_t(row)) * uint64_t(stride)));
    LaneRow<F> own;
    own.load(at + uint32_t(offsets.elements), offsets.between_pieces,
             at + uint32_t(offsets.params));
#pragma unroll
    for (float &value : result)
      value = start;
    WeightedSum<F>::add_row(result, own, weight);
  }

  bool is_whole_bag; // and has no fault

private:
  Id row;
  float weight;
  float start;
};

// with_format without the jump table, which takes ten instructions on sm_90. The formats that are
// the most work to decode come first.
template <int Bits = 2, class Action>
__device__ __forceinline__ void with_format_by_tests(int format, Action action) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+r"(format)); // or nvcc would make a table of the tests
#endif
#define EMBQ_TEST_FORMAT(wanted, name, bits, ...)                                                  \
  if constexpr ((bits) == Bits && !Format<bits, __VA_ARGS__>::is_trellis)                          \
    if (Bits == 32 || format == (wanted))                                                          \
      return action(Format<bits, __VA_ARGS__>());
  EMBQ_FOR_EACH_FORMAT(EMBQ_TEST_FORMAT)
#undef EMBQ_TEST_FORMAT
  if constexpr (Bits < 32)
    with_format_by_tests<2 * Bits>(format, action);
}

// Fetches `Rows` of a bag's rows together, from its `first`, and adds them. Past the bag's end the
// last one is fetched again and dropped, which spares the loads a branch.
template <int Rows, class Row, class Pooler, bool Weighted, class F, class Id, int Columns>
__device__ __forceinline__ void add_rows(const embq_lookup_job &job,
                                         const embq_cuda_feature &feature,
                                         const RowFetcher<F, Id> &fetcher, uint32_t first,
                                         uint32_t end, float (&result)[Columns], IdTally &tally) {
  const auto position = [&](int slot) { return slot ? min(first + slot, end - 1) : first; };
  const auto is_own = [&](int slot) { return slot == 0 || first + slot < end; };
  Id ids[Rows];
  Row rows[Rows];
  float weights[Rows];
#pragma unroll
  for (int slot = 0; slot < Rows; slot++)
    ids[slot] = __ldg(static_cast<const Id *>(job.ids) + position(slot));
#pragma unroll
  for (int slot = 0; slot < Rows; slot++) {
    IdTally with_it = tally;
    const bool counts = fetcher.fetch(ids[slot], rows[slot], with_it);
    tally = is_own(slot) ? with_it : tally;
    weights[slot] =
        Weighted && counts ? __ldg(job.weights + (feature.weights_offset + position(slot))) : 1;
  }
#pragma unroll
  for (int slot = 0; slot < Rows; slot++)
    if (is_own(slot))
      Pooler::add_row(result, rows[slot], weights[slot]);
}

// The first rows arrive while the results need no registers yet. Any others come one by one.
template <int FirstRows, class Row, class Pooler, bool Weighted, class Fetcher, int Columns>
__device__ __forceinline__ void walk(const embq_lookup_job &job, const embq_cuda_feature &feature,
                                     Fetcher make_fetcher, const BagSpan &bag,
                                     float (&result)[Columns], IdTally &tally) {
  const uint32_t end = bag.begin + bag.length;
#pragma unroll
  for (float &value : result)
    value = Pooler::start();
  add_rows<FirstRows, Row, Pooler, Weighted>(job, feature, make_fetcher(feature), bag.begin, end,
                                             result, tally);
#pragma unroll 1
  for (uint32_t position = bag.begin + FirstRows; position < end; position++) {
    const embq_cuda_feature &again = *settle(&feature);
    add_rows<1, Row, Pooler, Weighted>(job, again, make_fetcher(again), position, end, result,
                                       tally);
  }
}

// As many as there are registers for.
template <class F, bool Weighted>
constexpr int FIRST_ROWS = (F::bits <= 4 && !F::is_trellis ? 3 : 2) - Weighted;

// The bag is not empty.
template <class F, class Pooler, class Id, bool Weighted>
__device__ __forceinline__ void
walk_short_bag(const embq_lookup_job &job, const embq_cuda_feature &feature, int lane,
               const BagSpan &bag, LaneResult &result, IdTally &tally) {
  const auto for_lane = [=](const embq_cuda_feature &of) {
    return RowFetcher<F, Id>(of, lane, std::is_same_v<Pooler, Maximum<F>>);
  };
  if constexpr (F::bits < 32) {
    walk<FIRST_ROWS<F, Weighted>, LaneRow<F>, Pooler, Weighted>(job, feature, for_lane, bag, result,
                                                                tally);
  } else { // a lane of fp32 would not fit beside the results, so it is walked a run at a time
#pragma unroll
    for (int run = 0; run < EMBQ_LANE_RUNS; run++) {
      const auto for_run = [=](const embq_cuda_feature &of) {
        RowFetcher<F, Id> fetcher = for_lane(of);
        fetcher.narrow_to(run);
        return fetcher;
      };
      float part[EMBQ_RUN_COLUMNS];
      tally = {};
      walk<1, RunRow<F>, Pooler, Weighted>(job, *settle(&feature), for_run, bag, part, tally);
#pragma unroll
      for (int column = 0; column < EMBQ_RUN_COLUMNS; column++)
        result[run * EMBQ_RUN_COLUMNS + column] = part[column];
    }
  }
}

// Returns whether this thread has bad ids to report.
template <class Id, bool Weighted, bool Trellis>
__device__ __forceinline__ bool pool_any_bag(const embq_lookup_job &job,
                                             const embq_cuda_feature &feature,
                                             const embq_fault_record &faults, int sample, int lane,
                                             const BagSpan &bag, LaneResult &result) {
  if (bag.is_bad && lane == 0)
    BagSpan::record_bad(job, feature, sample, faults);
  if (bag.length == 0) {
#pragma unroll
    for (float &value : result)
      value = 0;
    return false;
  }
  IdTally tally;
  with_pooler<Weighted, Trellis>(feature, [&](auto format, auto pooler) {
    walk_short_bag<decltype(format), decltype(pooler), Id, Weighted>(job, feature, lane, bag,
                                                                     result, tally);
  });
  // What is read anew holds no registers during the walk.
  const embq_cuda_feature &again = *settle(&feature);
  if (again.pooling != EMBQ_POOLING_SUM)
    finish_bag(again.pooling, BagSpan(job, again, sample).length - tally.skipped(), result);
  return lane == 0 && tally.met_bad_id<Id>(again);
}

// Ten blocks to a multiprocessor allow 48 registers, and nine allow 56. A trellis row's four words
// need the 64 of eight.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1000
constexpr int WIDE_ID_BLOCKS = 9; // ptxas spills at 48 for these chips
#else
constexpr int WIDE_ID_BLOCKS = 10;
#endif
template <class Id, bool Weighted>
[[maybe_unused]] constexpr int BLOCKS = sizeof(Id) == 8 && !Weighted ? WIDE_ID_BLOCKS : 10;

template <class Id, bool Weighted, bool Trellis>
__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS, Trellis ? 8 : (BLOCKS<Id, Weighted>))
    pool_short_kernel(const __grid_constant__ embq_lookup_job job, const embq_pool_unit *units,
                      int unit_count, const __grid_constant__ embq_fault_record faults) {
  if (unit_of_block() >= unit_count)
    return;
  const embq_pool_unit &unit = own_unit_of(units);
  const embq_cuda_feature &feature = unit.feature;
  const SlicePlace place(unit, int(threadIdx.x));
  const int sample = int(place.sample(unit, blockIdx.x, gridDim.x));
  if (!place.has_bag(job, unit, sample))
    return;
  const int lane = unit.first_lane + place.lane;
  const BagSpan bag(job, feature, sample);

  const FirstId<Id, Weighted> first(job, feature, bag);
  LaneResult result;
  bool met_bad_id = false;
  const auto decode_first = [&](auto format) {
    first.template decode<decltype(format)>(feature.table, lane, result);
  };
  if (__all_sync(~0U, first.is_whole_bag)) {
    if constexpr (Trellis)
      with_format<Trellis>(feature, decode_first);
    else
      with_format_by_tests(feature.table.format, decode_first);
  } else
    met_bad_id =
        pool_any_bag<Id, Weighted, Trellis>(job, feature, faults, sample, lane, bag, result);
  const embq_cuda_feature &again = *settle(&feature);
  store_lane_quickly(bag_output(job, again, sample), output_dtype(job, again), again.table.dim,
                     again.table.lanes, lane, result);
  if (met_bad_id) {
    const BagSpan span(job, again, sample);
    audit_ids<Id>(job, again, faults, sample, span.begin, int64_t(span.begin) + span.length, 1);
  }
}

} // namespace

PoolKernel choose_short(bool wide_ids, bool weighted, bool trellis) {
  return choose_variant(wide_ids, weighted, [=](auto id, auto weighs) {
    return trellis ? pool_short_kernel<decltype(id), weighs.value, true>
                   : pool_short_kernel<decltype(id), weighs.value, false>;
  });
}

} // namespace embq
