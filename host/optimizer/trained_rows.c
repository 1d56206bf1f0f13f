/* Reading and writing a table's rows together with their state. */
#include "host/base/float_mode.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/device/views.h"
#include "host/format/portable.h"
#include "host/optimizer/state.h"
#include "host/quantize/rows.h"
#include "host/table/parts.h"
#include "host/table/table_read.h"
#include "host/table/table_write.h"

#include <inttypes.h>
#include <stdlib.h>

/* One of the caller's views, and what it covers. It has no rows if it was left out. */
typedef struct span {
  embq_view view;
  embq_region region;
} span;

typedef struct rows_call {
  embq_optimizer *optimizer;
  embq_trained_table *trained;
  span values;
  span sums;
  span remainder;
  embq_row_shape shape; /* of the values' columns */
  uint8_t *packed;      /* the values as portable rows */
  uint8_t *cut;         /* some columns of those */
  uint8_t *kept;        /* their remainders */
  uint8_t *given;       /* a copy of the caller's */
} rows_call;

static embq_status check_span(const embq_view *view, const char *what, embq_dtype_set dtype,
                              embq_region start, embq_region extent, span *checked) {
  if (view->dtype == EMBQ_DTYPE_NONE && !view->data)
    return EMBQ_OK;
  EMBQ_TRY(embq_check_view(view, what, dtype, &checked->view));
  EMBQ_TRY(embq_check_on(view, what, embq_cpu(), "the optimizer's copy"));
  checked->region = (embq_region){start.first_row, view->rows, start.first_column, view->columns};
  if (view->rows > 0)
    EMBQ_TRY_AS(embq_check_region(&checked->region, extent.rows, extent.columns), "%s", what);
  return EMBQ_OK;
}

static embq_status check_rows(rows_call *call, const embq_trained_rows *rows) {
  embq_trained_rows ours;
  EMBQ_REQUIRE(rows);
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, rows, "rows"));
  const embq_region all = embq_table_extent(call->trained->table);
  const embq_region start = {ours.first_row, .first_column = ours.first_column};
  if (!ours.values.dtype && !ours.sums.dtype && !ours.remainder.dtype)
    return EMBQ_FAIL_ARGUMENT("there are no values, sums or remainder");
  if (ours.sums.dtype && !embq_keeps_sums(call->optimizer))
    return EMBQ_FAIL_ARGUMENT("there are sums, but sgd keeps none");
  EMBQ_TRY(check_span(&ours.values, "values", EMBQ_ONLY_F32, start, all, &call->values));
  EMBQ_TRY(check_span(&ours.sums, "sums", EMBQ_ONLY_F32, (embq_region){.first_row = ours.first_row},
                      embq_whole(all.rows, 1), &call->sums));
  EMBQ_TRY(check_span(&ours.remainder, "remainder", EMBQ_ONLY_U8, start,
                      embq_whole(call->trained->remainder_rows, all.columns), &call->remainder));
  const embq_region *region = &call->values.region;
  if (region->rows == 0)
    return EMBQ_OK;
  call->shape = embq_narrow_shape(call->trained->table->storage.shape, region->columns);
  EMBQ_TRY_ALLOC(call->packed, embq_alloc_array(region->rows, call->shape.row_bytes));
  EMBQ_TRY_ALLOC(call->kept, embq_alloc_array(region->rows, region->columns));
  return EMBQ_OK;
}

/* Those of the values' rows that keep a remainder. */
static embq_region kept_region(const rows_call *call) {
  const embq_region *region = &call->values.region;
  const int64_t rows = embq_max(call->trained->remainder_rows - region->first_row, 0);
  return embq_some_rows(*region, 0, embq_min(rows, region->rows));
}

/* Adds the remainders to the values, or works them out from those. */
static void convert_remainders(const rows_call *call, bool finds_them) {
  enum { NEAREST = 32767 };
  const embq_region region = kept_region(call);
  const embq_view rows = embq_host_rows(call->packed, region.rows, call->shape);
  const embq_row_view stored = embq_view_rows(call->shape, EMBQ_LAYOUT_PACKED, &rows);
  const embq_float_mode mode = embq_float_mode_enter();
  for (int64_t row = 0; row < region.rows; row++) {
    const embq_params params = embq_row_params(&stored, row);
    const float factor = finds_them ? embq_remainder_gain(params) : embq_remainder_unit(params);
    float *values = (float *)embq_view_row(&call->values.view, row);
    uint8_t *kept = call->kept + row * region.columns;
    for (int64_t column = 0; column < region.columns; column++) {
      const float decoded =
          embq_decode(call->shape.encoding, params, embq_row_element(&stored, row, column));
      if (finds_them)
        kept[column] = (uint8_t)(embq_encode_remainder(values[column] - decoded, factor, NEAREST) +
                                 EMBQ_REMAINDER_ZERO);
      else
        values[column] = fmaf(factor, (float)(kept[column] - EMBQ_REMAINDER_ZERO), decoded);
    }
  }
  embq_float_mode_leave(mode);
}

static embq_status read_span(const rows_call *call, embq_state_kind kind, const span *wanted) {
  if (!embq_holds_state(call->trained, kind, &wanted->region))
    return EMBQ_FAIL_ARGUMENT("this rank does not hold all of %s",
                              embq_region_to_text(&wanted->region, wanted->region.columns).text);
  return embq_read_state(call->optimizer, call->trained, kind, &wanted->region, wanted->view.data,
                         wanted->view.row_stride_bytes);
}

static embq_status read_rows(rows_call *call) {
  const embq_region *region = &call->values.region;
  EMBQ_TRY(read_span(call, EMBQ_STATE_SUMS, &call->sums));
  EMBQ_TRY(read_span(call, EMBQ_STATE_REMAINDER, &call->remainder));
  if (region->rows == 0)
    return EMBQ_OK;
  EMBQ_TRY(embq_check_readable(call->trained->table, region));
  EMBQ_TRY(embq_read_region(call->trained->table, region, call->packed));
  const embq_view rows = embq_host_rows(call->packed, region->rows, call->shape);
  EMBQ_TRY(embq_dequantize(&rows, call->shape.format, &call->values.view, NULL));
  const span kept = {{call->kept, .row_stride_bytes = region->columns}, kept_region(call)};
  EMBQ_TRY(read_span(call, EMBQ_STATE_REMAINDER, &kept));
  convert_remainders(call, false);
  return EMBQ_OK;
}

static embq_status store_values(const rows_call *call) {
  const embq_region *region = &call->values.region;
  for (int64_t index = 0; index < call->trained->shard_count; index++) {
    const embq_held_shard *held = &call->trained->shards[index];
    embq_region common;
    if (!embq_intersect(&held->place, region, &common))
      continue;
    const embq_column_cursor whole = {call->packed + (common.first_row - region->first_row) *
                                                         call->shape.row_bytes,
                                      call->shape, common.first_column};
    const embq_column_cursor cut = {call->cut, held->dense->storage.shape, 0};
    (void)embq_splice_columns(&whole, &cut, common.rows, common.columns);
    const embq_view rows = embq_host_rows(cut.data, common.rows, cut.shape);
    EMBQ_TRY(embq_table_write_rows(held->dense, common.first_row - held->place.first_row, &rows));
  }
  const embq_region kept = kept_region(call);
  return embq_write_state(call->optimizer, call->trained, EMBQ_STATE_REMAINDER, &kept, call->kept,
                          kept.columns);
}

static embq_status store_all(const rows_call *call) {
  const span *sums = &call->sums;
  const span *remainder = &call->remainder;
  if (call->values.region.rows > 0)
    EMBQ_TRY(store_values(call));
  EMBQ_TRY(embq_write_state(call->optimizer, call->trained, EMBQ_STATE_SUMS, &sums->region,
                            sums->view.data, sums->view.row_stride_bytes));
  return embq_write_state(call->optimizer, call->trained, EMBQ_STATE_REMAINDER, &remainder->region,
                          call->given, remainder->region.columns);
}

static embq_status quantize_values(rows_call *call) {
  const embq_region *region = &call->values.region;
  const embq_table *table = call->trained->table;
  if (region->columns != table->storage.shape.dim)
    return EMBQ_FAIL_ARGUMENT("values has %" PRId64 " columns, and must have whole rows of %d",
                              region->columns, table->storage.shape.dim);
  EMBQ_TRY_ALLOC(call->cut, embq_alloc_array(region->rows, call->shape.row_bytes));
  const embq_view rows = embq_host_rows(call->packed, region->rows, call->shape);
  const embq_quantize_options options = {sizeof options, call->shape.format,
                                         .first_row = region->first_row};
  EMBQ_TRY(embq_quantize_rows(&call->values.view, &rows, &options, NULL));
  convert_remainders(call, true);
  return EMBQ_OK;
}

static embq_status write_rows(rows_call *call) {
  const span *sums = &call->sums;
  const span *remainder = &call->remainder;
  const int64_t columns = remainder->region.columns;
  EMBQ_TRY(embq_check_state(EMBQ_STATE_SUMS, &sums->region, sums->view.data,
                            sums->view.row_stride_bytes, EMBQ_ERROR_VALUE));
  EMBQ_TRY(embq_check_state(EMBQ_STATE_REMAINDER, &remainder->region, remainder->view.data,
                            remainder->view.row_stride_bytes, EMBQ_ERROR_VALUE));
  EMBQ_TRY_ALLOC(call->given, embq_alloc_array(remainder->region.rows, embq_max(columns, 1)));
  for (int64_t row = 0; row < remainder->region.rows; row++)
    memcpy(call->given + row * columns, embq_view_row(&remainder->view, row), (size_t)columns);
  if (call->values.region.rows > 0)
    EMBQ_TRY(quantize_values(call));
  EMBQ_TRY(embq_lock_set_stop_lookups(&call->optimizer->locks));
  embq_status status = embq_await_steps(call->optimizer);
  if (status == EMBQ_OK)
    status = store_all(call);
  embq_lock_set_resume_lookups(&call->optimizer->locks);
  return status;
}

static embq_status with_locks(rows_call *call, const embq_table *table,
                              const embq_trained_rows *rows, embq_status (*work)(rows_call *call)) {
  EMBQ_TRY(embq_find_trained(call->optimizer, table, &call->trained));
  EMBQ_TRY(check_rows(call, rows));
  EMBQ_TRY(embq_await_steps(call->optimizer));
  EMBQ_TRY(embq_lock_set_acquire(&call->optimizer->locks));
  const embq_status status = work(call);
  embq_lock_set_release(&call->optimizer->locks);
  return status;
}

static embq_status run(embq_optimizer *optimizer, const embq_table *table,
                       const embq_trained_rows *rows, embq_status (*work)(rows_call *call),
                       const char *operation) {
  rows_call call = {.optimizer = optimizer};
  const embq_status status = with_locks(&call, table, rows, work);
  free(call.packed);
  free(call.cut);
  free(call.kept);
  free(call.given);
  return embq_in_operation(status, operation, table ? table->name : NULL);
}

embq_status embq_optimizer_read(embq_optimizer *optimizer, const embq_table *table,
                                const embq_trained_rows *rows) {
  return run(optimizer, table, rows, read_rows, "read trained rows");
}

embq_status embq_optimizer_write(embq_optimizer *optimizer, embq_table *table,
                                 const embq_trained_rows *rows) {
  return run(optimizer, table, rows, write_rows, "write trained rows");
}
