// How the general kernel reads a trellis row. A lane has 16 adjacent columns, and so loads one word
// where its runs would lie in four. A column then takes three instructions: a dot product of bytes
// finds its level's address, a load from shared memory fetches it, and an FMA adds it.
#pragma once

#include "cuda/kernels/lane.cuh"
#include "cuda/kernels/pool/pool_tile.cuh"

namespace embq {

// A trellis format whose lanes have adjacent columns.
template <class F>
struct Adjacent : F {
  static constexpr bool has_adjacent_columns = true;
  static constexpr int lane_words = 2;
};

// A format as the general kernel reads it, whether by lanes or by a whole block.
template <class F>
using InGeneralKernel = std::conditional_t<F::is_trellis, Adjacent<F>, F>;

// The arguments for embq_lane_column that give a lane's columns in that kernel.
template <bool Trellis>
struct GeneralLane {
  int lanes;
  int lane;

  __device__ __forceinline__ GeneralLane(const embq_cuda_table &table, int own)
      : lanes(Trellis ? 1 : table.lanes), lane(Trellis ? own * EMBQ_LANE_RUNS : own) {}
};

// Every thread of the block calls this, once its long bags are done.
__device__ __forceinline__ void spread_levels(int bits) {
  constexpr int WINDOW_THREADS = WARP_THREADS / 4;
#pragma unroll
  for (int first = 0; first < EMBQ_WINDOWS; first += EMBQ_BLOCK_THREADS / WINDOW_THREADS) {
    const unsigned window = first + threadIdx.x / WINDOW_THREADS;
    const float level = embq_trellis_levels(bits)[window];
    reinterpret_cast<float4 *>(trellis_tile().levels[window])[threadIdx.x % WINDOW_THREADS] =
        make_float4(level, level, level, level);
  }
  __syncthreads();
}

// Shared memory by 32-bit addresses. From sm_90 on its start is not a constant, and would be added
// to every offset.
#ifdef __CUDA_ARCH__
__device__ __forceinline__ uint32_t shared_address(const float *at) {
  return uint32_t(__cvta_generic_to_shared(at));
}

__device__ __forceinline__ float load_shared(uint32_t address) {
  return *static_cast<const float *>(__cvta_shared_to_generic(address));
}
#else
__device__ __forceinline__ uint32_t shared_address(const float *at) {
  return uint32_t(at - trellis_tile().levels[0]) * sizeof *at;
}

__device__ __forceinline__ float load_shared(uint32_t address) {
  return *(trellis_tile().levels[0] + address / sizeof(float));
}
#endif

template <class F>
struct WordRow : TrellisScale {
  uint32_t words[2]; // the lane's word, from its first column on

  __device__ __forceinline__ void load(const uint8_t *elements, int has_upper_half,
                                       const uint8_t *params) {
    const uint2 word = __ldg(reinterpret_cast<const uint2 *>(elements));
    const bool swaps = F::bits == 2 && has_upper_half;
    words[0] = swaps ? word.y : word.x;
    words[1] = swaps ? word.x : word.y;
    load_params(params);
  }

  // One mask serves the windows of four bytes. A window that lies two bits up is worth a quarter.
  __device__ __forceinline__ float element(int index) const {
    constexpr uint32_t LEVEL_BYTES = sizeof trellis_tile().levels[0];
    const int bit = index * F::bits;
    const uint32_t nibbles = __funnelshift_r(words[bit / 32], words[1 - bit / 32], bit & 4);
    const uint32_t windows = nibbles & 0x3f3f3f3fU << bit % 4;
    const uint32_t own_bank = shared_address(trellis_tile().levels[0] + threadIdx.x % WARP_THREADS);
    const uint32_t weights = LEVEL_BYTES >> bit % 4 << bit % 16 / 8 * 16;
    return load_shared(bit % 32 < 16 ? __dp2a_lo(weights, windows, own_bank)
                                     : __dp2a_hi(weights, windows, own_bank));
  }
};

template <class F>
using GeneralRow = std::conditional_t<F::is_trellis, WordRow<F>, LaneRow<F>>;

} // namespace embq
