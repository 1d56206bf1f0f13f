/* Launching the kernels that work on rows. */
#include "cuda/errors.h"
#include "cuda/kernels/hot/hot_launchers.h"
#include "cuda/operations.h"
#include "host/base/memory.h"

#include <pthread.h>
#include <stdlib.h>

/* A word of device memory in which a kernel leaves the first row that it refused. Words are kept
 * for reuse, because freeing one would wait for every stream of the device. */
typedef struct verdict {
  embq_atomic64 *first_bad_row;
  int device;
  struct verdict *next_spare;
} verdict;

static verdict *spares[EMBQ_MAX_CUDA_DEVICES];
static pthread_mutex_t spares_lock = PTHREAD_MUTEX_INITIALIZER;

static embq_status borrow_verdict(verdict **borrowed) {
  int device;
  EMBQ_TRY_CUDA(cudaGetDevice(&device), "name the current GPU");
  pthread_mutex_lock(&spares_lock);
  *borrowed = spares[device];
  if (*borrowed)
    spares[device] = (*borrowed)->next_spare;
  pthread_mutex_unlock(&spares_lock);
  if (*borrowed)
    return EMBQ_OK;

  EMBQ_TRY_ALLOC(*borrowed, embq_alloc_array(1, sizeof **borrowed));
  void *word;
  const embq_status status = embq_cuda_alloc(sizeof(embq_atomic64), &word);
  if (status == EMBQ_OK)
    **borrowed = (verdict){.first_bad_row = word, .device = device};
  else
    free(*borrowed);
  return status;
}

static cudaError_t clear_verdict(const verdict *borrowed, void *stream) {
  return cudaMemsetAsync(borrowed->first_bad_row, 0xff, sizeof(embq_atomic64), stream);
}

/* `error` is that of queueing the kernel. It waits even so, as the word must be idle when reused.
 */
static embq_status return_verdict(verdict *borrowed, cudaError_t error, const char *action,
                                  int64_t *bad_row, void *stream) {
  embq_atomic64 row = 0;
  if (error == cudaSuccess)
    error =
        cudaMemcpyAsync(&row, borrowed->first_bad_row, sizeof row, cudaMemcpyDeviceToHost, stream);
  const cudaError_t wait_error = cudaStreamSynchronize(stream);
  *bad_row = row < EMBQ_NO_BAD_ROW ? (int64_t)row : EMBQ_NO_BAD_ROW;
  pthread_mutex_lock(&spares_lock);
  borrowed->next_spare = spares[borrowed->device];
  spares[borrowed->device] = borrowed;
  pthread_mutex_unlock(&spares_lock);
  return embq_cuda_status(error != cudaSuccess ? error : wait_error, action);
}

embq_status embq_cuda_quantize(const embq_view *values, const embq_observed *ranges,
                               const embq_row_view *target, int64_t *bad_row, void *stream) {
  verdict *borrowed;
  EMBQ_TRY(borrow_verdict(&borrowed));
  cudaError_t error = clear_verdict(borrowed, stream);
  if (error == cudaSuccess)
    error = embq_is_trellis(target->shape.encoding)
                ? embq_launch_quantize_trellis(values, target, borrowed->first_bad_row, stream)
                : embq_launch_quantize(values, ranges, target, borrowed->first_bad_row, stream);
  return return_verdict(borrowed, error, "quantize", bad_row, stream);
}

embq_status embq_cuda_quantize_mse(const embq_view *values, const embq_row_view *target,
                                   int64_t *bad_row, void *stream) {
  verdict *borrowed;
  EMBQ_TRY(borrow_verdict(&borrowed));
  cudaError_t error = clear_verdict(borrowed, stream);
  if (error == cudaSuccess)
    error = embq_launch_quantize_mse(values, target, embq_mse_starts_for(&target->shape),
                                     borrowed->first_bad_row, stream);
  return return_verdict(borrowed, error, "quantize", bad_row, stream);
}

embq_status embq_cuda_prepack(const embq_row_view *source, const embq_storage *table,
                              int64_t first_row, int64_t *bad_row, void *stream) {
  verdict *borrowed;
  EMBQ_TRY(borrow_verdict(&borrowed));
  cudaError_t error = clear_verdict(borrowed, stream);
  if (error == cudaSuccess)
    error = embq_launch_prepack(source, embq_cuda_table_of(table), first_row, NULL,
                                borrowed->first_bad_row, stream);
  return return_verdict(borrowed, error, "prepack", bad_row, stream);
}

embq_status embq_cuda_prepack_checked(const embq_row_view *source, const embq_storage *table,
                                      int64_t first_row, void *stream) {
  return embq_cuda_status(
      embq_launch_prepack(source, embq_cuda_table_of(table), first_row, NULL, NULL, stream),
      "prepack");
}

embq_status embq_cuda_table_init(const embq_storage *table, void *stream) {
  if (table->hot)
    EMBQ_TRY_CUDA(embq_launch_identity_rows(embq_cuda_table_to_look_up(table), stream),
                  "set up the table");
  return embq_cuda_status(embq_launch_identity_rows(embq_cuda_table_of(table), stream),
                          "set up the table");
}

embq_status embq_cuda_unpack(const embq_storage *table, int64_t first_row,
                             const embq_row_view *target, void *stream) {
  return embq_cuda_status(embq_launch_unpack(embq_cuda_table_of(table), first_row, target, stream),
                          "unpack the table");
}

embq_status embq_cuda_dequantize(const embq_row_view *source, const embq_view *values,
                                 void *stream) {
  return embq_cuda_status(embq_launch_dequantize(source, values, stream), "dequantize");
}

embq_status embq_cuda_scatter(const embq_row_view *source, const embq_storage *table,
                              const int64_t *targets, void *stream) {
  cudaError_t error =
      embq_launch_prepack(source, embq_cuda_table_of(table), 0, targets, NULL, stream);
  if (error == cudaSuccess && table->hot)
    error = embq_launch_reload_slots(table->hot, targets, source->rows, stream);
  return embq_cuda_status(error, "update");
}

embq_status embq_cuda_observe(const embq_observing_job *job, int64_t *bad_row, void *stream) {
  verdict *borrowed;
  EMBQ_TRY(borrow_verdict(&borrowed));
  cudaError_t error = clear_verdict(borrowed, stream);
  if (error == cudaSuccess)
    error = embq_launch_observe(job, borrowed->first_bad_row, stream);
  return return_verdict(borrowed, error, "observe", bad_row, stream);
}

embq_status embq_cuda_move_ranges(const embq_range_move *move, int64_t *bad_id, void *stream) {
  verdict *borrowed;
  EMBQ_TRY(borrow_verdict(&borrowed));
  cudaError_t error = clear_verdict(borrowed, stream);
  if (error == cudaSuccess)
    error = embq_launch_move_ranges(move, borrowed->first_bad_row, stream);
  return return_verdict(borrowed, error, "move the ranges", bad_id, stream);
}

embq_status embq_cuda_mark_unclipped(const embq_observing_job *job, void *stream) {
  return embq_cuda_status(embq_launch_mark_unclipped(job, stream), "mark the clipped values");
}

embq_status embq_cuda_mask_gradient(const embq_masking_job *job, void *stream) {
  return embq_cuda_status(embq_launch_mask_gradient(job, stream), "mask the gradient");
}
