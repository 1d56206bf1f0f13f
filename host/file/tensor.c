#include "host/file/tensor.h"

#include "host/base/error.h"
#include "host/base/escape.h"
#include "host/base/sizes.h"
#include "host/base/text.h"

#include <stdio.h>

static const struct {
  const char *name;
  int64_t bytes;
  embq_element_kind kind;
  embq_dtype dtype;
} known_dtypes[] = {
    {"F64", 8, EMBQ_ELEMENT_FLOAT, EMBQ_DTYPE_NONE},
    {"F32", 4, EMBQ_ELEMENT_FLOAT, EMBQ_DTYPE_F32},
    {"F16", 2, EMBQ_ELEMENT_FLOAT, EMBQ_DTYPE_F16},
    {"BF16", 2, EMBQ_ELEMENT_FLOAT, EMBQ_DTYPE_BF16},
    {"F8_E4M3", 1, EMBQ_ELEMENT_E4M3, EMBQ_DTYPE_NONE},
    {"F8_E5M2", 1, EMBQ_ELEMENT_E5M2, EMBQ_DTYPE_NONE},
    {"F8_E4M3FNUZ", 1, EMBQ_ELEMENT_E4M3FNUZ, EMBQ_DTYPE_NONE},
    {"F8_E5M2FNUZ", 1, EMBQ_ELEMENT_E5M2FNUZ, EMBQ_DTYPE_NONE},
    {"F8_E8M0", 1, EMBQ_ELEMENT_E8M0, EMBQ_DTYPE_NONE},
    {"I64", 8, EMBQ_ELEMENT_SIGNED, EMBQ_DTYPE_I64},
    {"I32", 4, EMBQ_ELEMENT_SIGNED, EMBQ_DTYPE_I32},
    {"I16", 2, EMBQ_ELEMENT_SIGNED, EMBQ_DTYPE_NONE},
    {"I8", 1, EMBQ_ELEMENT_SIGNED, EMBQ_DTYPE_NONE},
    {"U64", 8, EMBQ_ELEMENT_UNSIGNED, EMBQ_DTYPE_NONE},
    {"U32", 4, EMBQ_ELEMENT_UNSIGNED, EMBQ_DTYPE_NONE},
    {"U16", 2, EMBQ_ELEMENT_UNSIGNED, EMBQ_DTYPE_NONE},
    {"U8", 1, EMBQ_ELEMENT_UNSIGNED, EMBQ_DTYPE_U8},
    {"BOOL", 1, EMBQ_ELEMENT_OTHER, EMBQ_DTYPE_NONE},
};

void embq_tensor_set_dtype(embq_tensor *tensor, const char *dtype_name) {
  tensor->dtype_name = dtype_name;
  for (int known = 0; known < EMBQ_COUNT_OF(known_dtypes); known++) {
    if (strcmp(dtype_name, known_dtypes[known].name) == 0) {
      tensor->dtype = known_dtypes[known].dtype;
      tensor->kind = known_dtypes[known].kind;
      tensor->element_bytes = known_dtypes[known].bytes;
    }
  }
}

embq_status embq_tensor_set_shape(embq_tensor *tensor, const json_t *shape) {
  tensor->shape = shape;
  tensor->rank = embq_json_length(shape);
  if (tensor->rank > EMBQ_MAX_RANK)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "its shape is past the limit of %d axes", EMBQ_MAX_RANK);
  tensor->rows = 1;
  tensor->columns = 1;
  for (int64_t axis = 0; axis < tensor->rank; axis++) {
    const json_t *extent = embq_json_at(shape, axis);
    int64_t *product = axis == 0 ? &tensor->rows : &tensor->columns;
    if (!embq_json_is_size(extent) ||
        !embq_checked_mul(*product, json_integer_value(extent), product))
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "its shape is not a list of possible sizes");
  }
  return EMBQ_OK;
}

bool embq_tensor_size(const embq_tensor *tensor, int64_t *bytes) {
  return embq_checked_mul(tensor->rows, tensor->columns, bytes) &&
         embq_checked_mul(*bytes, tensor->element_bytes, bytes);
}

embq_tensor_text embq_tensor_to_text(const embq_tensor *tensor) {
  enum { DTYPE_CHARACTERS = 16, ROOM_FOR_AN_EXTENT = 28 };
  embq_tensor_text shown;
  embq_escape_text(shown.text, DTYPE_CHARACTERS, tensor->dtype_name);
  size_t used = strlen(shown.text);
  used += (size_t)snprintf(shown.text + used, sizeof shown.text - used, " [");
  int64_t axis = 0;
  for (; axis < tensor->rank && used + ROOM_FOR_AN_EXTENT < sizeof shown.text; axis++)
    used +=
        (size_t)snprintf(shown.text + used, sizeof shown.text - used, "%s%lld", axis ? ", " : "",
                         json_integer_value(embq_json_at(tensor->shape, axis)));
  (void)snprintf(shown.text + used, sizeof shown.text - used, axis < tensor->rank ? ", ...]" : "]");
  return shown;
}
