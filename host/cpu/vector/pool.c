/* Pooling: cutting rows into panels, and choosing each one's kernel. */
#include "host/cpu/vector/panel.h"

enum { CACHED_BYTES = 16 << 10 };

static int32_t padded_columns(const embq_row_shape *shape, int64_t columns) {
  const int32_t step = VECTOR_STEP_OF(shape->encoding.family) * LANES;
  return ((int32_t)columns + step - 1) & -step;
}

static bool run_panel(const embq_bag_run *run, const panel_span *panel) {
  static panel_table *const families[] = {[PACKED_FAMILY] = &OF_SET(packed_panels),
                                          [BYTE_FAMILY] = &OF_SET(byte_panels),
                                          [FLOAT_FAMILY] = &OF_SET(float_panels),
                                          [TRELLIS_FAMILY] = &OF_SET(trellis_panels)};
  const embq_row_shape *shape = &run->feature->table.shape;
  panel_table *kernels = families[PANEL_FAMILY_OF(shape->encoding.bits, shape->encoding.family)];
  return (*kernels)[shape->format][padded_columns(shape, panel->columns) / LANES - 1]
                   [run->feature->pooling == EMBQ_POOLING_MAX](run, panel);
}

bool OF_SET(pool)(const embq_bag_run *run) {
  const embq_lookup_job *job = run->job;
  const int32_t dim = run->feature->table.shape.dim;
  const embq_lookahead lookahead = embq_start_lookahead(run);
  const int64_t panels = embq_ceil_div(dim, (int64_t)MAX_PANEL_VECTORS * LANES);
  if (panels == 1)
    return run_panel(run, &(panel_span){0, dim, lookahead});

  /* A few bags at a time, so that later panels find the rest of their rows in the cache. */
  const int32_t width = padded_columns(&run->feature->table.shape, embq_ceil_div(dim, panels));
  const int64_t bag_bytes =
      (1 + job->id_count / job->bag_count) * (int64_t)run->feature->table.shape.row_bytes;
  const int32_t step = (int32_t)embq_max(1, CACHED_BYTES / bag_bytes);
  bool skipped_any = false;
  for (int32_t index = 0, count; index < run->count; index += count) {
    count = (int32_t)embq_min(step, run->count - index);
    const embq_bag_run some = {job, run->feature, run->first_bag + index, run->first_sample + index,
                               count};
    for (int32_t column = 0; column < dim; column += width)
      skipped_any |= run_panel(
          &some, &(panel_span){column, (int32_t)embq_min(width, dim - column), lookahead});
  }
  return skipped_any;
}
