// Pooling a very long bag with a whole block. Its lanes alone would wait for memory once every four
// rows. Here every thread fetches, so a tile of many rows arrives at once, and is put into shared
// memory. Each thread then adds up its own columns of the tile, in the bag's order, while the next
// tile is on its way.
#pragma once

#include "cuda/kernels/pool/pool_grid.cuh"
#include "cuda/kernels/pool/pool_rows.cuh"
#include "cuda/kernels/pool/pool_trellis.cuh"

namespace embq {

constexpr int THREAD_COLUMNS = EMBQ_MAX_SLICE_LANES * EMBQ_LANE_ELEMENTS / EMBQ_BLOCK_THREADS;

template <class F>
__device__ __forceinline__ float staged_element(const uint32_t *row, int element) {
  if constexpr (F::is_trellis) {
    const uint32_t *word = row + element / EMBQ_LANE_ELEMENTS * F::lane_words;
    const int bit = element % EMBQ_LANE_ELEMENTS * F::bits;
    const uint32_t bits = __funnelshift_r(word[bit / 32], word[1 - bit / 32], bit);
    return embq_trellis_levels(F::bits)[bits % EMBQ_WINDOWS];
  } else {
    const uint32_t field =
        row[element / F::word_elements] >> (element * F::bits % 32) & F::element_mask;
    return F::is_affine ? float(field) : widen(field, F::stored_dtype);
  }
}

template <class F>
__device__ __forceinline__ void add_tile(const Tile &tile, int thread, int rows, int slice_lanes,
                                         bool is_max, float (&pooled)[THREAD_COLUMNS]) {
  const int row_words = slice_lanes * F::lane_words;
#pragma unroll
  for (int own = 0; own < THREAD_COLUMNS; own++) {
    const int element = own * EMBQ_BLOCK_THREADS + thread;
    if (element >= slice_lanes * EMBQ_LANE_ELEMENTS)
      break;
#pragma unroll 4
    for (int row = 0; row < rows; row++) {
      const float value = staged_element<F>(tile.words + row * row_words, element);
      const embq_params params = tile.weighed[row];
      pooled[own] = is_max ? greater(pooled[own], decode<F>(params, value))
                           : add<F>(params, value, pooled[own]);
    }
  }
}

template <class F, class Id, bool Weighted>
__device__ __forceinline__ void pool_tiles(const embq_lookup_job &job, const embq_pool_unit &unit,
                                           int begin, int length, const volatile int &thread,
                                           Tile &tile, float (&pooled)[THREAD_COLUMNS],
                                           IdTally &tally) {
  // Adding up a tile takes registers too, so 8-bit lanes fetch a row less.
  constexpr int STEP = ROWS_IN_FLIGHT<F> - (F::bits == 8);
  // Each turn fetches `incoming` rows and adds up the `staged` ones of the turn before.
  for (int staged = 0; length > 0 || staged > 0;) {
    const SlicePlace place(unit, thread); // it fetches one lane of every `slots`th row
    const int slots = unit.bags_per_block;
    const bool is_max = !Weighted && unit.feature.pooling == EMBQ_POOLING_MAX;
    const RowFetcher<F, Id> fetcher(unit.feature, unit.first_lane + place.lane, is_max);
    const bool fetches = place.slot < slots;
    const int incoming = min(length, slots * STEP);
    Id ids[STEP] = {};
    GeneralRow<F> rows[STEP] = {};
    float weights[STEP] = {};
    const auto for_own_rows = [&](auto action) {
#pragma unroll
      for (int own = 0; own < STEP; own++)
        if (const int row = own * slots + place.slot; fetches && row < incoming)
          action(own, row);
    };
    for_own_rows([&](int own, int row) {
      ids[own] = __ldg(static_cast<const Id *>(job.ids) + begin + row);
    });
    for_own_rows([&](int own, int row) {
      const bool counts = fetcher.fetch(ids[own], rows[own], tally);
      weights[own] =
          Weighted && counts ? __ldg(job.weights + unit.feature.weights_offset + begin + row) : 1;
    });
    add_tile<F>(tile, thread, staged, unit.slice_lanes, is_max, pooled);
    __syncthreads();
    for_own_rows([&](int own, int row) {
#pragma unroll
      for (int word = 0; word < F::lane_words; word++)
        tile.words[(row * unit.slice_lanes + place.lane) * F::lane_words + word] =
            rows[own].words[word];
      if (place.lane == 0)
        tile.weighed[row] = weigh(rows[own].params(), weights[own]);
    });
    __syncthreads();
    staged = incoming;
    begin += incoming;
    length -= incoming;
  }
}

// Every thread of the block calls this, with the same bag.
template <class Id, bool Weighted, bool Trellis>
__device__ __forceinline__ void
pool_block(const embq_lookup_job &job, const embq_pool_unit &unit, const embq_fault_record &faults,
           const volatile LaneTask &bag, const volatile int &thread, Tile &tile) {
  const embq_cuda_feature &feature = unit.feature;
  float pooled[THREAD_COLUMNS];
#pragma unroll
  for (float &value : pooled)
    value = embq_pool_start(feature.pooling);
  __syncthreads(); // the previous bag's count has been read
  if (thread == 0)
    tile.skipped = 0;
  IdTally tally;
  EMBQ_WITH_FORMAT(feature.table.format,
                   if constexpr (F::is_trellis == Trellis)
                       pool_tiles<InGeneralKernel<F>, Id, Weighted>(
                           job, unit, bag.begin, bag.length, thread, tile, pooled, tally));
  const int sample = bag.sample;
  const int begin = bag.begin;
  const int length = bag.length;
  if (SlicePlace(unit, thread).lane == 0 && tally.skipped() > 0)
    atomicAdd(&tile.skipped, tally.skipped());
  const bool met_bad_id = __syncthreads_or(tally.met_bad_id<Id>(feature));

#pragma unroll
  for (int own = 0; own < THREAD_COLUMNS; own++) {
    const int element = own * EMBQ_BLOCK_THREADS + thread;
    const int lane = element / EMBQ_LANE_ELEMENTS;
    const GeneralLane<Trellis> dealt(feature.table, unit.first_lane + lane);
    const int column = embq_lane_column(dealt.lanes, dealt.lane, element % EMBQ_LANE_ELEMENTS);
    if (lane < unit.slice_lanes && column < feature.table.dim)
      store_value(bag_output(job, feature, sample), column, output_dtype(job, feature),
                  embq_pool_finish(feature.pooling, pooled[own], length - tile.skipped));
  }
  if (met_bad_id && unit.first_lane == 0)
    audit_ids<Id>(job, feature, faults, sample, int64_t(begin) + thread, int64_t(begin) + length,
                  EMBQ_BLOCK_THREADS);
}

} // namespace embq
