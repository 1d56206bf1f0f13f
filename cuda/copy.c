/* Copies to, from and between GPUs. */
#include "cuda/errors.h"
#include "cuda/operations.h"
#include "host/base/counters.h"

#include <stdatomic.h>

/* Without peer access CUDA stages a copy through the host, so a refusal here is no error. It is
 * never turned off again, as the program may have come to rely on it. */
static void link_once(int32_t index, int32_t peer) {
  static atomic_bool tried[EMBQ_MAX_CUDA_DEVICES][EMBQ_MAX_CUDA_DEVICES];
  bool can = false;
  if (atomic_exchange(&tried[index][peer], true) ||
      embq_cuda_can_access_peer(index, peer, &can) != EMBQ_OK || !can ||
      embq_cuda_enter(index) != EMBQ_OK)
    return;
  if (cudaDeviceEnablePeerAccess(peer, 0) != cudaSuccess)
    (void)cudaGetLastError();
  embq_cuda_leave();
}

static bool spans_two_gpus(const embq_view *source, const embq_view *target) {
  return source->device.kind == target->device.kind && source->device.index != target->device.index;
}

static enum cudaMemcpyKind direction(const embq_view *source, const embq_view *target) {
  if (source->device.kind == EMBQ_DEVICE_CPU)
    return cudaMemcpyHostToDevice;
  return target->device.kind == EMBQ_DEVICE_CPU ? cudaMemcpyDeviceToHost : cudaMemcpyDeviceToDevice;
}

static cudaError_t copy_run(const embq_view *source, const embq_view *target, int64_t row,
                            size_t bytes, void *stream) {
  const void *from = embq_view_row(source, row);
  void *to = embq_view_row(target, row);
  return spans_two_gpus(source, target)
             ? cudaMemcpyPeerAsync(to, target->device.index, from, source->device.index, bytes,
                                   stream)
             : cudaMemcpyAsync(to, from, bytes, direction(source, target), stream);
}

static cudaError_t copy_pitched(const embq_view *source, const embq_view *target, size_t row_bytes,
                                void *stream) {
  const size_t rows = (size_t)source->rows;
  const size_t source_pitch = (size_t)source->row_stride_bytes;
  const size_t target_pitch = (size_t)target->row_stride_bytes;
  if (!spans_two_gpus(source, target))
    return cudaMemcpy2DAsync(target->data, target_pitch, source->data, source_pitch, row_bytes,
                             rows, direction(source, target), stream);
  const struct cudaMemcpy3DPeerParms copy = {
      .srcPtr = {source->data, source_pitch, row_bytes, rows},
      .srcDevice = source->device.index,
      .dstPtr = {target->data, target_pitch, row_bytes, rows},
      .dstDevice = target->device.index,
      .extent = {row_bytes, rows, 1}};
  return cudaMemcpy3DPeerAsync(&copy, stream);
}

embq_status embq_cuda_copy(const embq_view *source, const embq_view *target, void *stream) {
  if (spans_two_gpus(source, target)) {
    link_once(target->device.index, source->device.index);
    link_once(source->device.index, target->device.index);
  }
  const int64_t row_bytes = source->columns * embq_dtype_bytes(source->dtype);
  embq_count(EMBQ_BYTES_COPIED, source->rows * row_bytes);
  cudaError_t error = cudaSuccess;
  if (source->row_stride_bytes == row_bytes && target->row_stride_bytes == row_bytes)
    error = copy_run(source, target, 0, (size_t)(source->rows * row_bytes), stream);
  else if (source->row_stride_bytes <= INT32_MAX && /* CUDA's widest pitch */
           target->row_stride_bytes <= INT32_MAX)
    error = copy_pitched(source, target, (size_t)row_bytes, stream);
  else
    for (int64_t row = 0; row < source->rows && error == cudaSuccess; row++)
      error = copy_run(source, target, row, (size_t)row_bytes, stream);
  return embq_cuda_status(error, "copy");
}
