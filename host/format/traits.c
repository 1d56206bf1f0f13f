#include "host/format/traits.h"

#include "host/base/error.h"
#include "host/base/sized_struct.h"
#include "host/format/row_view.h"

static bool has_layout(embq_encoding encoding, embq_layout layout) {
  if (layout == EMBQ_LAYOUT_TBE)
    return embq_is_float(encoding) || encoding.param_dtype == EMBQ_DTYPE_F16;
  return !embq_has_zero_points(layout) || embq_is_affine(encoding);
}

embq_status embq_check_layout(embq_format format, embq_layout layout) {
  embq_row_shape shape;
  EMBQ_TRY(embq_make_row_shape(format, 1, &shape));
  if (has_layout(shape.encoding, layout))
    return EMBQ_OK;
  if (embq_is_trellis(shape.encoding))
    return EMBQ_FAIL_ARGUMENT(
        "%s has only the packed layout, since PyTorch and FBGEMM have no such format; "
        "export the decoded floats, or quantize the original ones to int%d",
        embq_format_name(format), shape.encoding.bits);
  if (layout == EMBQ_LAYOUT_TBE)
    return EMBQ_FAIL_ARGUMENT("the TBE layout has an fp16 scale and bias, which %s has not%s",
                              embq_format_name(format),
                              shape.encoding.bits == 8 ? "; its 8-bit format is int8h" : "");
  return EMBQ_FAIL_ARGUMENT("codes need an integer format, not %s", embq_format_name(format));
}

embq_status embq_check_splits_by_column(embq_format format) {
  const embq_encoding encoding = embq_encoding_of(format);
  if (embq_splits_by_column(encoding))
    return EMBQ_OK;
  return EMBQ_FAIL_ARGUMENT("%s cannot be cut by column, since only a row's last columns hold its "
                            "scale; cut it by row, or quantize the original floats to int%d",
                            embq_format_name(format), encoding.bits);
}

embq_status embq_check_takes_observer(embq_format format) {
  const embq_encoding encoding = embq_encoding_of(format);
  if (embq_takes_observer(encoding))
    return EMBQ_OK;
  return EMBQ_FAIL_ARGUMENT(
      "%s takes no observer, since a search chooses a row's scale, and not its "
      "range; train in floats and quantize afterwards, or use int%d",
      embq_format_name(format), encoding.bits);
}

embq_status embq_format_get_traits(embq_format format, embq_format_traits *traits) {
  embq_row_shape shape;
  EMBQ_TRY(embq_make_row_shape(format, 1, &shape));
  const embq_encoding encoding = shape.encoding;
  embq_format_traits ours = {.name = embq_format_name(format),
                             .family = encoding.family,
                             .bits = encoding.bits,
                             .stored_dtype = encoding.stored_dtype,
                             .scale_dtype = encoding.param_dtype,
                             .has_methods = embq_has_methods(encoding),
                             .uses_ranges = embq_uses_ranges(encoding),
                             .splits_by_column = embq_splits_by_column(encoding),
                             .takes_observer = embq_takes_observer(encoding)};
  for (embq_layout layout = EMBQ_LAYOUT_PACKED; layout <= EMBQ_LAYOUT_BITSTREAM; layout++)
    ours.layouts |= (uint32_t)has_layout(encoding, layout) << layout;
  return embq_struct_write(traits, &ours, sizeof ours, "traits");
}

embq_status embq_check_can_be_trained(embq_format format) {
  if (embq_can_be_trained(embq_encoding_of(format)))
    return EMBQ_OK;
  return EMBQ_FAIL_ARGUMENT("%s cannot be trained; train in fp32, bf16, fp16, int8, int8h or int4, "
                            "and convert the result",
                            embq_format_name(format));
}
