/* A batch's ranges are gathered into the observer's scratch memory and worked on there. So the
 * kernels know nothing of ids, and a failure leaves the observer as it was. */
#include "host/quantize/fake_quantize.h"

#include "host/base/sized_struct.h"
#include "host/base/sizes.h"
#include "host/device/views.h"
#include "host/quantize/bad_rows.h"
#include "host/quantize/rows.h"

#include <inttypes.h>

static bool is_given(const embq_view *view) {
  return view->dtype != EMBQ_DTYPE_NONE || view->data;
}

static embq_status reserve_scratch(const embq_scope *scope, embq_observer *observer,
                                   int64_t bytes) {
  if (bytes <= observer->scratch_bytes)
    return EMBQ_OK;
  bytes += bytes / 4; /* batches vary */
  embq_side_array_begin_change(&observer->array);
  if (observer->scratch)
    scope->backend->device->free(observer->scratch);
  observer->scratch = NULL;
  const embq_status status = scope->backend->device->alloc(bytes, &observer->scratch);
  observer->scratch_bytes = status == EMBQ_OK ? bytes : 0;
  embq_side_array_end_change(&observer->array);
  return status;
}

static embq_status id_at(const embq_scope *scope, const embq_observer *observer,
                         const embq_view *ids, int64_t position, int64_t *id) {
  *id = (observer ? observer->array.first_row : 0) + position;
  if (!is_given(ids))
    return EMBQ_OK;
  int32_t narrow = 0;
  const embq_view source = embq_slice_rows(ids, position, 1);
  embq_view target = source;
  target.data = ids->dtype == EMBQ_DTYPE_I64 ? (void *)id : &narrow;
  target.device = embq_cpu();
  EMBQ_TRY(embq_copy_now(scope, &source, &target));
  *id = ids->dtype == EMBQ_DTYPE_I64 ? *id : narrow;
  return EMBQ_OK;
}

static embq_status move_ranges(const embq_scope *scope, embq_observer *observer,
                               const embq_view *ids, int64_t count, bool stores) {
  EMBQ_TRY(reserve_scratch(scope, observer, count * (int64_t)sizeof(embq_observed)));
  const embq_range_move move = {embq_observer_ranges(observer),
                                observer->array.first_row,
                                observer->array.rows,
                                observer->scratch,
                                count,
                                ids->data,
                                ids->dtype == EMBQ_DTYPE_I64,
                                stores};
  int64_t position;
  EMBQ_TRY(scope->backend->training->move_ranges(&move, &position, scope->stream));
  if (position == EMBQ_NO_BAD_ROW)
    return EMBQ_OK;
  int64_t id;
  EMBQ_TRY(id_at(scope, observer, ids, position, &id));
  return EMBQ_FAIL(EMBQ_ERROR_INDEX,
                   "id %" PRId64 " at ids[%" PRId64 "] is outside the observer's %" PRId64
                   " rows from row %" PRId64,
                   id, position, observer->array.rows, observer->array.first_row);
}

static embq_status refuse_row(const embq_scope *scope, const embq_observer *observer,
                              const embq_view *values, const embq_view *ids, embq_format format,
                              const embq_observed *ranges, int64_t position) {
  if (position == EMBQ_NO_BAD_ROW)
    return EMBQ_OK;
  int64_t id;
  EMBQ_TRY(id_at(scope, observer, ids, position, &id));
  return embq_explain_bad_values(scope, values, ranges, format, position, id - position);
}

embq_status embq_quantize_named_rows(const embq_scope *scope, embq_method method,
                                     embq_observer *observer, const embq_view *values,
                                     const embq_view *ids, const embq_row_view *rows) {
  if (observer)
    EMBQ_TRY(move_ranges(scope, observer, ids, values->rows, false));
  const embq_observed *ranges =
      observer && embq_uses_ranges(rows->shape.encoding) ? observer->scratch : NULL;
  int64_t bad_row;
  EMBQ_TRY(embq_run_quantizer(scope, values, method, ranges, rows, &bad_row));
  return refuse_row(scope, observer, values, ids, rows->shape.format, ranges, bad_row);
}

static embq_status check_inputs(const embq_observer *observer, embq_fake_batch *batch,
                                embq_row_shape *shape) {
  EMBQ_TRY(embq_check_view(&batch->values, "values", EMBQ_ANY_FLOAT, &batch->values));
  EMBQ_TRY(embq_check_on(&batch->values, "values", observer->array.device, "the observer"));
  EMBQ_TRY(embq_make_row_shape(observer->settings.format, batch->values.columns, shape));
  if (!is_given(&batch->ids))
    return embq_check_shape(&batch->values, "values", observer->array.rows, shape->dim);
  EMBQ_TRY(embq_check_vector(&batch->ids, "ids", EMBQ_ANY_INDEX, &batch->ids));
  EMBQ_TRY(embq_check_on(&batch->ids, "ids", observer->array.device, "the observer"));
  return embq_check_shape(&batch->ids, "ids", batch->values.rows, 1);
}

static embq_status observe_in(const embq_scope *scope, embq_observer *observer,
                              const embq_fake_batch *batch, embq_row_shape shape) {
  const embq_view *values = &batch->values;
  const embq_observer_settings *settings = &observer->settings;
  EMBQ_TRY(move_ranges(scope, observer, &batch->ids, values->rows, false));
  const embq_observing_job job = {
      *values, shape.encoding, observer->scratch,
      .averaging = settings->scheme == EMBQ_SCHEME_CURRENT ? 1 : settings->averaging};
  int64_t bad_row;
  EMBQ_TRY(scope->backend->training->observe(&job, &bad_row, scope->stream));
  EMBQ_TRY(refuse_row(scope, observer, values, &batch->ids, shape.format, NULL, bad_row));
  embq_side_array_begin_change(&observer->array);
  const embq_status status = move_ranges(scope, observer, &batch->ids, values->rows, true);
  embq_side_array_end_change(&observer->array);
  return status;
}

static embq_status observe(embq_observer *observer, embq_fake_batch *batch, void *stream) {
  embq_row_shape shape;
  EMBQ_TRY(check_inputs(observer, batch, &shape));
  if (observer->settings.is_frozen || batch->values.rows == 0 ||
      embq_is_meta(observer->array.device))
    return EMBQ_OK;
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, observer->array.device, stream));
  return embq_leave(&scope, observe_in(&scope, observer, batch, shape));
}

embq_status embq_observe(embq_observer *observer, const embq_view *ids, const embq_view *values,
                         void *stream) {
  EMBQ_REQUIRE(observer);
  EMBQ_REQUIRE(values);
  embq_fake_batch batch = {.values = *values, .ids = ids ? *ids : (embq_view){0}};
  EMBQ_TRY(embq_observer_lock(observer));
  const embq_status status = observe(observer, &batch, stream);
  embq_observer_unlock(observer);
  return embq_in_operation(status, "observe", NULL);
}

static embq_status check_output(embq_view *output, const char *what, embq_dtype dtype,
                                int64_t columns, const embq_view *input, const char *input_name) {
  if (!is_given(output))
    return EMBQ_OK;
  EMBQ_TRY(embq_check_view(output, what, dtype == EMBQ_DTYPE_U8 ? EMBQ_ONLY_U8 : EMBQ_ANY_FLOAT,
                           output));
  if (output->dtype != dtype)
    return EMBQ_FAIL_ARGUMENT("%s is %s, but %s is %s", what, embq_dtype_name(output->dtype),
                              input_name, embq_dtype_name(dtype));
  EMBQ_TRY(embq_check_on(output, what, input->device, input_name));
  return embq_check_shape(output, what, input->rows, columns);
}

static embq_status check_outputs(embq_fake_batch *batch, embq_row_shape shape) {
  const embq_view *values = &batch->values;
  EMBQ_TRY(check_output(&batch->output, "output", values->dtype, shape.dim, values, "values"));
  EMBQ_TRY(check_output(&batch->mask, "mask", EMBQ_DTYPE_U8, shape.dim, values, "values"));
  EMBQ_TRY(check_output(&batch->rows, "rows", EMBQ_DTYPE_U8, shape.row_bytes, values, "values"));
  const embq_view *views[] = {values, &batch->output, &batch->mask, &batch->rows};
  static const char *const names[] = {"values", "output", "mask", "rows"};
  for (int later = 1; later < EMBQ_COUNT_OF(views); later++)
    for (int earlier = 0; earlier < later; earlier++)
      if (is_given(views[later]) && is_given(views[earlier]))
        EMBQ_TRY(embq_check_apart(views[later], names[later], views[earlier], names[earlier]));
  return EMBQ_OK;
}

static embq_status fake_quantize_in(const embq_scope *scope, embq_observer *observer,
                                    const embq_fake_batch *batch, embq_row_shape shape) {
  const embq_backend *backend = scope->backend;
  const embq_view *values = &batch->values;
  const bool is_off = observer->settings.is_off;
  const int64_t range_bytes = values->rows * (int64_t)sizeof(embq_observed);
  embq_view rows = batch->rows;
  if (!is_given(&rows) && !is_off) {
    EMBQ_TRY(reserve_scratch(scope, observer, range_bytes + values->rows * shape.row_bytes));
    rows = (embq_view){(uint8_t *)observer->scratch + range_bytes,
                       values->rows,
                       shape.row_bytes,
                       shape.row_bytes,
                       EMBQ_DTYPE_U8,
                       scope->device};
  }
  embq_row_view row_view = {0};
  if (is_given(&rows))
    row_view = embq_view_rows(shape, EMBQ_LAYOUT_PACKED, &rows);
  EMBQ_TRY(is_given(&rows) ? embq_quantize_named_rows(scope, EMBQ_METHOD_MINMAX, observer, values,
                                                      &batch->ids, &row_view)
                           : move_ranges(scope, observer, &batch->ids, values->rows, false));
  if (is_given(&batch->output))
    EMBQ_TRY(is_off ? backend->device->copy(values, &batch->output, scope->stream)
                    : backend->rows->dequantize(&row_view, &batch->output, scope->stream));
  if (is_off) /* it clips nothing */
    EMBQ_TRY(embq_make_row_shape(EMBQ_FORMAT_FP32, shape.dim, &shape));
  const embq_observing_job job = {*values, shape.encoding, observer->scratch, .mask = batch->mask};
  if (is_given(&batch->mask))
    EMBQ_TRY(backend->training->mark_unclipped(&job, scope->stream));
  return backend->device->stream_wait(scope->stream);
}

static embq_status fake_quantize(embq_observer *observer, const embq_fake_batch *batch,
                                 void *stream) {
  EMBQ_REQUIRE(batch);
  embq_fake_batch ours;
  embq_row_shape shape;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, batch, "batch"));
  EMBQ_TRY(check_inputs(observer, &ours, &shape));
  EMBQ_TRY(check_outputs(&ours, shape));
  if (ours.values.rows == 0 || embq_is_meta(observer->array.device))
    return EMBQ_OK;
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, observer->array.device, stream));
  return embq_leave(&scope, fake_quantize_in(&scope, observer, &ours, shape));
}

embq_status embq_fake_quantize(embq_observer *observer, const embq_fake_batch *batch,
                               void *stream) {
  EMBQ_REQUIRE(observer);
  EMBQ_TRY(embq_observer_lock(observer));
  const embq_status status = fake_quantize(observer, batch, stream);
  embq_observer_unlock(observer);
  return embq_in_operation(status, "fake quantize", NULL);
}

static embq_status backward(const embq_view *gradient, const embq_view *mask,
                            const embq_view *output, void *stream) {
  embq_masking_job job;
  const embq_view *given = &job.gradient;
  EMBQ_TRY(embq_check_view(gradient, "gradient", EMBQ_ANY_FLOAT, &job.gradient));
  EMBQ_TRY(embq_check_view(mask, "mask", EMBQ_ONLY_U8, &job.mask));
  EMBQ_TRY(embq_check_view(output, "output", EMBQ_ANY_FLOAT, &job.output));
  embq_row_shape shape;
  EMBQ_TRY(embq_make_row_shape(EMBQ_FORMAT_FP32, given->columns, &shape));
  EMBQ_TRY(check_output(&job.mask, "mask", EMBQ_DTYPE_U8, shape.dim, given, "gradient"));
  EMBQ_TRY(check_output(&job.output, "output", given->dtype, shape.dim, given, "gradient"));
  EMBQ_TRY(embq_check_apart(&job.output, "output", &job.mask, "mask"));
  if (job.output.data != given->data || job.output.row_stride_bytes != given->row_stride_bytes)
    EMBQ_TRY(embq_check_apart(&job.output, "output", given, "gradient"));
  if (given->rows == 0 || embq_is_meta(given->device))
    return EMBQ_OK;
  embq_scope scope;
  EMBQ_TRY(embq_enter_to_queue(&scope, given->device, stream));
  return embq_leave(&scope, scope.backend->training->mask_gradient(&job, stream));
}

embq_status embq_fake_quantize_backward(const embq_view *gradient, const embq_view *mask,
                                        const embq_view *output, void *stream) {
  return embq_in_operation(backward(gradient, mask, output, stream), "backward", NULL);
}
