// What a simulated thread calls into. Kernels are instrumented and the simulator is not, so the two
// must share no templates from the standard library, and this header uses none.
#pragma once

#include <cuda_runtime_api.h>

#include <stddef.h>
#include <stdint.h>

namespace cudasim {

struct Coordinates {
  uint3 thread;
  uint3 block;
  dim3 block_size;
  dim3 grid_size;
};

extern Coordinates running;

// Returns how many threads of the block voted. `line` tells one barrier from another.
int block_barrier(bool vote, int line);

constexpr int ALL_LANES = -1;
constexpr int MATCHING_LANES = -2;

// Returns the `value` of `source_lane`. For ALL_LANES it is the AND of the values, and for
// MATCHING_LANES a mask of the lanes that have the same.
uint64_t warp_exchange(uint32_t mask, uint64_t value, int source_lane);

void note_atomic(const void *address, size_t bytes);

// `site` is the place in the kernel's code that loads.
void note_load(const void *address, size_t bytes, const void *site);

// A relaxed load that meets the value of an exchange orders later kernels: see ordering.h.
void note_exchange(const void *address);
void note_relaxed_load(const void *address, size_t bytes, const void *site);

using KernelBody = void (*)(const void *arguments);

cudaError_t launch(const cudaLaunchConfig_t &config, KernelBody body, const void *arguments,
                   size_t argument_bytes);

} // namespace cudasim
