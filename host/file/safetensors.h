/* safetensors files: an 8-byte length, a JSON header of that length, then the tensors' bytes. */
#ifndef EMBQ_FILE_SAFETENSORS_H
#define EMBQ_FILE_SAFETENSORS_H

#include "host/base/name_index.h"
#include "host/file/tensor.h"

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

/* For one of which only the file is set. The caller closes it, also after a failure. */
embq_status embq_safetensors_read_header(embq_safetensors *source);

/* Adds its header's keys to `keys`, quickly and without parsing. Any fault is left to the reader.
 */
void embq_safetensors_count_keys(const char *path, embq_json_keys *keys);

/* The tensor called `name` followed by `suffix`, or NULL. */
embq_status embq_safetensors_find(const embq_safetensors *source, const char *name,
                                  const char *suffix, const embq_tensor **tensor);

/* A string from the header's metadata that holds no NUL, or NULL. */
const char *embq_safetensors_metadata(const embq_safetensors *source, const char *key);

/* Reads `rows` rows of a tensor whose elements are whole bytes. */
embq_status embq_safetensors_read_rows(const embq_safetensors *source, const embq_tensor *tensor,
                                       int64_t first_row, int64_t rows, void *data);

/* Writes the header for matrices of which `name`, `dtype`, `rows` and `columns` are set, and sets
 * each one's `offset` and `bytes`. One whose `rank` is 1 is a vector. `metadata`, an object of
 * strings or NULL, is borrowed. With `aligns_rows`, for a file that may be mapped, a row whose size
 * divides a cache line never straddles two. */
embq_status embq_safetensors_write_header(const embq_file *file, embq_tensor *tensors,
                                          int64_t count, json_t *metadata, bool aligns_rows);

#endif
