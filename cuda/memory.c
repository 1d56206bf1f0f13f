/* Device memory, streams and copies. */
#include "cuda/errors.h"
#include "cuda/operations.h"

#include <inttypes.h>

embq_status embq_cuda_alloc(int64_t bytes, void **memory) {
  const cudaError_t error = cudaMalloc(memory, (size_t)bytes);
  if (error != cudaSuccess)
    *memory = NULL;
  if (error != cudaErrorMemoryAllocation)
    return embq_cuda_status(error, "allocate memory");
  int index = 0;
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  (void)cudaGetDevice(&index);
  (void)cudaMemGetInfo(&free_bytes, &total_bytes);
  (void)cudaGetLastError();
  return EMBQ_FAIL(EMBQ_ERROR_MEMORY,
                   "out of memory on cuda:%d: %" PRId64 " bytes needed, %zu of %zu free", index,
                   bytes, free_bytes, total_bytes);
}

/* A release fails only on a GPU that has already failed, which the next call will report. */
void embq_cuda_free(void *memory) {
  if (cudaFree(memory) != cudaSuccess)
    (void)cudaGetLastError();
}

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

static enum cudaMemcpyKind direction(const embq_view *source, const embq_view *target) {
  if (source->device.kind == EMBQ_DEVICE_CPU)
    return cudaMemcpyHostToDevice;
  return target->device.kind == EMBQ_DEVICE_CPU ? cudaMemcpyDeviceToHost : cudaMemcpyDeviceToDevice;
}

embq_status embq_cuda_copy(const embq_view *source, const embq_view *target, void *stream) {
  const enum cudaMemcpyKind kind = direction(source, target);
  const size_t row_bytes = (size_t)(source->columns * embq_dtype_bytes(source->dtype));
  const size_t rows = (size_t)source->rows;
  const size_t source_pitch = (size_t)source->row_stride_bytes;
  const size_t target_pitch = (size_t)target->row_stride_bytes;
  cudaError_t error = cudaSuccess;
  if (source_pitch == row_bytes && target_pitch == row_bytes) {
    error = cudaMemcpyAsync(target->data, source->data, rows * row_bytes, kind, stream);
  } else if (source_pitch <= INT32_MAX && target_pitch <= INT32_MAX) { /* CUDA's widest pitch */
    error = cudaMemcpy2DAsync(target->data, target_pitch, source->data, source_pitch, row_bytes,
                              rows, kind, stream);
  } else {
    for (int64_t row = 0; row < source->rows && error == cudaSuccess; row++)
      error = cudaMemcpyAsync(embq_view_row(target, row), embq_view_row(source, row), row_bytes,
                              kind, stream);
  }
  return embq_cuda_status(error, "copy");
}
