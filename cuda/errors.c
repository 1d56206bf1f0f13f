#include "cuda/errors.h"

#include "cuda/fork.h"

static const char *advice_on(cudaError_t error) {
  switch (error) {
  case cudaErrorECCUncorrectable:
  case cudaErrorIllegalAddress:
  case cudaErrorLaunchTimeout:
  case cudaErrorAssert:
  case cudaErrorHardwareStackError:
  case cudaErrorIllegalInstruction:
  case cudaErrorMisalignedAddress:
  case cudaErrorInvalidAddressSpace:
  case cudaErrorInvalidPc:
  case cudaErrorLaunchFailure:
  case cudaErrorMpsClientTerminated:
  case cudaErrorExternalDevice:
    return "; any earlier work on this GPU may be the cause, and it is unusable until the process "
           "restarts";
  case cudaErrorInitializationError: /* as when another library started CUDA before a fork */
    return "; if this process is a fork, " EMBQ_FORK_ADVICE;
  case cudaErrorStreamCaptureImplicit:
    return "; the default stream is unusable while a blocking stream captures a graph, so give "
           "this call another stream, or capture on a non-blocking one";
  case cudaErrorNoKernelImageForDevice:
    return "; this build of embq has no code for this GPU, so add it to CMAKE_CUDA_ARCHITECTURES";
  default:
    return "";
  }
}

void embq_cuda_set_error(cudaError_t error, const char *action) {
  (void)cudaGetLastError();
  embq_set_error("CUDA could not %s: %s (%s)%s", action, cudaGetErrorString(error),
                 cudaGetErrorName(error), advice_on(error));
}
