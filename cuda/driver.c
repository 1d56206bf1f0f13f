#include "cuda/driver.h"

#include "cuda/errors.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

static embq_driver_functions functions;
static atomic_bool loaded;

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

static embq_status fetch_all(void) {
  EMBQ_TRY(fetch("cuDeviceGet", &functions.get_device));
  EMBQ_TRY(fetch("cuDevicePrimaryCtxRetain", &functions.retain_primary));
  EMBQ_TRY(fetch("cuCtxPushCurrent", &functions.push));
  EMBQ_TRY(fetch("cuCtxPopCurrent", &functions.pop));
  EMBQ_TRY(fetch("cuPointerGetAttributes", &functions.describe_pointer));
  loaded = true;
  return EMBQ_OK;
}

embq_status embq_cuda_load_driver(void) {
  static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&loading);
  const embq_status status = loaded ? EMBQ_OK : fetch_all();
  pthread_mutex_unlock(&loading);
  return status;
}

const embq_driver_functions *embq_cuda_driver(void) {
  return loaded ? &functions : NULL;
}
