/* Events, which order streams and let the host poll. */
#include "cuda/errors.h"
#include "cuda/operations.h"

embq_status embq_cuda_event_create(void **event) {
  cudaEvent_t created;
  EMBQ_TRY_CUDA(cudaEventCreateWithFlags(&created, cudaEventDisableTiming), "create an event");
  *event = created;
  return EMBQ_OK;
}

void embq_cuda_event_free(void *event) {
  if (cudaEventDestroy(event) != cudaSuccess)
    (void)cudaGetLastError();
}

embq_status embq_cuda_event_record(void *event, void *stream) {
  return embq_cuda_status(cudaEventRecord(event, stream), "record an event");
}

embq_status embq_cuda_event_follow(void *event, void *stream) {
  return embq_cuda_status(cudaStreamWaitEvent(stream, event, 0), "order two streams");
}

embq_status embq_cuda_event_query(void *event, bool *reached) {
  const cudaError_t error = cudaEventQuery(event);
  *reached = error == cudaSuccess;
  if (error != cudaErrorNotReady)
    return embq_cuda_status(error, "finish the stream's work");
  (void)cudaGetLastError();
  return EMBQ_OK;
}

embq_status embq_cuda_is_capturing(void *stream, bool *capturing) {
  enum cudaStreamCaptureStatus status;
  EMBQ_TRY_CUDA(cudaStreamIsCapturing(stream, &status), "examine the stream");
  *capturing = status != cudaStreamCaptureStatusNone;
  return EMBQ_OK;
}

embq_status embq_cuda_event_mark(void *event, void *stream) {
  bool capturing;
  EMBQ_TRY(embq_cuda_is_capturing(stream, &capturing));
  const unsigned flags = capturing ? cudaEventRecordExternal : cudaEventRecordDefault;
  return embq_cuda_status(cudaEventRecordWithFlags(event, stream, flags), "record an event");
}

bool embq_cuda_is_per_thread(const void *stream) {
  return stream == cudaStreamPerThread;
}
