/* Making a GPU current for the length of a call.
 *
 * Saving and restoring with cudaSetDevice would not do: a fresh thread's device reads as 0, and
 * setting that back creates a context there, which costs every rank memory on GPU 0. So the GPU's
 * primary context, which the runtime and PyTorch also use, is pushed and popped with the driver's
 * functions. They are fetched through the runtime, since linking them would need a driver. */
#include "cuda/errors.h"
#include "cuda/operations.h"

#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>

static struct {
  CUresult (*get_device)(CUdevice *device, int ordinal);
  CUresult (*retain_primary)(CUcontext *context, CUdevice device);
  CUresult (*push)(CUcontext context);
  CUresult (*pop)(CUcontext *context);
} driver;

/* Each is retained at first use, and for the life of the process, as the runtime does. */
static _Atomic(CUcontext) contexts[EMBQ_MAX_CUDA_DEVICES];
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

static embq_status fetch(const char *name, void *function) {
  void *address = NULL;
#if CUDART_VERSION >= 12050
  enum { SIGNATURES_OF_CUDA = 12000 };
  const cudaError_t error =
      cudaGetDriverEntryPointByVersion(name, &address, SIGNATURES_OF_CUDA, cudaEnableDefault, NULL);
#else
  const cudaError_t error = cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, NULL);
#endif
  EMBQ_TRY_CUDA(error, "reach the driver");
  if (!address)
    return EMBQ_FAIL(EMBQ_ERROR_DEVICE, "the NVIDIA driver lacks %s", name);
  memcpy(function, &address, sizeof address);
  return EMBQ_OK;
}

/* The driver's error numbers are the runtime's. */
#define TRY_DRIVER(call, index)                                                                    \
  EMBQ_TRY_AS(embq_cuda_status((cudaError_t)(call), "open the GPU"), "cuda:%d", index)

static embq_status open_device(int32_t index) {
  EMBQ_TRY(embq_cuda_check_device(index));
  if (!driver.pop) {
    EMBQ_TRY(fetch("cuDeviceGet", &driver.get_device));
    EMBQ_TRY(fetch("cuDevicePrimaryCtxRetain", &driver.retain_primary));
    EMBQ_TRY(fetch("cuCtxPushCurrent", &driver.push));
    EMBQ_TRY(fetch("cuCtxPopCurrent", &driver.pop));
  }
  if (atomic_load(&contexts[index]))
    return EMBQ_OK;
  CUdevice device;
  CUcontext context;
  TRY_DRIVER(driver.get_device(&device, index), index);
  TRY_DRIVER(driver.retain_primary(&context, device), index);
  atomic_store(&contexts[index], context);
  return EMBQ_OK;
}

embq_status embq_cuda_enter(int32_t index) {
  if (index >= EMBQ_MAX_CUDA_DEVICES || !atomic_load(&contexts[index])) {
    pthread_mutex_lock(&opening);
    const embq_status status = open_device(index);
    pthread_mutex_unlock(&opening);
    EMBQ_TRY(status);
  }
  TRY_DRIVER(driver.push(atomic_load(&contexts[index])), index);
  return EMBQ_OK;
}

void embq_cuda_leave(void) {
  CUcontext popped;
  (void)driver.pop(&popped);
}
