#include "host/format/formats.h"

#include "host/base/error.h"
#include "host/base/sizes.h"
#include "host/format/trellis.h"

#include <inttypes.h>
#include <strings.h>

#define TABLE_ENTRY(format, name, ...) [format] = {name, {__VA_ARGS__}},
#define LISTED_NAME(format, name, ...) " " name

static const struct {
  const char *name;
  embq_encoding encoding;
} formats[EMBQ_FORMAT_COUNT] = {EMBQ_FOR_EACH_FORMAT(TABLE_ENTRY)};

const char *embq_format_name(embq_format format) {
  return (unsigned)format < EMBQ_FORMAT_COUNT ? formats[format].name : NULL;
}

embq_encoding embq_encoding_of(embq_format format) {
  return formats[format].encoding;
}

embq_dtype embq_format_dtype(embq_format format) {
  return embq_format_name(format) ? formats[format].encoding.stored_dtype : EMBQ_DTYPE_NONE;
}

embq_status embq_format_parse(const char *text, embq_format *format) {
  EMBQ_REQUIRE(text);
  EMBQ_REQUIRE(format);
  for (int index = 0; index < EMBQ_FORMAT_COUNT; index++) {
    if (strcasecmp(text, formats[index].name) == 0) {
      *format = (embq_format)index;
      return EMBQ_OK;
    }
  }
  return EMBQ_FAIL_ARGUMENT("unknown format '%s'; choose from%s", text,
                            EMBQ_FOR_EACH_FORMAT(LISTED_NAME));
}

embq_status embq_make_row_shape(embq_format format, int64_t dim, embq_row_shape *shape) {
  if (!embq_format_name(format))
    return EMBQ_FAIL_ARGUMENT("%d is not an embq_format", (int)format);
  if (dim < 1 || dim > EMBQ_MAX_DIM)
    return EMBQ_FAIL_ARGUMENT("dim %" PRId64 " is outside 1 to %d", dim, EMBQ_MAX_DIM);
  const embq_encoding encoding = formats[format].encoding;
  const int32_t unit_bytes = embq_is_trellis(encoding) ? EMBQ_WORD_BYTES : 1;
  const int32_t code_bytes =
      (int32_t)embq_round_up(embq_ceil_div(dim * encoding.bits, 8), unit_bytes);
  const int32_t param_bytes = embq_is_affine(encoding) ? embq_float_bytes(encoding.param_dtype) : 0;
  *shape = (embq_row_shape){.format = format,
                            .encoding = encoding,
                            .dim = (int32_t)dim,
                            .code_bytes = code_bytes,
                            .param_bytes = param_bytes,
                            .row_bytes = code_bytes + 2 * param_bytes};
  return EMBQ_OK;
}

int64_t embq_row_bytes(embq_format format, int64_t dim) {
  embq_row_shape shape;
  return embq_make_row_shape(format, dim, &shape) == EMBQ_OK ? shape.row_bytes : 0;
}

int64_t embq_dtype_bytes(embq_dtype dtype) {
  static const int64_t bytes[] = {[EMBQ_DTYPE_F32] = 4, [EMBQ_DTYPE_F16] = 2, [EMBQ_DTYPE_BF16] = 2,
                                  [EMBQ_DTYPE_U8] = 1,  [EMBQ_DTYPE_I32] = 4, [EMBQ_DTYPE_I64] = 8};
  return (unsigned)dtype <= EMBQ_DTYPE_I64 ? bytes[dtype] : 0;
}

const char *embq_dtype_name(embq_dtype dtype) {
  static const char *const names[] = {"NONE", "F32", "F16", "BF16", "U8", "I32", "I64"};
  return (unsigned)dtype <= EMBQ_DTYPE_I64 ? names[dtype] : "no known dtype";
}
