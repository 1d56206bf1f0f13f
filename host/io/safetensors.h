/* safetensors files: an 8-byte length, a JSON header of that length, then the tensors' bytes. */
#ifndef EMBQ_IO_SAFETENSORS_H
#define EMBQ_IO_SAFETENSORS_H

#include "embq/view.h"
#include "host/base/name_index.h"
#include "host/io/json.h"

#include <string.h>

#define EMBQ_METADATA_KEY "__metadata__"

typedef struct embq_tensor {
  const char *name;
  const char *dtype_name; /* as the file spells it */
  embq_dtype dtype;       /* NONE for one that views lack, such as F64 or I8 */
  int64_t rank;
  int64_t rows;    /* the first extent, or 1 */
  int64_t columns; /* the product of the others */
  int64_t offset;  /* from the start of the file */
  int64_t bytes;
  const json_t *shape;
} embq_tensor;

/* An open file whose header has been checked. A zeroed one is closed. */
typedef struct embq_safetensors {
  embq_file file;
  embq_tensor *tensors; /* in the order of their bytes */
  int64_t count;
  json_t *header;
  embq_name_index names;
} embq_safetensors;

/* On failure it is left closed. */
embq_status embq_safetensors_open(embq_safetensors *source, const char *path);
void embq_safetensors_close(embq_safetensors *source);

/* The tensor called `name` followed by `suffix`, or NULL. */
embq_status embq_safetensors_find(const embq_safetensors *source, const char *name,
                                  const char *suffix, const embq_tensor **tensor);

/* A string from the header's metadata, or NULL. */
const char *embq_safetensors_metadata(const embq_safetensors *source, const char *key);

/* Reads `rows` rows of a tensor whose elements are whole bytes. */
embq_status embq_safetensors_read_rows(const embq_safetensors *source, const embq_tensor *tensor,
                                       int64_t first_row, int64_t rows, void *data);

static inline bool embq_tensor_is_f64(const embq_tensor *tensor) {
  return strcmp(tensor->dtype_name, "F64") == 0;
}

/* Whether it is a matrix of F64, F32, F16 or BF16, and so could be quantized. */
static inline bool embq_tensor_is_float_matrix(const embq_tensor *tensor) {
  return tensor->rank == 2 && (tensor->dtype == EMBQ_DTYPE_F32 || tensor->dtype == EMBQ_DTYPE_F16 ||
                               tensor->dtype == EMBQ_DTYPE_BF16 || embq_tensor_is_f64(tensor));
}

typedef struct embq_tensor_text {
  char text[96];
} embq_tensor_text;

/* Such as "F32 [2, 3]", cut short if it is long. */
embq_tensor_text embq_tensor_to_text(const embq_tensor *tensor);

/* Writes the header for matrices of which `name`, `dtype`, `rows` and `columns` are set, and sets
 * each one's `offset` and `bytes`. `metadata`, an object of strings or NULL, is borrowed. */
embq_status embq_safetensors_write_header(const embq_file *file, embq_tensor *tensors,
                                          int64_t count, json_t *metadata);

#endif
