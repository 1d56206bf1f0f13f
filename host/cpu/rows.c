/* The CPU's operations on runs of rows, spread over threads. */
#include "host/base/counters.h"
#include "host/base/error.h"
#include "host/base/float_mode.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/base/thread_pool.h"
#include "host/cpu/kernels.h"
#include "host/cpu/operations.h"
#include "host/format/portable.h"

#include <stdatomic.h>

typedef struct row_job row_job;

/* Gives the first bad row in [begin, end), or EMBQ_NO_BAD_ROW. */
typedef int64_t row_step(const row_job *job, int64_t begin, int64_t end);

struct row_job {
  row_step *step;
  const embq_cpu_kernels *kernels;
  const embq_view *values;
  const embq_row_map *source;
  const embq_row_map *target;
  _Atomic int64_t bad_row;
};

static void run_range(void *context, int64_t begin, int64_t end) {
  row_job *job = context;
  const embq_float_mode mode = embq_float_mode_enter();
  const int64_t bad_row = job->step(job, begin, end);
  embq_float_mode_leave(mode);
  int64_t known = job->bad_row;
  while (bad_row < known && !atomic_compare_exchange_weak(&job->bad_row, &known, bad_row)) {
  }
}

static embq_status run_job(row_job *job, const embq_row_map *extent, int64_t *bad_row) {
  EMBQ_TRY(embq_cpu_select_kernels(&job->kernels));
  job->bad_row = EMBQ_NO_BAD_ROW;
  embq_parallel_for(extent->rows, EMBQ_CPU_GRAIN_ELEMENTS / extent->shape.dim, run_range, job);
  if (bad_row)
    *bad_row = job->bad_row;
  return EMBQ_OK;
}

static int64_t quantize_step(const row_job *job, int64_t begin, int64_t end) {
  enum { STRETCH_BYTES = 256 << 10 }; /* its fresh pages are still in the cache when written */
  const int64_t row_bytes = job->target->shape.row_bytes;
  const bool has_gaps = job->target->row_stride_bits != 8 * row_bytes;
  const int64_t step = embq_ceil_div(STRETCH_BYTES, row_bytes);
  int64_t bad_row = EMBQ_NO_BAD_ROW;
  for (; begin < end && bad_row == EMBQ_NO_BAD_ROW; begin += step) {
    const int64_t rows = embq_min(step, end - begin);
    if (!has_gaps)
      embq_prepare_to_write(embq_map_codes(job->target, begin), rows * row_bytes);
    bad_row = job->kernels->quantize(job->values, job->target, begin, begin + rows);
  }
  return bad_row;
}

static int64_t dequantize_step(const row_job *job, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; row++)
    job->kernels->decode_row(&job->source->shape, embq_map_codes(job->source, row),
                             job->values->dtype, embq_view_row(job->values, row));
  return EMBQ_NO_BAD_ROW;
}

/* Returns false if a code does not fit its width. */
static bool copy_elements(const embq_row_map *source, int64_t row, uint8_t *target) {
  const embq_row_shape *shape = &source->shape;
  const int32_t bits = shape->encoding.bits;
  if (source->slot_bits == bits && source->row_stride_bits % 8 == 0) {
    memcpy(target, embq_map_codes(source, row), (size_t)shape->code_bytes);
    const int32_t last_bits = shape->dim * bits % 8;
    if (last_bits)
      target[shape->code_bytes - 1] &= (uint8_t)((1U << last_bits) - 1);
    return true;
  }
  memset(target, 0, (size_t)shape->code_bytes);
  uint32_t all_codes = 0;
  for (int32_t column = 0; column < shape->dim; column++) {
    const uint32_t code = embq_map_element(source, row, column);
    all_codes |= code;
    embq_put_element(target, column, bits, code);
  }
  return all_codes <= embq_top_code(shape->encoding);
}

static int64_t prepack_step(const row_job *job, int64_t begin, int64_t end) {
  const embq_row_shape *shape = &job->source->shape;
  for (int64_t row = begin; row < end; row++) {
    const embq_params params = embq_map_params(job->source, row);
    uint8_t *elements = embq_map_codes(job->target, row);
    if (!embq_map_frame_is_valid(job->source, row, params) ||
        !copy_elements(job->source, row, elements) ||
        (!embq_has_codes(shape->encoding) && !embq_values_are_finite(elements, shape)))
      return row;
    embq_map_finish_row(job->target, row, params);
  }
  return EMBQ_NO_BAD_ROW;
}

static int64_t unpack_step(const row_job *job, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; row++) {
    (void)copy_elements(job->source, row, embq_map_codes(job->target, row));
    embq_map_finish_row(job->target, row, embq_map_params(job->source, row));
  }
  return EMBQ_NO_BAD_ROW;
}

embq_status embq_cpu_quantize(const embq_view *values, const embq_row_map *target, int64_t *bad_row,
                              void *stream) {
  (void)stream;
  row_job job = {.step = quantize_step, .values = values, .target = target};
  return run_job(&job, target, bad_row);
}

embq_status embq_cpu_dequantize(const embq_row_map *source, const embq_view *values, void *stream) {
  (void)stream;
  row_job job = {.step = dequantize_step, .values = values, .source = source};
  return run_job(&job, source, NULL);
}

embq_status embq_cpu_prepack(const embq_row_map *source, const embq_storage *table,
                             int64_t first_row, int64_t *bad_row, void *stream) {
  (void)stream;
  const embq_row_map target = embq_map_portable(table, first_row, source->rows);
  row_job job = {.step = prepack_step, .source = source, .target = &target};
  embq_count(EMBQ_BYTES_COPIED, source->rows * source->shape.row_bytes);
  return run_job(&job, source, bad_row);
}

embq_status embq_cpu_unpack(const embq_storage *table, int64_t first_row,
                            const embq_row_map *target, void *stream) {
  (void)stream;
  const embq_row_map source = embq_map_portable(table, first_row, target->rows);
  row_job job = {.step = unpack_step, .source = &source, .target = target};
  embq_count(EMBQ_BYTES_COPIED, target->rows * target->shape.row_bytes);
  return run_job(&job, target, NULL);
}
