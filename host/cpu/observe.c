/* Fake quantization's own operations; the quantizer and the decoder do the rest. */
#include "host/base/error.h"
#include "host/cpu/operations.h"
#include "host/cpu/row_work.h"

static embq_range own_range(const embq_cpu_kernels *kernels, const embq_view *values, int64_t row) {
  return kernels->row_range(embq_view_row(values, row), values->dtype, (int32_t)values->columns);
}

static int64_t observe_step(const embq_cpu_kernels *kernels, const void *context, int64_t begin,
                            int64_t end) {
  const embq_observing_job *job = context;
  for (int64_t row = begin; row < end; row++)
    if (!embq_observe_row(job->encoding, own_range(kernels, &job->values, row), job->averaging,
                          &job->ranges[row]))
      return row;
  return EMBQ_NO_BAD_ROW;
}

static int64_t mark_step(const embq_cpu_kernels *kernels, const void *context, int64_t begin,
                         int64_t end) {
  const embq_observing_job *job = context;
  const embq_view *values = &job->values;
  for (int64_t row = begin; row < end; row++) {
    const embq_range own = own_range(kernels, values, row);
    embq_quantizer quantizer;
    (void)embq_fit_quantizer(job->encoding, embq_choose_range(own, job->ranges[row]), &quantizer);
    uint8_t *mask = embq_view_row(&job->mask, row);
    if (embq_is_unclipped(job->encoding, quantizer, embq_ends_of(own).least) &&
        embq_is_unclipped(job->encoding, quantizer, embq_ends_of(own).greatest)) {
      memset(mask, 1, (size_t)values->columns);
      continue;
    }
    for (int64_t column = 0; column < values->columns; column++)
      mask[column] =
          embq_is_unclipped(job->encoding, quantizer,
                            embq_load_float(embq_view_row(values, row), column, values->dtype));
  }
  return EMBQ_NO_BAD_ROW;
}

static int64_t mask_step(const embq_cpu_kernels *kernels, const void *context, int64_t begin,
                         int64_t end) {
  (void)kernels;
  const embq_masking_job *job = context;
  const size_t columns = (size_t)job->mask.columns;
  const size_t bytes = (size_t)embq_float_bytes(job->output.dtype);
  for (int64_t row = begin; row < end; row++) {
    const uint8_t *mask = embq_view_row(&job->mask, row);
    uint8_t *output = embq_view_row(&job->output, row);
    memmove(output, embq_view_row(&job->gradient, row), columns * bytes);
    for (const uint8_t *at = mask; (at = memchr(at, 0, columns - (size_t)(at - mask))); at++)
      memset(output + (size_t)(at - mask) * bytes, 0, bytes);
  }
  return EMBQ_NO_BAD_ROW;
}

embq_status embq_cpu_observe(const embq_observing_job *job, int64_t *bad_row, void *stream) {
  (void)stream;
  return embq_cpu_for_rows(observe_step, job, job->values.rows, job->values.columns, bad_row);
}

embq_status embq_cpu_mark_unclipped(const embq_observing_job *job, void *stream) {
  (void)stream;
  return embq_cpu_for_rows(mark_step, job, job->values.rows, job->values.columns, NULL);
}

embq_status embq_cpu_mask_gradient(const embq_masking_job *job, void *stream) {
  (void)stream;
  return embq_cpu_for_rows(mask_step, job, job->mask.rows, job->mask.columns, NULL);
}

embq_status embq_cpu_move_ranges(const embq_range_move *move, int64_t *bad_id, void *stream) {
  (void)stream;
  for (*bad_id = 0; *bad_id < move->count; ++*bad_id) {
    const int64_t row = embq_moved_row(move, *bad_id);
    if (row < 0)
      return EMBQ_OK;
    if (move->stores)
      move->all[row] = move->some[*bad_id];
    else
      move->some[*bad_id] = move->all[row];
  }
  *bad_id = EMBQ_NO_BAD_ROW;
  return EMBQ_OK;
}
