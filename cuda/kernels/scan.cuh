// Running sums over a block's threads.
#pragma once

#include "cuda/kernels/launch.cuh"

namespace embq {

constexpr int BLOCK_WARPS = EMBQ_BLOCK_THREADS / WARP_THREADS;

// Sums of lengths stop just past a capacity, so they fit 32 bits whatever the offsets are.
struct CappedSum {
  int limit;

  __device__ __forceinline__ int operator()(int a, int b) const { return min(a + b, limit); }
};

// Gives the sum over the threads before this one, and in `total` that over all. Every thread of
// the block calls it.
template <class Add>
__device__ __forceinline__ int scan_block(int value, Add add, int &total) {
  __shared__ int warp_totals[BLOCK_WARPS];
  int before = 0;
#pragma unroll
  for (int distance = 1; distance < WARP_THREADS; distance *= 2) {
    const int other = __shfl_xor_sync(~0U, value, distance);
    before = threadIdx.x & distance ? add(before, other) : before;
    value = add(value, other);
  }
  __syncthreads(); // the last scan's totals have been read
  if (threadIdx.x % WARP_THREADS == 0)
    warp_totals[threadIdx.x / WARP_THREADS] = value;
  __syncthreads();
  total = 0;
#pragma unroll
  for (int warp = 0; warp < BLOCK_WARPS; warp++) {
    before = warp < int(threadIdx.x) / WARP_THREADS ? add(before, warp_totals[warp]) : before;
    total = add(total, warp_totals[warp]);
  }
  return before;
}

// Replaces each value with the sum of those before it, and gives that of all. Every thread of the
// block calls it.
__device__ __forceinline__ int scan_in_place(int *values, int count, CappedSum add) {
  int earlier = 0;
  for (int first = 0; first < count; first += EMBQ_BLOCK_THREADS) {
    const int at = first + int(threadIdx.x);
    int total;
    const int before = scan_block(at < count ? values[at] : 0, add, total);
    if (at < count)
      values[at] = add(earlier, before);
    earlier = add(earlier, total);
  }
  return earlier;
}

} // namespace embq
