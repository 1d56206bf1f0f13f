// One launch serves every segment, and a thread has all its loads in flight at once. The blocks
// share the output evenly, and where it is large some only write.
#include "perf/bench/gather_gpu.h"

#include "host/base/sizes.h"

#include <cuda_runtime.h>

namespace {

constexpr int THREADS = PERF_GATHER_BLOCK_THREADS;
constexpr int MOST_THREAD_STORES = 8;
constexpr int SECTOR_WORDS = 8;
constexpr int THREAD_SECTORS = 4;

__device__ perf_segment segment_of_block(const perf_gather &job) {
  int64_t low = 0;
  for (int64_t high = job.segment_count; high - low > 1;) {
    const int64_t middle = (low + high) / 2;
    (job.segments[middle].first_block <= blockIdx.x ? low : high) = middle;
  }
  return job.segments[low];
}

__device__ uint32_t read_rows(const perf_gather &job) {
  const perf_segment segment = segment_of_block(job);
  const auto pieces = uint32_t(segment.stride_bytes / PERF_GATHER_PIECE_BYTES);
  const uint32_t thread = (blockIdx.x - uint32_t(segment.first_block)) * THREADS + threadIdx.x;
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
  return digest;
}

__global__ void __launch_bounds__(THREADS) pure_gather(perf_gather job, int64_t block_vectors) {
  const bool reads = blockIdx.x < job.block_count;
  // The shuffle keeps the loads of a thread that has nothing to store.
  const uint32_t digest = __shfl_xor_sync(~0U, reads ? read_rows(job) : 0, 1);
  if (reads && job.digests)
    job.digests[int64_t(blockIdx.x) * THREADS + threadIdx.x] = digest;
  const int64_t vectors = job.output_bytes / int64_t(sizeof(uint4));
  const int64_t end = min((blockIdx.x + 1) * block_vectors, vectors);
  for (int64_t at = blockIdx.x * block_vectors + threadIdx.x; at < end; at += THREADS)
    reinterpret_cast<uint4 *>(job.output)[at] = make_uint4(digest, digest, digest, digest);
  const int64_t last_byte = vectors * int64_t(sizeof(uint4)) + threadIdx.x;
  if (blockIdx.x == 0 && last_byte < job.output_bytes)
    job.output[last_byte] = uint8_t(digest);
}

// The words are zeros, so nothing is ever stored.
__global__ void __launch_bounds__(THREADS) read_sectors(uint32_t *words, int64_t sectors) {
  const int64_t first = int64_t(blockIdx.x) * THREADS * THREAD_SECTORS + threadIdx.x;
  uint32_t any = 0;
#pragma unroll
  for (int64_t own = 0; own < THREAD_SECTORS; own++)
    if (const int64_t sector = first + own * THREADS; sector < sectors)
      any |= words[sector * SECTOR_WORDS];
  if (any)
    *words = any;
}

template <class... Parameters, class... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), int64_t blocks, cudaStream_t stream,
                   Arguments... arguments) {
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(unsigned(blocks));
  config.blockDim = dim3(THREADS);
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

} // namespace

cudaError_t perf_load_gather() {
  cudaFuncAttributes attributes;
  const cudaError_t error =
      cudaFuncGetAttributes(&attributes, reinterpret_cast<const void *>(pure_gather));
  return error != cudaSuccess
             ? error
             : cudaFuncGetAttributes(&attributes, reinterpret_cast<const void *>(read_sectors));
}

cudaError_t perf_launch_gather(const perf_gather *job, cudaStream_t stream) {
  const int64_t vectors = embq_ceil_div(job->output_bytes, sizeof(uint4));
  const int64_t blocks =
      embq_max(job->block_count, embq_ceil_div(vectors, int64_t(THREADS) * MOST_THREAD_STORES));
  if (blocks == 0)
    return cudaSuccess;
  // Whole lines of 128 bytes, so that no two blocks write to one.
  return launch(pure_gather, blocks, stream, *job,
                embq_round_up(embq_ceil_div(vectors, blocks), 8));
}

cudaError_t perf_launch_read(uint32_t *zeros, int64_t bytes, cudaStream_t stream) {
  const int64_t sectors = bytes / int64_t(SECTOR_WORDS * sizeof *zeros);
  return launch(read_sectors, embq_ceil_div(sectors, int64_t(THREADS) * THREAD_SECTORS), stream,
                zeros, sectors);
}
