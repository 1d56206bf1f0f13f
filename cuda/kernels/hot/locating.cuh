// Finding hot rows, and noting the rows that a lookup meets.
//
// A refresh changes tags, and empties the ring, while lookups run. So those are read and written at
// L2, where all multiprocessors meet. PTX calls __ldcg and __stcg hints, but from sm_75 to sm_120
// they compile to the same STRONG.GPU instructions as ld.relaxed.gpu and st.relaxed.gpu.
#pragma once

#include "cuda/kernels/scan.cuh"
#include "host/format/hot_image.h"

namespace embq {

// The row's slot, or -1.
__device__ __forceinline__ int64_t find_slot(const embq_hot_image &hot, uint32_t row) {
  static_assert(EMBQ_SET_SLOTS == 8);
  const int64_t first = int64_t(embq_set_of(row, hot.sets)) * EMBQ_SET_SLOTS;
  const uint4 *set = reinterpret_cast<const uint4 *>(hot.tags + first);
  const uint4 low = __ldcg(set);
  const uint4 high = __ldcg(set + 1);
  const uint32_t tags[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  int found = -1;
#pragma unroll
  for (int way = 0; way < EMBQ_SET_SLOTS; way++)
    found = tags[way] == row ? way : found;
  return found < 0 ? -1 : first + found;
}

// Turns rows[first], rows[first + step] and so on into numbers that reach the slots, and leaves any
// -1. `count` of them are rows. Every thread of the block calls it, and the block adds once to each
// counter.
__device__ __forceinline__ void locate_rows(const embq_hot_image &hot, int64_t *rows, int64_t first,
                                            int64_t end, int64_t step, int count) {
  __shared__ uint32_t first_place;
  const auto add = [](int a, int b) { return a + b; };
  int total;
  const int before = scan_block(count, add, total);
  if (total == 0)
    return;
  if (threadIdx.x == 0)
    first_place = uint32_t(atomicAdd(&hot.counters->noted, embq_atomic64(total)) % hot.ring_length);
  __syncthreads();
  uint32_t place = (first_place + uint32_t(before)) % hot.ring_length;
  int hits = 0;
  for (int64_t position = first; position < end; position += step) {
    const int64_t row = rows[position];
    if (row < 0)
      continue;
    const int64_t slot = find_slot(hot, uint32_t(row));
    rows[position] = slot >= 0 ? slot : hot.first_host_row + row;
    hits += slot >= 0;
    __stcg(hot.ring + place, uint32_t(row));
    place = place + 1 == hot.ring_length ? 0 : place + 1;
  }
  scan_block(hits, add, total);
  if (threadIdx.x == 0 && total > 0)
    atomicAdd(&hot.counters->hits, embq_atomic64(total));
}

} // namespace embq
