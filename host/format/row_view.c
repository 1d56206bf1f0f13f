#include "host/format/row_view.h"

embq_row_view embq_view_rows(embq_row_shape shape, embq_layout layout, const embq_view *rows) {
  if (rows->rows == 0) /* and so perhaps no address to count from */
    return (embq_row_view){.shape = shape, .layout = layout};
  uint8_t *start = rows->data;
  const bool params_first = layout == EMBQ_LAYOUT_TBE;
  uint8_t *scales = params_first ? start : start + shape.code_bytes;
  uint8_t *biases = scales + shape.param_bytes;
  return (embq_row_view){.shape = shape,
                         .layout = layout,
                         .rows = rows->rows,
                         .codes = params_first ? biases + shape.param_bytes : start,
                         .row_stride_bits = rows->row_stride_bytes * 8,
                         .slot_bits = shape.encoding.bits,
                         .padding_bytes = (int32_t)rows->columns - shape.row_bytes,
                         .scales = scales,
                         .biases = biases,
                         .scale_stride_bytes = rows->row_stride_bytes,
                         .bias_stride_bytes = rows->row_stride_bytes};
}

embq_row_view embq_view_source(embq_row_shape shape, const embq_prepack_source *source) {
  if (!embq_has_zero_points(source->layout))
    return embq_view_rows(shape, source->layout, &source->data);
  const bool bitstream = source->layout == EMBQ_LAYOUT_BITSTREAM;
  return (embq_row_view){.shape = shape,
                         .layout = source->layout,
                         .rows = source->scale.rows,
                         .codes = source->data.data,
                         .row_stride_bits = bitstream ? (int64_t)shape.dim * shape.encoding.bits
                                                      : source->data.row_stride_bytes * 8,
                         .slot_bits = bitstream ? shape.encoding.bits : 8,
                         .scales = source->scale.data,
                         .biases = source->zero_point.data,
                         .scale_stride_bytes = source->scale.row_stride_bytes,
                         .bias_stride_bytes = source->zero_point.row_stride_bytes};
}
