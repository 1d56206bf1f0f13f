// Launch geometry that the kernels share.
#pragma once

#include "cuda/kernels/launchers.h"

#include <cuda_runtime.h>

namespace embq {

constexpr int WARP_THREADS = 32;

template <class... Parameters, class... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), dim3 grid, cudaStream_t stream,
                   Arguments... arguments) {
  cudaLaunchConfig_t config = {};
  config.gridDim = grid;
  config.blockDim = dim3(EMBQ_BLOCK_THREADS);
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

template <class... Parameters>
cudaError_t load(void (*kernel)(Parameters...)) {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, reinterpret_cast<const void *>(kernel));
}

template <class First, class Second, class... Rest>
cudaError_t load(First first, Second second, Rest... rest) {
  const cudaError_t error = load(first);
  return error != cudaSuccess ? error : load(second, rest...);
}

// A count too large for a grid stays too large, so that the launch fails.
inline unsigned blocks_for(int64_t threads) {
  const int64_t blocks = (threads + EMBQ_BLOCK_THREADS - 1) / EMBQ_BLOCK_THREADS;
  return blocks < UINT32_MAX ? unsigned(blocks) : UINT32_MAX;
}

inline dim3 grid_of(int64_t blocks) {
  return dim3(blocks_for(blocks * EMBQ_BLOCK_THREADS));
}

// Each row goes to a group of threads within one warp, whose size is a power of two.
struct RowGroups {
  int64_t rows;
  int size_log2;

  // The smallest groups that give a thread at most `per_thread` of a row's `items`, if any do.
  RowGroups(int64_t row_count, int items, int per_thread) : rows(row_count), size_log2(0) {
    while ((1 << size_log2) < WARP_THREADS && (per_thread << size_log2) < items)
      size_log2++;
  }

  dim3 grid() const { return dim3(blocks_for(rows << size_log2)); }

  __device__ int size() const { return 1 << size_log2; }
  __device__ int member() const { return int(threadIdx.x) & (size() - 1); }
  __device__ int64_t row() const {
    return (int64_t(blockIdx.x) * EMBQ_BLOCK_THREADS + threadIdx.x) >> size_log2;
  }

  // The range of a whole group. Every thread of the warp calls it.
  __device__ __forceinline__ embq_range merge(embq_range range) const {
    for (int distance = size() / 2; distance > 0; distance /= 2) {
      range.least_key = min(range.least_key, __shfl_xor_sync(~0U, range.least_key, distance));
      range.greatest_key =
          max(range.greatest_key, __shfl_xor_sync(~0U, range.greatest_key, distance));
    }
    return range;
  }
};

} // namespace embq
