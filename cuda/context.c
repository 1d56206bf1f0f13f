/* Making a GPU current for the length of a call.
 *
 * Saving and restoring with cudaSetDevice would not do: a fresh thread's device reads as 0, and
 * setting that back creates a context there, which costs every rank memory on GPU 0. So the GPU's
 * primary context, which the runtime and PyTorch also use, is pushed and popped with the driver's
 * functions. */
#include "cuda/driver.h"
#include "cuda/errors.h"
#include "cuda/operations.h"

#include <pthread.h>
#include <stdatomic.h>

/* Each is retained at first use, and for the life of the process, as the runtime does. */
static _Atomic(CUcontext) contexts[EMBQ_MAX_CUDA_DEVICES];
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

/* The driver's error numbers are the runtime's. */
#define TRY_DRIVER(call, index)                                                                    \
  EMBQ_TRY_AS(embq_cuda_status((cudaError_t)(call), "open the GPU"), "cuda:%d", index)

static embq_status open_device(int32_t index) {
  EMBQ_TRY(embq_cuda_check_device(index));
  EMBQ_TRY(embq_cuda_load_driver());
  if (atomic_load(&contexts[index]))
    return EMBQ_OK;
  CUdevice device;
  CUcontext context;
  TRY_DRIVER(embq_cuda_driver()->get_device(&device, index), index);
  TRY_DRIVER(embq_cuda_driver()->retain_primary(&context, device), index);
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
  TRY_DRIVER(embq_cuda_driver()->push(atomic_load(&contexts[index])), index);
  return EMBQ_OK;
}

void embq_cuda_leave(void) {
  CUcontext popped;
  (void)embq_cuda_driver()->pop(&popped);
}
