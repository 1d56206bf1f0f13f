/* What a file says of one of its tensors. */
#ifndef EMBQ_FILE_TENSOR_H
#define EMBQ_FILE_TENSOR_H

#include "embq/view.h"
#include "host/file/json.h"

#include <string.h>

enum { EMBQ_MAX_RANK = 64 }; /* as in NumPy */

typedef enum embq_element_kind {
  EMBQ_ELEMENT_OTHER,
  EMBQ_ELEMENT_SIGNED,
  EMBQ_ELEMENT_UNSIGNED,
  EMBQ_ELEMENT_E8M0,  /* a power of two, which only scales are */
  EMBQ_ELEMENT_FLOAT, /* of 16 bits or more; all the rest are FP8 */
  EMBQ_ELEMENT_E4M3,
  EMBQ_ELEMENT_E5M2,
  EMBQ_ELEMENT_E4M3FNUZ,
  EMBQ_ELEMENT_E5M2FNUZ
} embq_element_kind;

typedef struct embq_tensor {
  const char *name;
  const char *dtype_name; /* as safetensors spells it */
  embq_dtype dtype;       /* NONE for one that views lack, such as F64 or I8 */
  embq_element_kind kind;
  int64_t element_bytes; /* 0 if the dtype is not known here; such a tensor is never read */
  int64_t rank;
  int64_t rows;    /* the first extent, or 1 */
  int64_t columns; /* the product of the others */
  int64_t offset;  /* from the start of the file */
  int64_t bytes;
  const json_t *shape;
} embq_tensor;

/* These two borrow their argument, and set the fields that follow from it. */
void embq_tensor_set_dtype(embq_tensor *tensor, const char *dtype_name);
embq_status embq_tensor_set_shape(embq_tensor *tensor, const json_t *shape);

/* What its dtype and shape come to. Returns false on overflow. */
bool embq_tensor_size(const embq_tensor *tensor, int64_t *bytes);

static inline bool embq_json_is_size(const json_t *value) {
  return json_is_integer(value) && json_integer_value(value) >= 0;
}

static inline bool embq_tensor_has_floats(const embq_tensor *tensor) {
  return tensor->kind >= EMBQ_ELEMENT_FLOAT;
}

static inline bool embq_tensor_is_fp8(const embq_tensor *tensor) {
  return tensor->kind > EMBQ_ELEMENT_FLOAT;
}

static inline bool embq_tensor_has_integers(const embq_tensor *tensor) {
  return tensor->kind == EMBQ_ELEMENT_SIGNED || tensor->kind == EMBQ_ELEMENT_UNSIGNED;
}

/* Whether it is a matrix of floats with a column, and so could be quantized. */
static inline bool embq_tensor_is_float_matrix(const embq_tensor *tensor) {
  return tensor->rank == 2 && tensor->columns > 0 && embq_tensor_has_floats(tensor);
}

typedef struct embq_tensor_text {
  char text[96];
} embq_tensor_text;

/* Such as "F32 [2, 3]", cut short if it is long. */
embq_tensor_text embq_tensor_to_text(const embq_tensor *tensor);

#endif
