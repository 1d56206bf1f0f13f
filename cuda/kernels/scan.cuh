// Running sums over a block's threads.
#pragma once

#include "cuda/kernels/launch.cuh"

namespace embq {

constexpr int BLOCK_WARPS = EMBQ_BLOCK_THREADS / WARP_THREADS;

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

} // namespace embq
