// One launch serves every segment, and a thread has all its loads in flight at once.
#include "perf/bench/gather_gpu.h"

#include <cuda_runtime.h>

namespace {

__device__ perf_segment segment_of_block(const perf_gather &job) {
  int64_t low = 0;
  for (int64_t high = job.segment_count; high - low > 1;) {
    const int64_t middle = (low + high) / 2;
    (job.segments[middle].first_block <= blockIdx.x ? low : high) = middle;
  }
  return job.segments[low];
}

__global__ void __launch_bounds__(PERF_GATHER_BLOCK_THREADS) pure_gather(perf_gather job) {
  const perf_segment segment = segment_of_block(job);
  const auto pieces = uint32_t(segment.stride_bytes / PERF_GATHER_PIECE_BYTES);
  const uint32_t thread =
      (blockIdx.x - uint32_t(segment.first_block)) * PERF_GATHER_BLOCK_THREADS + threadIdx.x;
  const int64_t first = int64_t(thread / pieces) * PERF_GATHER_GROUP_ROWS;
  const uint32_t *ids = job.ids + segment.first_id + first;
  const uint4 *column = reinterpret_cast<const uint4 *>(segment.rows) + thread % pieces;
  const auto read = [&](int64_t row) {
    const uint4 piece = __ldg(column + uint64_t(__ldg(ids + row)) * pieces);
    return piece.x ^ piece.y ^ piece.z ^ piece.w;
  };
  uint32_t digest = 0;
  if (first + PERF_GATHER_GROUP_ROWS <= segment.id_count) {
#pragma unroll
    for (int row = 0; row < PERF_GATHER_GROUP_ROWS; row++)
      digest ^= read(row);
  } else {
    for (int64_t row = 0; first + row < segment.id_count; row++)
      digest ^= read(row);
  }
  job.digests[int64_t(blockIdx.x) * PERF_GATHER_BLOCK_THREADS + threadIdx.x] = digest;
}

} // namespace

cudaError_t perf_load_gather() {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, reinterpret_cast<const void *>(pure_gather));
}

cudaError_t perf_launch_gather(const perf_gather *job, cudaStream_t stream) {
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(unsigned(job->block_count));
  config.blockDim = dim3(PERF_GATHER_BLOCK_THREADS);
  config.stream = stream;
  return job->block_count ? cudaLaunchKernelEx(&config, pure_gather, *job) : cudaSuccess;
}
