#include "tests/support/observers.h"

embq_observer_info observer_info(embq_observer *observer) {
  embq_observer_info info = {.struct_size = sizeof info};
  OK(embq_observer_get_info(observer, &info));
  return info;
}

embq_observer *new_observer(int64_t first_row, int64_t rows, const float *ranges,
                            const embq_observer_settings *settings) {
  embq_observer *observer;
  OK(embq_observer_create(&observer, first_row, rows, target, settings));
  const embq_view given = embq_matrix(ranges, EMBQ_DTYPE_F32, rows, 2, embq_cpu());
  const embq_view own = observer_info(observer).ranges;
  if (ranges)
    OK(embq_copy(&given, &own, NULL));
  return observer;
}

void expect_ranges(embq_observer *observer, const float *ranges, int64_t rows) {
  const embq_view own = observer_info(observer).ranges;
  const embq_view fetched = embq_matrix(temporary(8 * rows), EMBQ_DTYPE_F32, rows, 2, embq_cpu());
  OK(embq_copy(&own, &fetched, NULL));
  SAME_BYTES(fetched.data, ranges, 8 * rows);
}

embq_status observe_rows(embq_observer *observer, const float *values, int64_t rows, int64_t dim,
                         numbers ids) {
  guarded given = guard_input(values, EMBQ_DTYPE_F32, rows, dim, (placement){.gap = 1});
  guarded named = guard_input(ids.at, EMBQ_DTYPE_I64, ids.count, 1, (placement){0});
  const embq_status status =
      embq_observe(observer, ids.count ? &named.view : NULL, &given.view, NULL);
  guard_release(&given);
  guard_release(&named);
  return status;
}

float *random_ranges(embq_random *random, const float *values, int64_t rows, int64_t dim) {
  float *ranges = oracle_ranges(values, rows, dim);
  for (float *ends = ranges; ends < ranges + 2 * rows; ends += 2) {
    const float width = ends[1] - ends[0];
    ends[0] += width * (float)random_between(random, -20, 40) / 100;
    ends[1] -= width * (float)random_between(random, -20, 40) / 100;
    if (embq_random_below(random, 3) == 0)
      memcpy(ends, (const float[]){UNOBSERVED}, 2 * sizeof *ends);
  }
  return ranges;
}

embq_status update_rows(embq_table *table, numbers ids, const float *values,
                        const embq_update_options *options) {
  guarded given =
      guard_input(values, EMBQ_DTYPE_F32, ids.count, info_of(table).dim, (placement){.gap = 2});
  guarded named = guard_input(ids.at, EMBQ_DTYPE_I64, ids.count, 1, (placement){0});
  const embq_status status = embq_table_update(table, &named.view, &given.view, options, NULL);
  guard_release(&given);
  guard_release(&named);
  return status;
}
