/* Small kernels, one for each thing that the simulator imitates. They build with nvcc too, so that
 * a real GPU can show whether the simulator has CUDA's rules right. */
#ifndef CUDASIM_PROBES_H
#define CUDASIM_PROBES_H

#include <cuda_runtime_api.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum probe {
  PROBE_COORDINATES,
  PROBE_SHARED_MEMORY,
  PROBE_VOTES,
  PROBE_WARP_VOTES,
  PROBE_SHUFFLES,
  PROBE_ATOMICS,
  PROBE_BYTE_PERMUTE,
  PROBE_INTEGER_PRODUCTS,
  PROBE_FLOATS,
  PROBE_RELAXED_ACCESSES,
  PROBE_MATCHES
} probe;

/* The kernel updates `words`, which lie on the device. */
cudaError_t launch_probe(probe which, dim3 grid, dim3 block, uint32_t *words);

#ifdef __cplusplus
}
#endif
#endif
