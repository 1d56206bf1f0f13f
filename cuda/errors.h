/* Turning CUDA's errors into statuses. */
#ifndef EMBQ_CUDA_ERRORS_H
#define EMBQ_CUDA_ERRORS_H

#include "host/base/error.h"

#include <cuda_runtime_api.h>

/* `action` completes "could not ...". The thread's last CUDA error is cleared, so that a later
 * cudaGetLastError in the caller does not find ours. */
static inline embq_status embq_cuda_status(cudaError_t error, const char *action) {
  if (error == cudaSuccess)
    return EMBQ_OK;
  (void)cudaGetLastError();
  return EMBQ_FAIL(error == cudaErrorMemoryAllocation ? EMBQ_ERROR_MEMORY : EMBQ_ERROR_DEVICE,
                   "CUDA could not %s: %s (%s)", action, cudaGetErrorString(error),
                   cudaGetErrorName(error));
}

#define EMBQ_TRY_CUDA(call, action) EMBQ_TRY(embq_cuda_status(call, action))

#endif
