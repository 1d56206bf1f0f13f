// A thread takes one 16-byte piece of each row of one bag, with all its loads in flight at once.
#include "perf/pure_gather.h"

#include <cuda_runtime.h>

namespace {

constexpr int BLOCK_THREADS = 128;

__global__ void __launch_bounds__(BLOCK_THREADS) pure_gather(gather_job job) {
  const int thread = int(blockIdx.x * BLOCK_THREADS + threadIdx.x);
  const int64_t bag = thread / job.row_pieces;
  if (bag >= job.bags)
    return;
  const uint4 *pieces = static_cast<const uint4 *>(job.rows) + thread % job.row_pieces;
  uint32_t digest = 0;
#pragma unroll
  for (int slot = 0; slot < GATHER_IDS_PER_BAG; slot++) {
    const int64_t id = __ldg(job.ids + bag * GATHER_IDS_PER_BAG + slot);
    const uint4 piece = __ldg(pieces + id * job.row_pieces);
    digest ^= piece.x ^ piece.y ^ piece.z ^ piece.w;
  }
  job.digests[thread] = digest;
}

} // namespace

cudaError_t launch_pure_gather(const gather_job *job) {
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3((job->bags * job->row_pieces + BLOCK_THREADS - 1) / BLOCK_THREADS);
  config.blockDim = dim3(BLOCK_THREADS);
  return cudaLaunchKernelEx(&config, pure_gather, *job);
}
