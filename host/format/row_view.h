/* Where the codes, scales and biases of quantized rows lie. One row view describes any of the
 * public layouts, so each backend needs one reader and one writer for them all. */
#ifndef EMBQ_FORMAT_ROW_VIEW_H
#define EMBQ_FORMAT_ROW_VIEW_H

#include "embq/table.h"
#include "host/format/arithmetic.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { EMBQ_TBE_ALIGNMENT = 16 };

typedef struct embq_row_view {
  embq_row_shape shape;
  embq_layout layout;
  int64_t rows;
  uint8_t *codes;
  int64_t row_stride_bits;
  int32_t slot_bits;     /* the room that each element has */
  int32_t padding_bytes; /* after a TBE row's codes */
  uint8_t *scales;
  uint8_t *biases; /* the zero points, in the layouts that have those */
  int64_t scale_stride_bytes;
  int64_t bias_stride_bytes;
} embq_row_view;

/* `source` has been checked against `shape`, and its strides are explicit. */
embq_row_view embq_view_source(embq_row_shape shape, const embq_prepack_source *source);

/* The same for a U8 matrix of PACKED or TBE rows. */
embq_row_view embq_view_rows(embq_row_shape shape, embq_layout layout, const embq_view *rows);

/* The view's stride is explicit. */
EMBQ_SCALAR uint8_t *embq_view_row(const embq_view *view, int64_t row) {
  return (uint8_t *)view->data + row * view->row_stride_bytes;
}

EMBQ_SCALAR bool embq_has_zero_points(embq_layout layout) {
  return layout == EMBQ_LAYOUT_CODES || layout == EMBQ_LAYOUT_BITSTREAM;
}

/* The element in a run of equal slots that starts `bit` bits into `bytes`. */
EMBQ_SCALAR uint32_t embq_element_at(const uint8_t *bytes, int64_t bit, int32_t slot_bits) {
  if (slot_bits >= 8)
    return embq_load_bytes(bytes + (bit >> 3), slot_bits >> 3);
  return ((uint32_t)bytes[bit >> 3] >> (bit & 7)) & ((1U << slot_bits) - 1);
}

/* The reverse, for a run that starts on a byte and has been zeroed. */
EMBQ_SCALAR void embq_put_element(uint8_t *bytes, int64_t slot, int32_t slot_bits,
                                  uint32_t element) {
  const int64_t bit = slot * slot_bits;
  if (slot_bits >= 8)
    embq_store_bytes(bytes + (bit >> 3), element, slot_bits >> 3);
  else
    bytes[bit >> 3] |= (uint8_t)(element << (bit & 7));
}

/* The byte in which a row's first element lies. */
EMBQ_SCALAR uint8_t *embq_row_codes(const embq_row_view *row_view, int64_t row) {
  return row_view->codes + ((row * row_view->row_stride_bits) >> 3);
}

EMBQ_SCALAR uint32_t embq_row_element(const embq_row_view *row_view, int64_t row, int64_t column) {
  return embq_element_at(row_view->codes,
                         row * row_view->row_stride_bits + column * row_view->slot_bits,
                         row_view->slot_bits);
}

/* A row's scale and bias as its format stores them; zeros if it has no bias. */
EMBQ_SCALAR embq_params embq_row_params(const embq_row_view *row_view, int64_t row) {
  const embq_dtype dtype = row_view->shape.encoding.param_dtype;
  embq_params params = {0, 0};
  if (dtype == EMBQ_DTYPE_NONE)
    return params;
  const embq_dtype given = embq_has_zero_points(row_view->layout) ? EMBQ_DTYPE_F32 : dtype;
  params.scale = embq_load_float(row_view->scales + row * row_view->scale_stride_bytes, 0, given);
  params.bias = embq_load_float(row_view->biases + row * row_view->bias_stride_bytes, 0, given);
  if (embq_has_zero_points(row_view->layout)) {
    params.bias = embq_round_to(-(params.bias * params.scale), dtype);
    params.scale = embq_round_to(params.scale, dtype);
  }
  return params;
}

/* `dtype` is that of the view's parameters. A kernel passes it as a constant. */
EMBQ_SCALAR void embq_row_store_params(const embq_row_view *row_view, embq_dtype dtype, int64_t row,
                                       embq_params params) {
  if (dtype != EMBQ_DTYPE_NONE) {
    embq_store_float(row_view->scales + row * row_view->scale_stride_bytes, 0, dtype, params.scale);
    embq_store_float(row_view->biases + row * row_view->bias_stride_bytes, 0, dtype, params.bias);
  }
}

/* Writes the scale, the bias and any padding of a PACKED or TBE row. */
EMBQ_SCALAR void embq_row_finish(const embq_row_view *row_view, int64_t row, embq_params params) {
  embq_row_store_params(row_view, row_view->shape.encoding.param_dtype, row, params);
  uint8_t *padding = embq_row_codes(row_view, row) + row_view->shape.code_bytes;
  for (int32_t byte = 0; byte < row_view->padding_bytes; byte++)
    padding[byte] = 0;
}

/* Whether a code fits its width, or a float format's value is finite. */
EMBQ_SCALAR bool embq_element_is_valid(embq_encoding encoding, uint32_t element) {
  return embq_is_affine(encoding) ? element <= embq_top_code(encoding)
                                  : embq_is_finite(embq_widen(element, encoding.stored_dtype));
}

/* Whether a portable row has bits set past its last code, which means that `dim` is wrong. */
EMBQ_SCALAR bool embq_row_has_stray_bits(const embq_row_view *row_view, int64_t row) {
  const int32_t used_bits = (row_view->shape.dim * row_view->shape.encoding.bits) & 7;
  return row_view->layout == EMBQ_LAYOUT_PACKED && used_bits != 0 &&
         embq_is_affine(row_view->shape.encoding) &&
         embq_row_codes(row_view, row)[row_view->shape.code_bytes - 1] >> used_bits;
}

/* The checks on a row that do not depend on its elements. */
EMBQ_SCALAR bool embq_row_frame_is_valid(const embq_row_view *row_view, int64_t row,
                                         embq_params params) {
  return embq_params_are_finite(row_view->shape.encoding, params) &&
         !embq_row_has_stray_bits(row_view, row);
}

#ifdef __cplusplus
}
#endif
#endif
