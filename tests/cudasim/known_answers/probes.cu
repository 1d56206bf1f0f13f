#include "tests/cudasim/known_answers/probes.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

namespace {

__global__ void coordinates(uint32_t *words) {
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
  words[block * blockDim.x * blockDim.y + thread] =
      blockIdx.z << 16 | blockIdx.y << 12 | blockIdx.x << 8 | threadIdx.y << 4 | threadIdx.x;
}

__global__ void shared_memory(uint32_t *words) {
  __shared__ uint32_t tile[64];
  uint32_t &own = words[blockIdx.x * 64 + threadIdx.x];
  tile[threadIdx.x] = own;
  __syncthreads();
  own = tile[63 - threadIdx.x];
}

__global__ void votes(uint32_t *words) {
  const int multiples = __syncthreads_count(threadIdx.x % 3 == 0);
  const bool any = __syncthreads_or(threadIdx.x == 99) != 0;
  const bool none = __syncthreads_or(threadIdx.x == 100) != 0;
  words[threadIdx.x] = unsigned(multiples * 100 + any * 10 + none);
}

__global__ void warp_votes(uint32_t *words) {
  if (threadIdx.x % 4 == 3)
    return;
  words[threadIdx.x] = __all_sync(~0U, threadIdx.x != 3 && threadIdx.x != 40) != 0;
}

__global__ void shuffles(uint32_t *words) {
  words[threadIdx.x] = __shfl_xor_sync(~0U, words[threadIdx.x], 5);
}

// The lanes that leave the same remainder by 3 then shuffle among themselves, while the others do.
__global__ void matches(uint32_t *words) {
  const unsigned peers = __match_any_sync(~0U, int(threadIdx.x % 3) - 1);
  const unsigned first = __shfl_sync(peers, threadIdx.x, __ffs(int(peers)) - 1);
  words[threadIdx.x] = first * 100 + __popc(peers);
}

__global__ void atomics(uint32_t *words) {
  const unsigned own = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(reinterpret_cast<unsigned long long *>(words), 1ULL << 31);
  atomicMin(reinterpret_cast<int *>(words + 2), -int(own));
  atomicMax(words + 3, own);
  if (atomicCAS(words + 4, 4U, 40U) == 4)
    atomicAdd(words + 5, atomicExch(words + 6, 60U));
}

// Every thread stores the same word, while every other loads it.
__global__ void relaxed_accesses(uint32_t *words) {
  const uint4 seen = __ldcg(reinterpret_cast<const uint4 *>(words));
  __stcg(words + 1, 50U);
  words[4 + blockIdx.x * blockDim.x + threadIdx.x] = seen.w + (seen.y == 1 || seen.y == 50);
}

__global__ void byte_permute(uint32_t *words) {
  words[2] = __byte_perm(words[0], words[1], words[2]);
}

__global__ void integer_products(uint32_t *words) {
  words[3] = __dp4a(words[0], words[1], words[2]);
  words[4] = __dp2a_lo(words[0], words[1], words[2]);
  words[5] = __dp2a_hi(words[0], words[1], words[2]);
  words[6] = __funnelshift_r(words[0], words[1], words[2]);
}

__global__ void floats(uint32_t *words) {
  const auto value = [=](int index) { return __uint_as_float(words[index]); };
  words[0] = __half_as_ushort(__float2half_rn(value(0)));
  words[1] = __bfloat16_as_ushort(__float2bfloat16_rn(value(1)));
  words[2] = __float_as_uint(__half2float(__ushort_as_half(uint16_t(words[2]))));
  words[3] = __float_as_uint(value(3) * value(3) - 1); // must not be fused
  words[4] = __float_as_uint(fmaf(value(4), value(4), -1));
  words[5] = __float_as_uint(value(5) * 2); // must not be flushed
  words[6] = __float_as_uint(1 / value(6));
  words[7] =
      __float_as_uint(fmaxf(value(7), value(8))) | __float_as_uint(fmaxf(value(8), value(7)));
}

} // namespace

cudaError_t launch_probe(probe which, dim3 grid, dim3 block, uint32_t *words) {
  void (*const kernels[])(uint32_t *) = {
      coordinates,  shared_memory,    votes,  warp_votes,       shuffles, atomics,
      byte_permute, integer_products, floats, relaxed_accesses, matches};
  cudaLaunchConfig_t config = {};
  config.gridDim = grid;
  config.blockDim = block;
  return cudaLaunchKernelEx(&config, kernels[which], words);
}
