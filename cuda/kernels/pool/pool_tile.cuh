// The general kernel's shared memory, which its long bags use first, and the lanes of a trellis
// afterwards.
#pragma once

#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/lookup/lookup_launchers.h"

namespace embq {

struct alignas(16) Tile {
  union {
    uint32_t words[EMBQ_BLOCK_THREADS * 16];  // row by row, and within a row lane by lane
    float levels[EMBQ_WINDOWS][WARP_THREADS]; // a copy for each bank, so no two threads conflict
  };
  embq_params weighed[EMBQ_BLOCK_THREADS * 4]; // for each row
  int skipped;
};

static __device__ __forceinline__ Tile &trellis_tile() {
  __shared__ Tile tile;
  return tile;
}

} // namespace embq
