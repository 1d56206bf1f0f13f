// A stable radix sort of uses by their keys, whose count only the device knows.
//
// A pass sorts by 8 bits in three launches, so no block waits for another. A block for each tile
// counts its digits. A block for each digit finds where each tile's share of that starts. A block
// for each tile then moves its uses, each warp taking a run of them in order.
#include "cuda/kernels/scan.cuh"
#include "cuda/kernels/step/step_launchers.h"

namespace embq {
namespace {

constexpr int WARP_USES = EMBQ_SORT_TILE / BLOCK_WARPS;
constexpr int THREAD_DIGITS = EMBQ_DIGITS / EMBQ_BLOCK_THREADS;

struct Pass {
  embq_cuda_uses from;
  embq_cuda_uses to;
  int *digit_starts;
  int *digit_totals;
  int most;
  int most_tiles;
  int shift;

  __device__ __forceinline__ int count() const { return min(*from.count, most); }
  __device__ __forceinline__ int digit(uint32_t key) const {
    return int((key >> shift) % EMBQ_DIGITS);
  }
  __device__ __forceinline__ int *starts_of(int digit) const {
    return digit_starts + int64_t(digit) * most_tiles;
  }
};

using WarpDigits = int[BLOCK_WARPS][EMBQ_DIGITS];

// Counts each warp's digits. Every thread of the block calls it.
__device__ __forceinline__ void count_tile(const Pass &pass, int end, WarpDigits &counts) {
  const int warp = int(threadIdx.x) / WARP_THREADS;
  const int lane = int(threadIdx.x) % WARP_THREADS;
  for (int digit = lane; digit < EMBQ_DIGITS; digit += WARP_THREADS)
    counts[warp][digit] = 0;
  __syncthreads();
  const int first = int(blockIdx.x) * EMBQ_SORT_TILE + warp * WARP_USES;
#pragma unroll 4
  for (int at = first + lane; at < min(first + WARP_USES, end); at += WARP_THREADS)
    if (const uint32_t key = pass.from.keys[at]; key != EMBQ_NO_KEY)
      atomicAdd(&counts[warp][pass.digit(key)], 1);
  __syncthreads();
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    count_digits_kernel(const __grid_constant__ Pass pass) {
  __shared__ WarpDigits counts;
  const int end = pass.count();
  if (int(blockIdx.x) * EMBQ_SORT_TILE >= end)
    return;
  count_tile(pass, end, counts);
  for (int digit = int(threadIdx.x); digit < EMBQ_DIGITS; digit += EMBQ_BLOCK_THREADS) {
    int total = 0;
#pragma unroll
    for (const auto &of_warp : counts)
      total += of_warp[digit];
    pass.starts_of(digit)[blockIdx.x] = total;
  }
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    place_digits_kernel(const __grid_constant__ Pass pass) {
  const int tiles = (pass.count() + EMBQ_SORT_TILE - 1) / EMBQ_SORT_TILE;
  const int total = scan_in_place(pass.starts_of(int(blockIdx.x)), tiles, CappedSum{pass.most});
  if (threadIdx.x == 0)
    pass.digit_totals[blockIdx.x] = total;
}

// Turns each warp's counts into the places where its uses start. Every thread calls it.
__device__ __forceinline__ void place_warps(const Pass &pass, int end, WarpDigits &counts) {
  const int first_digit = int(threadIdx.x) * THREAD_DIGITS;
  int own = 0;
#pragma unroll
  for (int digit = first_digit; digit < first_digit + THREAD_DIGITS; digit++)
    own += pass.digit_totals[digit];
  int all;
  int digit_start = scan_block(own, CappedSum{pass.most}, all);
  if (blockIdx.x == 0 && threadIdx.x == 0)
    *pass.to.count = all;
#pragma unroll
  for (int digit = first_digit; digit < first_digit + THREAD_DIGITS; digit++) {
    int start = digit_start + (end > 0 ? pass.starts_of(digit)[blockIdx.x] : 0);
#pragma unroll
    for (auto &of_warp : counts) {
      const int count = of_warp[digit];
      of_warp[digit] = start;
      start += count;
    }
    digit_start += pass.digit_totals[digit];
  }
  __syncthreads();
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    move_uses_kernel(const __grid_constant__ Pass pass) {
  __shared__ WarpDigits starts;
  const int end = pass.count();
  if (blockIdx.x > 0 && int(blockIdx.x) * EMBQ_SORT_TILE >= end)
    return;
  count_tile(pass, end, starts);
  place_warps(pass, end, starts);
  const int warp = int(threadIdx.x) / WARP_THREADS;
  const int lane = int(threadIdx.x) % WARP_THREADS;
  const int first = int(blockIdx.x) * EMBQ_SORT_TILE + warp * WARP_USES;
  for (int round = first; round < min(first + WARP_USES, end); round += WARP_THREADS) {
    const uint32_t key = round + lane < end ? pass.from.keys[round + lane] : EMBQ_NO_KEY;
    const int digit = key == EMBQ_NO_KEY ? -1 : pass.digit(key);
    const unsigned peers = __match_any_sync(~0U, digit);
    const int leader = __ffs(int(peers)) - 1;
    // The next round's leader needs this shuffle's result first, so the rounds stay in order.
    int start = 0;
    if (lane == leader && digit >= 0)
      start = atomicAdd(&starts[warp][digit], __popc(peers));
    const int place = __shfl_sync(~0U, start, leader) + __popc(peers & ((1U << lane) - 1));
    if (digit >= 0) {
      pass.to.keys[place] = key;
      pass.to.uses[place] = pass.from.uses[round + lane];
    }
  }
}

} // namespace
} // namespace embq

cudaError_t embq_launch_sort(const embq_cuda_scratch *scratch, int32_t most, uint32_t key_count,
                             cudaStream_t stream) {
  const int tiles = most / EMBQ_SORT_TILE + 1;
  cudaError_t error = cudaSuccess;
  for (int index = 0; index < embq_sort_passes(key_count) && error == cudaSuccess; index++) {
    const embq::Pass pass = {scratch->lists[index % 2],
                             scratch->lists[1 - index % 2],
                             scratch->digit_starts,
                             scratch->digit_totals,
                             most,
                             tiles,
                             index * EMBQ_DIGIT_BITS};
    error = embq::launch(embq::count_digits_kernel, dim3(tiles), stream, pass);
    if (error == cudaSuccess)
      error = embq::launch(embq::place_digits_kernel, dim3(EMBQ_DIGITS), stream, pass);
    if (error == cudaSuccess)
      error = embq::launch(embq::move_uses_kernel, dim3(tiles), stream, pass);
  }
  return error;
}

cudaError_t embq_load_sort_kernels(void) {
  return embq::load(embq::count_digits_kernel, embq::place_digits_kernel, embq::move_uses_kernel);
}
