#include "tests/cudasim/planted_bugs/bugs.h"

#include <cuda_runtime.h>

namespace {

__device__ int own() {
  return int(blockIdx.x * blockDim.x + threadIdx.x);
}

__global__ void write_past_the_end(bool bug, int *words) {
  words[own() + (bug && own() == BUG_WORDS - 1)] = words[own()] + 1;
}

__global__ void read_before_the_start(bool bug, int *words) {
  words[own()] = __ldg(words + own() - (bug && own() == 0)) + 1;
}

__global__ void misaligned_vector(bool bug, int *words) {
  if (own() == 0)
    *reinterpret_cast<int4 *>(words + bug) = make_int4(1, 2, 3, 4);
}

__global__ void misaligned_load(bool bug, int *words) {
  if (own() == 0)
    words[BUG_WORDS - 1] = __ldg(reinterpret_cast<const int4 *>(words + bug)).w;
}

__global__ void shared_overrun(bool bug, int *words) {
  __shared__ int tile[BUG_THREADS];
  tile[threadIdx.x + bug] = 1;
  __syncthreads();
  words[own()] = tile[threadIdx.x];
}

// What an earlier block left there does not count.
__global__ void shared_unwritten(bool bug, int *words) {
  __shared__ int value;
  if (threadIdx.x == 0 && !(bug && blockIdx.x == 0))
    value = words[own()];
  __syncthreads();
  words[own()] = value;
}

__global__ void no_barrier_before_reading(bool bug, int *words) {
  __shared__ int tile[BUG_THREADS];
  tile[threadIdx.x] = words[own()];
  if (!bug)
    __syncthreads();
  words[own()] = tile[BUG_THREADS - 1];
}

__global__ void no_barrier_before_reuse(bool bug, int *words) {
  __shared__ int value;
  for (int round = 0; round < 2; round++) {
    if (threadIdx.x == 0)
      value = words[own()];
    __syncthreads();
    words[own()] += value;
    if (!bug)
      __syncthreads();
  }
}

__global__ void blocks_share_a_word(bool bug, int *words) {
  words[bug ? int(threadIdx.x) : own()] = 1;
}

__global__ void plain_read_of_a_counter(bool bug, int *words) {
  if (bug && own() == 0)
    words[1] = words[0];
  else
    atomicAdd(words, 1);
}

__global__ void divergent_barrier(bool bug, int *) {
  if (!bug || threadIdx.x < 32)
    __syncthreads();
}

__global__ void shuffle_from_an_exited_lane(bool bug, int *words) {
  if (!bug || threadIdx.x % 2)
    words[own()] = __shfl_xor_sync(~0U, own(), 1);
}

// With the bug, the threads of a warp are 16 bytes apart.
__global__ void uncoalesced(bool bug, int *words) {
  words[bug ? own() % 32 * (BUG_WORDS / 32) + own() / 32 : own()] = 1;
}

__global__ void vector_in_pieces(bool bug, int *words) {
  if (own() >= BUG_WORDS / 4)
    return;
  if (bug)
    for (int word = 0; word < 4; word++)
      words[4 * own() + word] = word;
  else
    reinterpret_cast<int4 *>(words)[own()] = make_int4(0, 1, 2, 3);
}

} // namespace

cudaError_t launch_bug(kernel_bug which, bool planted, int *words, cudaStream_t stream) {
  void (*const kernels[])(bool, int *) = {write_past_the_end,
                                          read_before_the_start,
                                          misaligned_vector,
                                          misaligned_load,
                                          shared_overrun,
                                          shared_unwritten,
                                          no_barrier_before_reading,
                                          no_barrier_before_reuse,
                                          blocks_share_a_word,
                                          plain_read_of_a_counter,
                                          divergent_barrier,
                                          shuffle_from_an_exited_lane,
                                          uncoalesced,
                                          vector_in_pieces};
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(BUG_BLOCKS);
  config.blockDim = dim3(BUG_THREADS);
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernels[which], planted, words);
}
