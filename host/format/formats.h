/* The one list of formats, and the shape of a portable row. */
#ifndef EMBQ_FORMAT_FORMATS_H
#define EMBQ_FORMAT_FORMATS_H

#include "embq/format.h"
#include "host/format/floats.h"

#ifdef __cplusplus
extern "C" {
#endif

/* X(enumerator, name, bits an element, dtype of the scale and bias, dtype of the stored tensor,
 * family). It is a macro so that kernels can be specialised for each entry. */
#define EMBQ_FOR_EACH_FORMAT(X)                                                                    \
  X(EMBQ_FORMAT_INT8, "int8", 8, EMBQ_DTYPE_F32, EMBQ_DTYPE_U8, EMBQ_FAMILY_AFFINE)                \
  X(EMBQ_FORMAT_INT8H, "int8h", 8, EMBQ_DTYPE_F16, EMBQ_DTYPE_U8, EMBQ_FAMILY_AFFINE)              \
  X(EMBQ_FORMAT_INT4, "int4", 4, EMBQ_DTYPE_F16, EMBQ_DTYPE_U8, EMBQ_FAMILY_AFFINE)                \
  X(EMBQ_FORMAT_INT2, "int2", 2, EMBQ_DTYPE_F16, EMBQ_DTYPE_U8, EMBQ_FAMILY_AFFINE)                \
  X(EMBQ_FORMAT_FP16, "fp16", 16, EMBQ_DTYPE_NONE, EMBQ_DTYPE_F16, EMBQ_FAMILY_FLOAT)              \
  X(EMBQ_FORMAT_BF16, "bf16", 16, EMBQ_DTYPE_NONE, EMBQ_DTYPE_BF16, EMBQ_FAMILY_FLOAT)             \
  X(EMBQ_FORMAT_FP32, "fp32", 32, EMBQ_DTYPE_NONE, EMBQ_DTYPE_F32, EMBQ_FAMILY_FLOAT)              \
  X(EMBQ_FORMAT_TQ4, "tq4", 4, EMBQ_DTYPE_NONE, EMBQ_DTYPE_U8, EMBQ_FAMILY_TRELLIS)                \
  X(EMBQ_FORMAT_TQ2, "tq2", 2, EMBQ_DTYPE_NONE, EMBQ_DTYPE_U8, EMBQ_FAMILY_TRELLIS)

#define EMBQ_COUNTED_FORMAT(format, ...) format##_IS_COUNTED,
enum { EMBQ_FOR_EACH_FORMAT(EMBQ_COUNTED_FORMAT) EMBQ_FORMAT_COUNT };

/* How a format stores an element. */
typedef struct embq_encoding {
  int32_t bits;
  embq_dtype param_dtype;  /* of the scale and bias after the codes, or NONE */
  embq_dtype stored_dtype; /* U8 unless the elements are floats */
  embq_format_family family;
} embq_encoding;

/* A portable row: `code_bytes` of codes or values, then any scale, then any bias. */
typedef struct embq_row_shape {
  embq_format format;
  embq_encoding encoding;
  int32_t dim;
  int32_t code_bytes;
  int32_t param_bytes; /* of the scale alone */
  int32_t row_bytes;
} embq_row_shape;

/* Ask the question that is meant: a family that is neither is not a float for having no bias. */
EMBQ_SCALAR bool embq_is_affine(embq_encoding encoding) {
  return encoding.family == EMBQ_FAMILY_AFFINE;
}

EMBQ_SCALAR bool embq_is_float(embq_encoding encoding) {
  return encoding.family == EMBQ_FAMILY_FLOAT;
}

EMBQ_SCALAR bool embq_is_trellis(embq_encoding encoding) {
  return encoding.family == EMBQ_FAMILY_TRELLIS;
}

/* Whether some of a row's columns make a row of their own, with the same values. */
EMBQ_SCALAR bool embq_splits_by_column(embq_encoding encoding) {
  return embq_is_affine(encoding) || embq_is_float(encoding);
}

/* Whether embq_method makes a difference, and whether an observer's ranges do. */
EMBQ_SCALAR bool embq_has_methods(embq_encoding encoding) {
  return embq_is_affine(encoding);
}

EMBQ_SCALAR bool embq_uses_ranges(embq_encoding encoding) {
  return embq_is_affine(encoding);
}

/* A float format ignores the ranges, and only rounds. */
EMBQ_SCALAR bool embq_takes_observer(embq_encoding encoding) {
  return embq_is_affine(encoding) || embq_is_float(encoding);
}

/* Whether an optimizer takes it, and whether only with a remainder for every row. */
#define EMBQ_CAN_BE_TRAINED(is_trellis, bits)                                                      \
  (!(is_trellis) && (bits) >= 4) /* for templates too                                              \
                                  */
EMBQ_SCALAR bool embq_can_be_trained(embq_encoding encoding) {
  return EMBQ_CAN_BE_TRAINED(embq_is_trellis(encoding), encoding.bits);
}

EMBQ_SCALAR bool embq_needs_remainder(embq_encoding encoding) {
  return embq_is_affine(encoding) && encoding.bits < 8;
}

/* Whether it holds every row that fp16 does, which spares trying it. */
EMBQ_SCALAR bool embq_holds_all_of_fp16(embq_encoding encoding) {
  return embq_is_affine(encoding) || embq_is_float(encoding);
}

/* Between the float formats and their dtypes. */
EMBQ_SCALAR embq_dtype embq_dtype_of_floats(embq_format format) {
  return format == EMBQ_FORMAT_FP32   ? EMBQ_DTYPE_F32
         : format == EMBQ_FORMAT_FP16 ? EMBQ_DTYPE_F16
                                      : EMBQ_DTYPE_BF16;
}

EMBQ_SCALAR embq_format embq_format_of_floats(embq_dtype dtype) {
  return dtype == EMBQ_DTYPE_F32   ? EMBQ_FORMAT_FP32
         : dtype == EMBQ_DTYPE_F16 ? EMBQ_FORMAT_FP16
                                   : EMBQ_FORMAT_BF16;
}

static inline embq_row_shape embq_float_row_shape(int32_t dim) {
  const embq_row_shape shape = {
      EMBQ_FORMAT_FP32, {32, EMBQ_DTYPE_NONE, EMBQ_DTYPE_F32, EMBQ_FAMILY_FLOAT}, dim, 4 * dim, 0,
      4 * dim};
  return shape;
}

/* The largest code. */
EMBQ_SCALAR uint32_t embq_top_code(embq_encoding encoding) {
  return UINT32_MAX >> (32 - encoding.bits);
}

/* `format` is valid. */
embq_encoding embq_encoding_of(embq_format format);

/* As safetensors spells it. */
const char *embq_dtype_name(embq_dtype dtype);

/* Fails, naming the cause, unless `format` and `dim` are valid. */
embq_status embq_make_row_shape(embq_format format, int64_t dim, embq_row_shape *shape);

#ifdef __cplusplus
}
#endif
#endif
