/* Making streams, and waiting for them. */
#include "cuda/errors.h"
#include "cuda/operations.h"

embq_status embq_cuda_stream_create(void **stream) {
  cudaStream_t created;
  EMBQ_TRY_CUDA(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "create a stream");
  *stream = created;
  return EMBQ_OK;
}

void embq_cuda_stream_free(void *stream) {
  if (cudaStreamDestroy(stream) != cudaSuccess)
    (void)cudaGetLastError();
}

embq_status embq_cuda_stream_wait(void *stream) {
  return embq_cuda_status(cudaStreamSynchronize(stream), "finish the stream's work");
}

embq_status embq_cuda_device_wait(void) {
  return embq_cuda_status(cudaDeviceSynchronize(), "finish the GPU's work");
}
