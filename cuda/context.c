/* Making a GPU current for the length of a call.
 *
 * Saving and restoring with cudaSetDevice would not do: a fresh thread's device reads as 0, and
 * setting that back creates a context there, which costs every rank memory on GPU 0. So the GPU's
 * primary context, which the runtime and PyTorch also use, is pushed and popped with the driver's
 * functions.
 *
 * While any thread captures a graph in CUDA's usual mode, an allocation or a wait in any other
 * spoils the capture. embq's are never part of one, so it makes them in the relaxed mode. */
#include "cuda/driver.h"
#include "cuda/errors.h"
#include "cuda/fork.h"
#include "cuda/operations.h"

#include <pthread.h>
#include <stdatomic.h>

/* Each is retained at first use, and for the life of the process, as the runtime does. */
static _Atomic(CUcontext) contexts[EMBQ_MAX_CUDA_DEVICES];
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

static _Thread_local int depth;
static _Thread_local enum cudaStreamCaptureMode callers_mode;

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
  EMBQ_TRY(embq_cuda_check_process());
  if (index >= EMBQ_MAX_CUDA_DEVICES || !atomic_load(&contexts[index])) {
    pthread_mutex_lock(&opening);
    const embq_status status = open_device(index);
    pthread_mutex_unlock(&opening);
    EMBQ_TRY(status);
  }
  TRY_DRIVER(embq_cuda_driver()->push(atomic_load(&contexts[index])), index);
  if (depth++ == 0) {
    callers_mode = cudaStreamCaptureModeRelaxed;
    (void)cudaThreadExchangeStreamCaptureMode(&callers_mode);
  }
  return EMBQ_OK;
}

void embq_cuda_leave(void) {
  if (--depth == 0)
    (void)cudaThreadExchangeStreamCaptureMode(&callers_mode);
  CUcontext popped;
  (void)embq_cuda_driver()->pop(&popped);
}
