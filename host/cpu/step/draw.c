/* The values of a random fill. */
#include "host/base/float_mode.h"
#include "host/cpu/operations.h"
#include "host/threads/thread_pool.h"

static void draw_rows(void *context, int64_t begin, int64_t end) {
  const embq_draw_job job = *(const embq_draw_job *)context;
  const embq_float_mode mode = embq_float_mode_enter();
  for (int64_t row = begin; row < end; row++) {
    const uint64_t key = embq_row_key(job.step_key, job.first_row + row);
    float *values = (float *)embq_view_row(&job.values, row);
    embq_range range = embq_empty_range();
    for (int32_t column = 0; column < job.dim; column++) {
      const float value = embq_draw_value(key, (uint32_t)column, job.least, job.greatest);
      range = embq_extend_range(range, value);
      if (column >= job.first_column && column - job.first_column < job.values.columns)
        values[column - job.first_column] = value;
    }
    job.ranges[row] = embq_ends_of(range);
  }
  embq_float_mode_leave(mode);
}

embq_status embq_cpu_draw(const embq_draw_job *job, void *stream) {
  (void)stream;
  return embq_parallel_for(job->values.rows, EMBQ_CPU_GRAIN_ELEMENTS / job->dim, draw_rows,
                           (void *)job);
}
