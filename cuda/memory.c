/* Device memory and pinned memory. */
#include "host/base/memory.h"
#include "cuda/errors.h"
#include "cuda/operations.h"
#include "host/base/counters.h"

#include <inttypes.h>

embq_status embq_cuda_alloc(int64_t bytes, void **memory) {
  const cudaError_t error = cudaMalloc(memory, (size_t)bytes);
  if (error == cudaSuccess)
    embq_count(EMBQ_BYTES_ALLOCATED, bytes);
  else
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
  if (memory)
    embq_cuda_finish_queued();
  if (cudaFree(memory) != cudaSuccess)
    (void)cudaGetLastError();
}

embq_status embq_cuda_alloc_pinned(int64_t bytes, void **memory) {
  const cudaError_t error = cudaHostAlloc(memory, (size_t)bytes, cudaHostAllocMapped);
  if (error == cudaSuccess)
    embq_count(EMBQ_BYTES_ALLOCATED, bytes);
  else
    *memory = NULL;
  if (error != cudaErrorMemoryAllocation)
    return embq_cuda_status(error, "allocate pinned memory");
  (void)cudaGetLastError();
  return EMBQ_FAIL(EMBQ_ERROR_MEMORY,
                   "out of pinned memory on cpu: %" PRId64 " bytes needed, %" PRId64 " free", bytes,
                   embq_free_memory());
}

void embq_cuda_free_pinned(void *memory) {
  if (memory && cudaFreeHost(memory) != cudaSuccess)
    (void)cudaGetLastError();
}

embq_status embq_cuda_fill(void *memory, int byte, int64_t bytes, void *stream) {
  return embq_cuda_status(cudaMemsetAsync(memory, byte, (size_t)bytes, stream), "clear memory");
}
