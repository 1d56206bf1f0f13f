#include "host/quantize/bad_rows.h"

#include "host/base/error.h"
#include "host/base/float_mode.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/device/views.h"
#include "host/quantize/observer.h"

#include <inttypes.h>
#include <stdlib.h>

#define FAIL_ROW(row, format, ...)                                                                 \
  EMBQ_FAIL(EMBQ_ERROR_VALUE, "row %" PRId64 format, row, __VA_ARGS__)

/* Copies one row to `bytes`, and gives a view of that. */
static embq_status fetch_row(const embq_scope *scope, const embq_view *view, int64_t row,
                             void *bytes, embq_view *fetched) {
  const embq_view source = embq_slice_rows(view, row, 1);
  *fetched = (embq_view){bytes,         1,
                         view->columns, view->columns * embq_dtype_bytes(view->dtype),
                         view->dtype,   embq_cpu()};
  return embq_copy_now(scope, &source, fetched);
}

static embq_status check_finite(const uint8_t *values, embq_dtype dtype, int64_t dim, int64_t row) {
  for (int64_t column = 0; column < dim; column++) {
    const float value = embq_load_float(values, column, dtype);
    if (!embq_is_finite(value))
      return FAIL_ROW(row, " has %s in column %" PRId64 ", which no format holds",
                      isnan(value) ? "a NaN" : "an infinity", column);
  }
  return EMBQ_OK;
}

static embq_format format_that_holds(embq_range range, embq_format refused) {
  const embq_encoding encoding = embq_encoding_of(refused);
  const embq_format roomier[] = {encoding.bits == 2 ? EMBQ_FORMAT_INT2 : EMBQ_FORMAT_INT4,
                                 EMBQ_FORMAT_INT8, EMBQ_FORMAT_BF16};
  const int first = embq_is_trellis(encoding) ? 0 : refused == EMBQ_FORMAT_FP16 ? 2 : 1;
  for (int index = first; index < EMBQ_COUNT_OF(roomier); index++) {
    embq_row_shape shape;
    embq_quantizer quantizer;
    if (embq_make_row_shape(roomier[index], 1, &shape) == EMBQ_OK &&
        embq_fit_quantizer(shape.encoding, range, &quantizer))
      return roomier[index];
  }
  return EMBQ_FORMAT_FP32;
}

static embq_status explain_values(const embq_view *values, embq_observed seen, embq_format format,
                                  int64_t row) {
  EMBQ_TRY(check_finite(values->data, values->dtype, values->columns, row));
  embq_range range = embq_empty_range();
  for (int64_t column = 0; column < values->columns; column++)
    range = embq_extend_range(range, embq_load_float(values->data, column, values->dtype));
  range = embq_choose_range(range, seen);
  _Static_assert(EMBQ_TRELLIS_PEAK_LIMIT == 2048, "as the message says");
  return FAIL_ROW(row, " runs from %g to %g, which overflows %s%s; %s would hold it",
                  embq_from_order_key(range.least_key), embq_from_order_key(range.greatest_key),
                  embq_format_name(format),
                  embq_is_trellis(embq_encoding_of(format)) ? ", whose magnitudes are under 2048"
                                                            : "",
                  embq_format_name(format_that_holds(range, format)));
}

embq_status embq_explain_bad_values(const embq_scope *scope, const embq_view *values,
                                    const embq_observed *ranges, embq_format format, int64_t row,
                                    int64_t first_row) {
  void *bytes;
  EMBQ_TRY_ALLOC(bytes, embq_alloc_array(values->columns, embq_dtype_bytes(values->dtype)));
  embq_view fetched;
  embq_observed seen = {1, 0};
  const embq_view all = embq_ranges_view(ranges, values->rows, scope->device);
  embq_status status = ranges ? fetch_row(scope, &all, row, &seen, &fetched) : EMBQ_OK;
  if (status == EMBQ_OK)
    status = fetch_row(scope, values, row, bytes, &fetched);
  const embq_float_mode mode = embq_float_mode_enter();
  if (status == EMBQ_OK)
    status = explain_values(&fetched, seen, format, first_row + row);
  embq_float_mode_leave(mode);
  free(bytes);
  return status;
}

static embq_status explain_zero_point(const embq_row_view *row_view, int64_t row) {
  const float scale = embq_load_float(row_view->scales, 0, EMBQ_DTYPE_F32);
  const float zero_point = embq_load_float(row_view->biases, 0, EMBQ_DTYPE_F32);
  if (!embq_is_finite(scale) || !embq_is_finite(zero_point))
    return FAIL_ROW(row, " has scale %g and zero point %g; both must be finite", scale, zero_point);
  const bool int8_holds = embq_is_finite(fmaf(scale, UINT8_MAX, -(zero_point * scale)));
  return FAIL_ROW(row, " has scale %g and zero point %g, which overflow %s%s", scale, zero_point,
                  embq_format_name(row_view->shape.format),
                  int8_holds ? "; int8 would hold it" : "");
}

static embq_status explain_codes(const embq_row_view *row_view, int64_t row) {
  const embq_row_shape shape = row_view->shape;
  const embq_params params = embq_row_params(row_view, 0);
  if (!embq_params_are_finite(shape.encoding, params)) {
    if (embq_has_zero_points(row_view->layout))
      return explain_zero_point(row_view, row);
    return FAIL_ROW(row,
                    " has scale %g and bias %g, which do not decode to finite numbers; check the "
                    "format, the layout and the dim",
                    params.scale, params.bias);
  }
  if (embq_row_has_stray_bits(row_view, 0))
    return FAIL_ROW(row, " has codes past column %d; check the dim", shape.dim - 1);
  if (embq_is_float(shape.encoding))
    EMBQ_TRY(check_finite(row_view->codes, shape.encoding.stored_dtype, shape.dim, row));
  int32_t column = 0;
  while (column < shape.dim - 1 &&
         embq_element_is_valid(shape.encoding, embq_row_element(row_view, 0, column)))
    column++;
  return FAIL_ROW(row, " has code %u in column %d, but those of %s end at %u",
                  embq_row_element(row_view, 0, column), column, embq_format_name(shape.format),
                  embq_top_code(shape.encoding));
}

static embq_status fetch_source_row(const embq_scope *scope, const embq_prepack_source *source,
                                    int64_t row, void *bytes, float params[2],
                                    embq_prepack_source *fetched) {
  *fetched = *source;
  fetched->data.data = bytes;
  if (source->layout != EMBQ_LAYOUT_BITSTREAM) /* whose codes cannot be wrong */
    EMBQ_TRY(fetch_row(scope, &source->data, row, bytes, &fetched->data));
  if (!embq_has_zero_points(source->layout))
    return EMBQ_OK;
  EMBQ_TRY(fetch_row(scope, &source->scale, row, &params[0], &fetched->scale));
  return fetch_row(scope, &source->zero_point, row, &params[1], &fetched->zero_point);
}

embq_status embq_explain_bad_codes(const embq_scope *scope, const embq_prepack_source *source,
                                   embq_row_shape shape, int64_t row, int64_t first_row) {
  void *bytes;
  EMBQ_TRY_ALLOC(bytes, embq_alloc_array(embq_max(source->data.columns, shape.row_bytes), 1));
  float params[2];
  embq_prepack_source fetched;
  embq_status status = fetch_source_row(scope, source, row, bytes, params, &fetched);
  const embq_float_mode mode = embq_float_mode_enter();
  if (status == EMBQ_OK) {
    const embq_row_view row_view = embq_view_source(shape, &fetched);
    status = explain_codes(&row_view, first_row + row);
  }
  embq_float_mode_leave(mode);
  free(bytes);
  return status;
}
