/* The CPU's operations on runs of rows, spread over threads. */
#include "host/base/counters.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/cpu/lookahead.h"
#include "host/cpu/operations.h"
#include "host/cpu/row_work.h"
#include "host/format/portable.h"

typedef struct row_job {
  const embq_view *values;
  const embq_observed *ranges;
  const embq_row_view *source;
  const embq_row_view *target;
} row_job;

/* A stretch of rows stays in the cache from one pass over it to the next. */
enum { STRETCH_BYTES = 256 << 10 };

/* Trellis rows are dealt to threads in bunches that fill the widest vector. They take so long that
 * far fewer are worth a thread. */
enum { BUNCH_ROWS = 16, TRELLIS_WORK = 16 };

static bool is_one_block(const embq_row_view *row_view) {
  return row_view->layout == EMBQ_LAYOUT_PACKED &&
         row_view->row_stride_bits == INT64_C(8) * row_view->shape.row_bytes;
}

static int64_t quantize_step(const embq_cpu_kernels *kernels, const void *context, int64_t begin,
                             int64_t end) {
  const row_job *job = context;
  const int64_t row_bytes = job->target->shape.row_bytes;
  const int64_t step = embq_ceil_div(STRETCH_BYTES, row_bytes);
  int64_t bad_row = EMBQ_NO_BAD_ROW;
  for (; begin < end && bad_row == EMBQ_NO_BAD_ROW; begin += step) {
    const int64_t rows = embq_min(step, end - begin);
    if (is_one_block(job->target))
      embq_prepare_to_write(embq_row_codes(job->target, begin), rows * row_bytes);
    bad_row = kernels->quantize(job->values, job->ranges, job->target, begin, begin + rows);
  }
  return bad_row;
}

static int64_t quantize_mse_step(const embq_cpu_kernels *kernels, const void *context,
                                 int64_t begin, int64_t end) {
  const row_job *job = context;
  return kernels->quantize_mse(job->values, job->target, begin, end);
}

static int64_t quantize_bunches_step(const embq_cpu_kernels *kernels, const void *context,
                                     int64_t begin, int64_t end) {
  const row_job *job = context;
  return kernels->quantize_trellis(job->values, job->target, begin * BUNCH_ROWS,
                                   embq_min(end * BUNCH_ROWS, job->target->rows));
}

static int64_t dequantize_step(const embq_cpu_kernels *kernels, const void *context, int64_t begin,
                               int64_t end) {
  const row_job *job = context;
  for (int64_t row = begin; row < end; row++)
    kernels->decode_row(&job->source->shape, embq_row_codes(job->source, row), job->values->dtype,
                        embq_view_row(job->values, row));
  return EMBQ_NO_BAD_ROW;
}

/* Returns false if a code does not fit its width. */
static bool copy_elements(const embq_row_view *source, int64_t row, uint8_t *target) {
  const embq_row_shape *shape = &source->shape;
  const int32_t bits = shape->encoding.bits;
  if (source->slot_bits == bits && source->row_stride_bits % 8 == 0) {
    memcpy(target, embq_row_codes(source, row), (size_t)shape->code_bytes);
    const int32_t last_bits = shape->dim * bits % 8;
    if (last_bits && embq_is_affine(shape->encoding))
      target[shape->code_bytes - 1] &= (uint8_t)((1U << last_bits) - 1);
    return true;
  }
  memset(target, 0, (size_t)shape->code_bytes);
  uint32_t all_codes = 0;
  for (int32_t column = 0; column < shape->dim; column++) {
    const uint32_t code = embq_row_element(source, row, column);
    all_codes |= code;
    embq_put_element(target, column, bits, code);
  }
  return all_codes <= embq_top_code(shape->encoding);
}

static int64_t prepack_row_by_row(const row_job *job, int64_t begin, int64_t end) {
  const embq_row_shape *shape = &job->source->shape;
  for (int64_t row = begin; row < end; row++) {
    const embq_params params = embq_row_params(job->source, row);
    uint8_t *elements = embq_row_codes(job->target, row);
    if (!embq_row_frame_is_valid(job->source, row, params) ||
        !copy_elements(job->source, row, elements) ||
        (embq_is_float(shape->encoding) && !embq_values_are_finite(elements, shape)))
      return row;
    embq_row_finish(job->target, row, params);
  }
  return EMBQ_NO_BAD_ROW;
}

static int64_t prepack_step(const embq_cpu_kernels *kernels, const void *context, int64_t begin,
                            int64_t end) {
  const row_job *job = context;
  if (!is_one_block(job->source))
    return prepack_row_by_row(job, begin, end);
  const embq_row_shape *shape = &job->source->shape;
  const int64_t step = embq_ceil_div(STRETCH_BYTES, shape->row_bytes);
  int64_t bad_row = EMBQ_NO_BAD_ROW;
  for (; begin < end && bad_row == EMBQ_NO_BAD_ROW; begin += step) {
    const int64_t rows = embq_min(step, end - begin);
    uint8_t *copy = embq_row_codes(job->target, begin);
    memcpy(copy, embq_row_codes(job->source, begin), (size_t)(rows * shape->row_bytes));
    if (!kernels->are_plainly_valid(copy, shape, rows))
      bad_row = prepack_row_by_row(job, begin, begin + rows);
  }
  return bad_row;
}

static int64_t unpack_step(const embq_cpu_kernels *kernels, const void *context, int64_t begin,
                           int64_t end) {
  (void)kernels;
  const row_job *job = context;
  if (is_one_block(job->target)) {
    memcpy(embq_row_codes(job->target, begin), embq_row_codes(job->source, begin),
           (size_t)((end - begin) * job->source->shape.row_bytes));
    return EMBQ_NO_BAD_ROW;
  }
  for (int64_t row = begin; row < end; row++) {
    (void)copy_elements(job->source, row, embq_row_codes(job->target, row));
    embq_row_finish(job->target, row, embq_row_params(job->source, row));
  }
  return EMBQ_NO_BAD_ROW;
}

embq_status embq_cpu_quantize(const embq_view *values, const embq_observed *ranges,
                              const embq_row_view *target, int64_t *bad_row, void *stream) {
  (void)stream;
  const row_job job = {values, ranges, .target = target};
  const int64_t dim = target->shape.dim;
  if (embq_is_trellis(target->shape.encoding))
    return embq_cpu_for_rows(quantize_bunches_step, &job, embq_ceil_div(target->rows, BUNCH_ROWS),
                             dim * BUNCH_ROWS * TRELLIS_WORK, bad_row);
  return embq_cpu_for_rows(quantize_step, &job, target->rows, dim, bad_row);
}

embq_status embq_cpu_quantize_mse(const embq_view *values, const embq_row_view *target,
                                  int64_t *bad_row, void *stream) {
  (void)stream;
  const row_job job = {values, .target = target};
  return embq_cpu_for_rows(quantize_mse_step, &job, target->rows, target->shape.dim, bad_row);
}

embq_status embq_cpu_dequantize(const embq_row_view *source, const embq_view *values,
                                void *stream) {
  (void)stream;
  const row_job job = {.values = values, .source = source};
  return embq_cpu_for_rows(dequantize_step, &job, source->rows, source->shape.dim, NULL);
}

embq_status embq_cpu_prepack(const embq_row_view *source, const embq_storage *table,
                             int64_t first_row, int64_t *bad_row, void *stream) {
  (void)stream;
  const embq_row_view target = embq_view_portable(table, first_row, source->rows);
  const row_job job = {.source = source, .target = &target};
  embq_count(EMBQ_BYTES_COPIED, source->rows * source->shape.row_bytes);
  return embq_cpu_for_rows(prepack_step, &job, source->rows, source->shape.dim, bad_row);
}

embq_status embq_cpu_unpack(const embq_storage *table, int64_t first_row,
                            const embq_row_view *target, void *stream) {
  (void)stream;
  const embq_row_view source = embq_view_portable(table, first_row, target->rows);
  const row_job job = {.source = &source, .target = target};
  embq_count(EMBQ_BYTES_COPIED, target->rows * target->shape.row_bytes);
  return embq_cpu_for_rows(unpack_step, &job, target->rows, target->shape.dim, NULL);
}

embq_status embq_cpu_scatter(const embq_row_view *source, const embq_storage *table,
                             const int64_t *targets, void *stream) {
  (void)stream;
  const int64_t bytes = table->shape.row_bytes;
  const int64_t ahead = embq_rows_ahead(table); /* lookups wait for this loop */
  for (int64_t row = 0; row < source->rows; row++) {
    if (row + ahead < source->rows)
      embq_prefetch_row(table, targets[row + ahead]);
    if (targets[row] >= 0)
      memcpy(table->memory + targets[row] * bytes, embq_row_codes(source, row), (size_t)bytes);
  }
  return EMBQ_OK;
}
