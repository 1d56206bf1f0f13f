// The threads of one warp that share a row. Unlike RowGroups, teams need not keep step with each
// other, since they shuffle under masks of their own.
#pragma once

#include "cuda/kernels/launch.cuh"

namespace embq {

struct Teams {
  int size_log2;

  // The smallest that give a thread at most `per_thread` of `items`, if any do. Each has a thread
  // for the even items and one for the odd.
  Teams(int items, int per_thread) : size_log2(RowGroups(0, items, per_thread).size_log2) {
    size_log2 += size_log2 == 0;
  }

  __device__ int size() const { return 1 << size_log2; }
  __device__ int member() const { return int(threadIdx.x) & (size() - 1); }
  __device__ int first_lane() const { return int(threadIdx.x) % WARP_THREADS - member(); }
  __device__ unsigned mask() const { return ~0U >> (WARP_THREADS - size()) << first_lane(); }
  __device__ int64_t index() const {
    return (int64_t(blockIdx.x) * EMBQ_BLOCK_THREADS + threadIdx.x) >> size_log2;
  }
  __device__ int count() const { return int(gridDim.x * EMBQ_BLOCK_THREADS >> size_log2); }

  // Every thread of the team calls these.
  template <class T>
  __device__ __forceinline__ T from(int member, T value) const {
    return __shfl_sync(mask(), value, first_lane() + member);
  }

  template <class Combine>
  __device__ __forceinline__ int reduce(int value, Combine combine) const {
    for (int distance = size() / 2; distance > 0; distance /= 2)
      value = combine(value, __shfl_xor_sync(mask(), value, distance));
    return value;
  }
};

} // namespace embq
