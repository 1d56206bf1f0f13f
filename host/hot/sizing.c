#include "host/hot/sizing.h"

#include "host/base/error.h"
#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/device/views.h"
#include "host/hot/hot_set.h"

#include <inttypes.h>
#include <stdlib.h>

static int64_t taken_below(int64_t level, const int64_t *sizes, int64_t count) {
  int64_t total = 0;
  for (int64_t index = 0; index < count; index++)
    total = embq_capped_add(total, embq_min(sizes[index], level));
  return total;
}

/* Under a Zipf law a table's hits grow with the logarithm of its slots, whatever its size. */
embq_status embq_divide_hot_bytes(int64_t hot_bytes, const int64_t *sizes, int64_t count,
                                  int64_t *shares) {
  EMBQ_REQUIRE(sizes);
  EMBQ_REQUIRE(shares);
  if (count < 1 || hot_bytes < count)
    return EMBQ_FAIL_ARGUMENT("%" PRId64 " bytes for hot rows cannot be divided among %" PRId64
                              " tables",
                              hot_bytes, count);
  for (int64_t index = 0; index < count; index++)
    if (sizes[index] < 1)
      return EMBQ_FAIL_ARGUMENT("sizes[%" PRId64 "] is %" PRId64, index, sizes[index]);
  int64_t level = 0;
  for (int64_t step = INT64_C(1) << 61; step > 0; step /= 2)
    level += taken_below(level + step, sizes, count) <= hot_bytes ? step : 0;
  for (int64_t index = 0; index < count; index++)
    shares[index] = embq_min(sizes[index], level);
  return EMBQ_OK;
}

embq_status embq_check_row_list(const embq_view *rows, int64_t table_rows, embq_view *checked) {
  EMBQ_TRY(embq_check_vector(rows, "rows", EMBQ_ANY_INDEX, checked));
  if (checked->dtype != EMBQ_DTYPE_I64 || checked->device.kind != EMBQ_DEVICE_CPU)
    return EMBQ_FAIL_ARGUMENT("rows must be int64, on cpu");
  const int64_t *list = checked->data;
  for (int64_t index = 0; index < checked->rows; index++)
    if (list[index] < 0 || list[index] >= table_rows)
      return EMBQ_FAIL(EMBQ_ERROR_INDEX,
                       "rows[%" PRId64 "] is %" PRId64 ", outside the table's %" PRId64 " rows",
                       index, list[index], table_rows);
  return EMBQ_OK;
}

typedef struct replay {
  const int64_t *rows;
  int64_t count;
  embq_hot_policy policy;
  uint32_t *samples;
  uint32_t *uses; /* of each row */
  uint32_t *totals;
} replay;

/* The ring keeps only the last ids before each refresh. */
static embq_status run_policy(replay *work, int64_t refresh_ids, embq_trace_result *result) {
  const int64_t half = work->count / 2;
  const int64_t length = embq_min(embq_ring_length(work->policy.sets), refresh_ids);
  EMBQ_TRY_ALLOC(work->samples, embq_alloc_array(length, sizeof *work->samples));
  int64_t hits = 0;
  int64_t fills = 0;
  for (int64_t first = 0, end; first < work->count; first = end) {
    EMBQ_TRY(embq_check_interrupt());
    end = embq_min(first + refresh_ids, work->count);
    for (int64_t index = embq_max(first, half); index < end; index++)
      hits += embq_is_hot(&work->policy, (uint32_t)work->rows[index]);
    const int64_t kept = embq_min(end - first, length);
    for (int64_t index = 0; index < kept; index++)
      work->samples[index] = (uint32_t)work->rows[end - kept + index];
    embq_learn_from(&work->policy, work->samples, kept);
    const int64_t changed = embq_take_changes(&work->policy, NULL);
    fills += end > half ? changed : 0;
  }
  result->hit_rate = (double)hits / (double)(work->count - half);
  result->fill_rate = (double)fills / (double)(work->count - half);
  return EMBQ_OK;
}

static int greatest_first(const void *left, const void *right) {
  const uint32_t a = *(const uint32_t *)left;
  const uint32_t b = *(const uint32_t *)right;
  return (a < b) - (a > b);
}

static embq_status rate_fixed_rows(replay *work, embq_trace_result *result) {
  const int64_t half = work->count / 2;
  EMBQ_TRY_ALLOC(work->uses, embq_alloc_array(work->policy.rows, sizeof *work->uses));
  EMBQ_TRY_ALLOC(work->totals, embq_alloc_array(work->count - half, sizeof *work->totals));
  for (int64_t index = half; index < work->count; index++)
    work->uses[work->rows[index]]++;
  int64_t distinct = 0;
  for (int64_t index = half; index < work->count; index++) {
    uint32_t *uses = &work->uses[work->rows[index]];
    if (*uses > 0)
      work->totals[distinct++] = *uses;
    *uses = 0;
  }
  qsort(work->totals, (size_t)distinct, sizeof *work->totals, greatest_first);
  int64_t hits = 0;
  for (int64_t index = 0; index < embq_min(distinct, result->slots); index++)
    hits += work->totals[index];
  result->fixed_hit_rate = (double)hits / (double)(work->count - half);
  return EMBQ_OK;
}

static embq_status replay_trace(replay *work, const embq_view *rows,
                                const embq_trace_options *options, embq_trace_result *result) {
  enum { USUAL_REFRESHES = 64 };
  embq_trace_options ours;
  embq_row_shape shape;
  embq_view list;
  int64_t sets;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, options, "options"));
  EMBQ_TRY(embq_make_row_shape(ours.format, ours.dim, &shape));
  EMBQ_TRY(embq_check_row_list(rows, ours.rows, &list));
  if (list.rows < 2 || list.rows > UINT32_MAX)
    return EMBQ_FAIL_ARGUMENT("a trace has 2 to %u ids, not %" PRId64, UINT32_MAX, list.rows);
  if (ours.refresh_ids < 0)
    return EMBQ_FAIL_ARGUMENT("refresh_ids is %" PRId64, ours.refresh_ids);
  EMBQ_TRY(embq_count_hot_sets(ours.hot_bytes, embq_cuda_backend.device->layout(shape), ours.rows,
                               &sets));
  *result = (embq_trace_result){0, sets ? sets * EMBQ_SET_SLOTS : ours.rows, 1, 1, 0};
  if (sets == 0)
    return EMBQ_OK;
  *work = (replay){list.data, .count = list.rows};
  EMBQ_TRY(embq_hot_policy_open(&work->policy, ours.rows, sets));
  const int64_t refresh_ids =
      ours.refresh_ids ? ours.refresh_ids : embq_ceil_div(list.rows, USUAL_REFRESHES);
  EMBQ_TRY(run_policy(work, embq_min(refresh_ids, list.rows), result));
  return rate_fixed_rows(work, result);
}

embq_status embq_replay_trace(const embq_view *rows, const embq_trace_options *options,
                              embq_trace_result *result) {
  EMBQ_REQUIRE(result);
  replay work = {0};
  embq_trace_result ours;
  const embq_status status = replay_trace(&work, rows, options, &ours);
  embq_hot_policy_close(&work.policy);
  free(work.samples);
  free(work.uses);
  free(work.totals);
  EMBQ_TRY_AS(status, "replay trace");
  return embq_struct_write(result, &ours, sizeof ours, "result");
}
