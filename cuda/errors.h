/* Turning CUDA's errors into statuses. */
#ifndef EMBQ_CUDA_ERRORS_H
#define EMBQ_CUDA_ERRORS_H

#include "host/base/error.h"

#include <cuda_runtime_api.h>

/* `action` completes "could not ...". The thread's last CUDA error is cleared, so that a later
 * cudaGetLastError in the caller does not find ours. */
void embq_cuda_set_error(cudaError_t error, const char *action);

static inline embq_status embq_cuda_status(cudaError_t error, const char *action) {
  if (error == cudaSuccess)
    return EMBQ_OK;
  embq_cuda_set_error(error, action);
  return error == cudaErrorMemoryAllocation ? EMBQ_ERROR_MEMORY : EMBQ_ERROR_DEVICE;
}

#define EMBQ_TRY_CUDA(call, action) EMBQ_TRY(embq_cuda_status(call, action))

#endif
