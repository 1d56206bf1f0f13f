#include "host/file/safetensors.h"

#include "host/base/counters.h"
#include "host/base/error.h"
#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/file/file_kind.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH_BYTES = 8 };

static embq_status read_place(const json_t *entry, int64_t data_start, const embq_file *file,
                              embq_tensor *tensor) {
  const json_t *offsets;
  EMBQ_TRY(embq_json_get_array(entry, "data_offsets", &offsets));
  const int64_t begin = json_integer_value(embq_json_at(offsets, 0));
  const int64_t end = json_integer_value(embq_json_at(offsets, 1));
  if (embq_json_length(offsets) != 2 || !embq_json_is_size(embq_json_at(offsets, 0)) ||
      !embq_json_is_size(embq_json_at(offsets, 1)) || end < begin)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "\"data_offsets\" is not a start and an end");
  if (end > file->bytes - data_start)
    return embq_refuse_cut_file(file, "the tensor", (uint64_t)data_start + (uint64_t)end);
  tensor->offset = data_start + begin;
  tensor->bytes = end - begin;
  return EMBQ_OK;
}

/* A dtype that is not known here is no error, since such a tensor is never read. */
static embq_status read_dtype(const json_t *entry, embq_tensor *tensor) {
  const char *name;
  EMBQ_TRY(embq_json_get_text(entry, "dtype", &name));
  embq_tensor_set_dtype(tensor, name);
  int64_t bytes;
  if (tensor->element_bytes && (!embq_tensor_size(tensor, &bytes) || bytes != tensor->bytes))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "its %" PRId64 " bytes are not the size of %s", tensor->bytes,
                     embq_tensor_to_text(tensor).text);
  return EMBQ_OK;
}

static embq_status read_tensor(const json_t *entry, int64_t data_start, const embq_file *file,
                               embq_tensor *tensor) {
  const json_t *shape;
  EMBQ_TRY(embq_json_get_array(entry, "shape", &shape));
  EMBQ_TRY(embq_tensor_set_shape(tensor, shape));
  EMBQ_TRY(read_place(entry, data_start, file, tensor));
  return read_dtype(entry, tensor);
}

static int in_file_order(const void *left, const void *right) {
  const embq_tensor *a = left;
  const embq_tensor *b = right;
  if (a->offset != b->offset)
    return a->offset < b->offset ? -1 : 1;
  if (a->bytes != b->bytes)
    return a->bytes < b->bytes ? -1 : 1;
  return strcmp(a->name, b->name);
}

static embq_status read_tensors(embq_safetensors *source, int64_t data_start) {
  EMBQ_TRY_ALLOC(source->tensors,
                 embq_alloc_array((int64_t)json_object_size(source->header), sizeof(embq_tensor)));
  const char *name;
  json_t *entry;
  json_object_foreach(source->header, name, entry) {
    if (strcmp(name, EMBQ_METADATA_KEY) == 0)
      continue;
    embq_tensor *tensor = &source->tensors[source->count++];
    tensor->name = name;
    EMBQ_TRY(embq_check_interrupt());
    EMBQ_TRY_AS(read_tensor(entry, data_start, &source->file, tensor), "tensor '%s'", name);
  }
  qsort(source->tensors, (size_t)source->count, sizeof(embq_tensor), in_file_order);
  const embq_tensor *before = NULL; /* the latest that is not empty */
  for (int64_t index = 0; index < source->count; index++) {
    const embq_tensor *tensor = &source->tensors[index];
    if (before && tensor->bytes > 0 && tensor->offset < before->offset + before->bytes)
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "tensors '%s' and '%s' overlap", before->name,
                       tensor->name);
    before = tensor->bytes > 0 ? tensor : before;
    EMBQ_TRY(embq_name_index_add(&source->names, tensor->name, index, EMBQ_ERROR_FILE));
  }
  return EMBQ_OK;
}

embq_status embq_safetensors_read_header(embq_safetensors *source) {
  const embq_file *file = &source->file;
  embq_file_kind kind;
  EMBQ_TRY(embq_identify_file(file, &kind));
  if (kind != EMBQ_FILE_SAFETENSORS)
    return embq_refuse_file(kind, "a safetensors file");
  uint64_t length;
  EMBQ_TRY(embq_file_read(file, 0, &length, sizeof length));
  if (length > EMBQ_MAX_JSON_BYTES)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "its header claims %" PRIu64 " bytes; the limit is %d",
                     length, EMBQ_MAX_JSON_BYTES);
  if ((int64_t)length > file->bytes - LENGTH_BYTES)
    return embq_refuse_cut_file(file, "its header", LENGTH_BYTES + length);
  /* Metadata is free text, in which other readers allow a NUL. */
  EMBQ_TRY_AS(embq_json_read(file, LENGTH_BYTES, (int64_t)length, JSON_ALLOW_NUL, &source->header),
              "its header");
  return read_tensors(source, LENGTH_BYTES + (int64_t)length);
}

void embq_safetensors_count_keys(const char *path, embq_json_keys *keys) {
  embq_file file;
  int64_t length;
  if (embq_file_open(&file, path) == EMBQ_OK &&
      embq_file_read(&file, 0, &length, sizeof length) == EMBQ_OK && length > 0)
    (void)embq_json_count_keys(&file, LENGTH_BYTES, length, keys);
  embq_file_close(&file);
}

embq_status embq_safetensors_open(embq_safetensors *source, const char *path) {
  *source = (embq_safetensors){0};
  EMBQ_TRY(embq_file_open(&source->file, path));
  const embq_status status = embq_safetensors_read_header(source);
  if (status != EMBQ_OK) {
    embq_prefix_error("'%s'", path);
    embq_safetensors_close(source);
  }
  return status;
}

void embq_safetensors_close(embq_safetensors *source) {
  embq_file_close(&source->file);
  embq_name_index_free(&source->names);
  json_decref(source->header);
  free(source->tensors);
  *source = (embq_safetensors){0};
}

embq_status embq_safetensors_find(const embq_safetensors *source, const char *name,
                                  const char *suffix, const embq_tensor **tensor) {
  int64_t index;
  EMBQ_TRY(embq_name_index_find_joined(&source->names, name, suffix, &index));
  *tensor = index < 0 ? NULL : &source->tensors[index];
  return EMBQ_OK;
}

const char *embq_safetensors_metadata(const embq_safetensors *source, const char *key) {
  return embq_json_plain_text(
      json_object_get(json_object_get(source->header, EMBQ_METADATA_KEY), key));
}

embq_status embq_safetensors_read_rows(const embq_safetensors *source, const embq_tensor *tensor,
                                       int64_t first_row, int64_t rows, void *data) {
  const int64_t row_bytes = tensor->bytes / embq_max(tensor->rows, 1);
  embq_count(EMBQ_BYTES_READ, rows * row_bytes);
  return embq_file_read(&source->file, tensor->offset + first_row * row_bytes, data,
                        rows * row_bytes);
}
