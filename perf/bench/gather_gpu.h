#ifndef EMBQ_PERF_GATHER_GPU_H
#define EMBQ_PERF_GATHER_GPU_H

#include "perf/bench/gather.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Loads the kernels onto the current device. One thread at a time may call it. */
cudaError_t perf_load_gather(void);

cudaError_t perf_launch_gather(const perf_gather *job, cudaStream_t stream);

/* Reads every sector of memory that holds zeros. */
cudaError_t perf_launch_read(uint32_t *zeros, int64_t bytes, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
#endif
