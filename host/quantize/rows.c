/* Quantizing and dequantizing in the caller's buffers. */
#include "host/quantize/rows.h"

#include "embq/rows.h"
#include "host/base/error.h"
#include "host/base/sized_struct.h"
#include "host/device/views.h"
#include "host/quantize/bad_rows.h"
#include "host/quantize/observer.h"

#include <inttypes.h>

embq_status embq_check_method(embq_method method, const embq_observer *observer,
                              int64_t first_row) {
  if (method != EMBQ_METHOD_MINMAX && method != EMBQ_METHOD_MSE)
    return EMBQ_FAIL_ARGUMENT("%d is not an embq_method", (int)method);
  if (method == EMBQ_METHOD_MSE && observer)
    return EMBQ_FAIL_ARGUMENT("the mse method chooses each row's range, and so does an observer; "
                              "give one or the other");
  if (first_row < 0 || first_row > INT64_MAX / 2)
    return EMBQ_FAIL_ARGUMENT("first_row %" PRId64 " is no row number", first_row);
  return EMBQ_OK;
}

embq_status embq_run_quantizer(const embq_scope *scope, const embq_view *values, embq_method method,
                               const embq_observed *ranges, const embq_row_view *target,
                               int64_t *bad_row) {
  if (method == EMBQ_METHOD_MSE && embq_has_methods(target->shape.encoding))
    return scope->backend->rows->quantize_mse(values, target, bad_row, scope->stream);
  return scope->backend->rows->quantize(values, ranges, target, bad_row, scope->stream);
}

static embq_status quantize_within(const embq_scope *scope, const embq_view *values,
                                   embq_method method, const embq_observer *observer,
                                   const embq_row_view *target, int64_t first_row) {
  const embq_format format = target->shape.format;
  const embq_observed *ranges;
  EMBQ_TRY(embq_observed_ranges(observer, format, scope->device, first_row, values->rows, &ranges));
  ranges = embq_uses_ranges(target->shape.encoding) ? ranges : NULL;
  int64_t bad_row = EMBQ_NO_BAD_ROW;
  if (values->rows > 0)
    EMBQ_TRY(embq_run_quantizer(scope, values, method, ranges, target, &bad_row));
  if (bad_row == EMBQ_NO_BAD_ROW)
    return EMBQ_OK;
  return embq_explain_bad_values(scope, values, ranges, format, bad_row, first_row);
}

embq_status embq_quantize_into(const embq_scope *scope, const embq_view *values, embq_method method,
                               embq_observer *observer, const embq_row_view *target,
                               int64_t first_row) {
  EMBQ_TRY(embq_observer_lock(observer));
  const embq_status status = quantize_within(scope, values, method, observer, target, first_row);
  embq_observer_unlock(observer);
  return status;
}

static embq_status check_pair(const embq_view *values, const embq_view *rows, embq_format format,
                              embq_view *checked_values, embq_row_view *row_view) {
  embq_view checked_rows;
  embq_row_shape shape;
  EMBQ_TRY(embq_check_view(values, "values", EMBQ_ANY_FLOAT, checked_values));
  EMBQ_TRY(embq_check_view(rows, "rows", EMBQ_ONLY_U8, &checked_rows));
  EMBQ_TRY(embq_make_row_shape(format, values->columns, &shape));
  EMBQ_TRY_AS(embq_check_shape(rows, "rows", values->rows, shape.row_bytes), "%s at dim %d",
              embq_format_name(format), shape.dim);
  if (embq_is_meta(rows->device) || embq_is_meta(values->device))
    return EMBQ_OK;
  EMBQ_TRY(embq_check_on(rows, "rows", values->device, "values"));
  EMBQ_TRY(embq_check_apart(&checked_rows, "rows", checked_values, "values"));
  *row_view = embq_view_rows(shape, EMBQ_LAYOUT_PACKED, &checked_rows);
  return EMBQ_OK;
}

embq_status embq_quantize_rows(const embq_view *values, const embq_view *rows,
                               const embq_quantize_options *options, void *stream) {
  embq_view checked;
  embq_row_view target;
  EMBQ_TRY(embq_check_method(options->method, options->observer, options->first_row));
  EMBQ_TRY(check_pair(values, rows, options->format, &checked, &target));
  if (embq_is_meta(rows->device))
    return embq_skip_output(rows);
  if (embq_is_meta(values->device))
    return embq_refuse_meta_input("values", rows->device);
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, checked.device, stream));
  return embq_leave(&scope, embq_quantize_into(&scope, &checked, options->method, options->observer,
                                               &target, options->first_row));
}

embq_status embq_quantize(const embq_view *values, const embq_view *rows,
                          const embq_quantize_options *options, void *stream) {
  embq_quantize_options ours;
  EMBQ_TRY_AS(embq_struct_read(&ours, sizeof ours, options, "options"), "quantize");
  return embq_in_operation(embq_quantize_rows(values, rows, &ours, stream), "quantize", ours.name);
}

static embq_status dequantize(const embq_view *rows, embq_format format, const embq_view *values,
                              void *stream) {
  embq_view checked;
  embq_row_view source;
  EMBQ_TRY(check_pair(values, rows, format, &checked, &source));
  if (embq_is_meta(values->device))
    return embq_skip_output(values);
  if (embq_is_meta(rows->device))
    return embq_refuse_meta_input("rows", values->device);
  embq_scope scope;
  EMBQ_TRY(embq_enter_to_queue(&scope, checked.device, stream));
  return embq_leave(
      &scope, checked.rows ? scope.backend->rows->dequantize(&source, &checked, stream) : EMBQ_OK);
}

embq_status embq_dequantize(const embq_view *rows, embq_format format, const embq_view *values,
                            void *stream) {
  return embq_in_operation(dequantize(rows, format, values, stream), "dequantize", NULL);
}
