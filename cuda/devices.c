/* Finding and describing GPUs. Nothing here creates a context. */
#include "cuda/errors.h"
#include "cuda/fork.h"
#include "cuda/operations.h"

#include <ctype.h>
#include <stdio.h>

enum { LEAST_COMPUTE_MAJOR = 8 };

static embq_status explain_old_driver(void) {
  int driver = 0;
  (void)cudaDriverGetVersion(&driver);
  if (driver == 0) /* the same error stands for no driver at all */
    return EMBQ_OK;
  return EMBQ_FAIL(EMBQ_ERROR_DEVICE,
                   "the NVIDIA driver supports CUDA %d.%d, but embq was built with CUDA %d.%d; "
                   "update the driver, or build with an older toolkit",
                   driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000,
                   CUDART_VERSION % 1000 / 10);
}

embq_status embq_cuda_count_devices(int32_t *count) {
  *count = 0;
  EMBQ_TRY(embq_cuda_check_process());
  embq_cuda_set_started(true); /* every use of CUDA begins here */
  int found = 0;
  const cudaError_t error = cudaGetDeviceCount(&found);
  if (error == cudaSuccess) {
    *count = found < EMBQ_MAX_CUDA_DEVICES ? found : EMBQ_MAX_CUDA_DEVICES;
    return EMBQ_OK;
  }
  embq_cuda_set_started(false);
  (void)cudaGetLastError();
  if (error == cudaErrorNoDevice || error == cudaErrorStubLibrary)
    return EMBQ_OK;
  return error == cudaErrorInsufficientDriver ? explain_old_driver()
                                              : embq_cuda_status(error, "count the GPUs");
}

static embq_status check_present(int32_t index) {
  int32_t count;
  EMBQ_TRY_AS(embq_cuda_count_devices(&count), "cuda:%d is unusable", index);
  if (count == 0)
    return EMBQ_FAIL(EMBQ_ERROR_DEVICE, "there is no cuda:%d: no NVIDIA driver or no GPU was found",
                     index);
  if (index >= count)
    return EMBQ_FAIL(EMBQ_ERROR_DEVICE, "there is no cuda:%d: the last GPU is cuda:%d", index,
                     count - 1);
  return EMBQ_OK;
}

embq_status embq_cuda_check_device(int32_t index) {
  EMBQ_TRY(check_present(index));
  int major;
  int minor;
  EMBQ_TRY_CUDA(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, index),
                "describe the GPU");
  EMBQ_TRY_CUDA(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, index),
                "describe the GPU");
  if (major < LEAST_COMPUTE_MAJOR)
    return EMBQ_FAIL(EMBQ_ERROR_DEVICE, "cuda:%d is sm_%d%d, and embq needs sm_%d0 or later", index,
                     major, minor, LEAST_COMPUTE_MAJOR);
  return EMBQ_OK;
}

embq_status embq_cuda_describe_device(int32_t index, embq_device_info *info) {
  EMBQ_TRY(check_present(index));
  struct cudaDeviceProp properties;
  EMBQ_TRY_CUDA(cudaGetDeviceProperties(&properties, index), "describe the GPU");
  (void)snprintf(info->model, sizeof info->model, "%s", properties.name);
  (void)snprintf(info->kernels, sizeof info->kernels, "sm_%d",
                 properties.major * 10 + properties.minor);
  info->memory_bytes = (int64_t)properties.totalGlobalMem;
  info->processors = properties.multiProcessorCount;
  EMBQ_TRY_CUDA(cudaDeviceGetPCIBusId(info->bus_id, sizeof info->bus_id, index),
                "describe the GPU");
  for (char *digit = info->bus_id; *digit; digit++) /* as Linux spells it */
    *digit = (char)tolower((unsigned char)*digit);
  return EMBQ_OK;
}

embq_status embq_cuda_can_access_peer(int32_t index, int32_t peer, bool *can) {
  int answer;
  EMBQ_TRY_CUDA(cudaDeviceCanAccessPeer(&answer, index, peer), "describe the GPUs' links");
  *can = answer;
  return EMBQ_OK;
}
