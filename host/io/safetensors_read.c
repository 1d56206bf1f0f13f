#include "host/io/safetensors.h"

#include "host/base/counters.h"
#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH_BYTES = 8 };

static const struct {
  const char *name;
  int64_t bytes;
  embq_dtype dtype;
} known_dtypes[] = {
    {"F32", 4, EMBQ_DTYPE_F32},  {"F16", 2, EMBQ_DTYPE_F16},   {"BF16", 2, EMBQ_DTYPE_BF16},
    {"U8", 1, EMBQ_DTYPE_U8},    {"I32", 4, EMBQ_DTYPE_I32},   {"I64", 8, EMBQ_DTYPE_I64},
    {"F64", 8, EMBQ_DTYPE_NONE}, {"BOOL", 1, EMBQ_DTYPE_NONE}, {"I8", 1, EMBQ_DTYPE_NONE},
    {"I16", 2, EMBQ_DTYPE_NONE}, {"U16", 2, EMBQ_DTYPE_NONE},  {"U32", 4, EMBQ_DTYPE_NONE},
    {"U64", 8, EMBQ_DTYPE_NONE},
};

static bool is_size(const json_t *value) {
  return json_is_integer(value) && json_integer_value(value) >= 0;
}

static embq_status read_shape(const json_t *entry, embq_tensor *tensor) {
  EMBQ_TRY(embq_json_get_array(entry, "shape", &tensor->shape));
  tensor->rank = embq_json_length(tensor->shape);
  tensor->rows = 1;
  tensor->columns = 1;
  for (int64_t axis = 0; axis < tensor->rank; axis++) {
    const json_t *extent = embq_json_at(tensor->shape, axis);
    int64_t *product = axis == 0 ? &tensor->rows : &tensor->columns;
    if (!is_size(extent) || !embq_checked_mul(*product, json_integer_value(extent), product))
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "\"shape\" is not a list of possible sizes");
  }
  return EMBQ_OK;
}

static embq_status read_place(const json_t *entry, int64_t data_start, int64_t file_bytes,
                              embq_tensor *tensor) {
  const json_t *offsets;
  EMBQ_TRY(embq_json_get_array(entry, "data_offsets", &offsets));
  const int64_t begin = json_integer_value(embq_json_at(offsets, 0));
  const int64_t end = json_integer_value(embq_json_at(offsets, 1));
  if (embq_json_length(offsets) != 2 || !is_size(embq_json_at(offsets, 0)) ||
      !is_size(embq_json_at(offsets, 1)) || end < begin)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "\"data_offsets\" is not a start and an end");
  if (end > file_bytes - data_start)
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "the file is cut short: the tensor ends at byte %" PRIu64
                     ", and the file has %" PRId64,
                     (uint64_t)data_start + (uint64_t)end, file_bytes);
  tensor->offset = data_start + begin;
  tensor->bytes = end - begin;
  return EMBQ_OK;
}

/* A dtype that is not known here is no error, since such a tensor is never read. */
static embq_status read_dtype(const json_t *entry, embq_tensor *tensor) {
  EMBQ_TRY(embq_json_get_text(entry, "dtype", &tensor->dtype_name));
  for (int known = 0; known < EMBQ_COUNT_OF(known_dtypes); known++) {
    if (strcmp(tensor->dtype_name, known_dtypes[known].name) != 0)
      continue;
    tensor->dtype = known_dtypes[known].dtype;
    int64_t bytes;
    if (!embq_checked_mul(tensor->rows, tensor->columns, &bytes) ||
        !embq_checked_mul(bytes, known_dtypes[known].bytes, &bytes) || bytes != tensor->bytes)
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "its %" PRId64 " bytes are not the size of %s",
                       tensor->bytes, embq_tensor_to_text(tensor).text);
  }
  return EMBQ_OK;
}

static embq_status read_tensor(const json_t *entry, int64_t data_start, int64_t file_bytes,
                               embq_tensor *tensor) {
  EMBQ_TRY(read_shape(entry, tensor));
  EMBQ_TRY(read_place(entry, data_start, file_bytes, tensor));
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
    EMBQ_TRY_AS(read_tensor(entry, data_start, source->file.bytes, tensor), "tensor '%s'", name);
  }
  qsort(source->tensors, (size_t)source->count, sizeof(embq_tensor), in_file_order);
  for (int64_t index = 0; index < source->count; index++) {
    const embq_tensor *tensor = &source->tensors[index];
    if (index > 0 && tensor->offset < tensor[-1].offset + tensor[-1].bytes)
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "tensors '%s' and '%s' overlap", tensor[-1].name,
                       tensor->name);
    EMBQ_TRY(embq_name_index_add(&source->names, tensor->name, index, EMBQ_ERROR_FILE));
  }
  return EMBQ_OK;
}

/* What a file that begins with `start` is, if it is known to be something else. */
static const char *identify_other_kind(const char *start) {
  static const char *const kinds[][2] = {
      {"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"},
      {"PK\x03\x04", "a zip archive, as torch.save and numpy.savez write; save its tensors with "
                     "safetensors.torch.save_file"},
      {"\x93NUMPY", "a NumPy array; save it with safetensors.numpy.save_file"},
  };
  for (int kind = 0; kind < EMBQ_COUNT_OF(kinds); kind++)
    if (strncmp(start, kinds[kind][0], strlen(kinds[kind][0])) == 0)
      return kinds[kind][1];
  return NULL;
}

static embq_status read_header(embq_safetensors *source) {
  const embq_file *file = &source->file;
  if (file->bytes <= LENGTH_BYTES)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it has %" PRId64 " bytes, too few for a safetensors file",
                     file->bytes);
  char start[32] = {0};
  EMBQ_TRY(embq_file_read(file, 0, start, embq_min(file->bytes, sizeof start - 1)));
  uint64_t length;
  memcpy(&length, start, sizeof length);
  if (start[LENGTH_BYTES] != '{' || length > UINT32_MAX) {
    const char *kind = identify_other_kind(start);
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it is not a safetensors file%s%s", kind ? " but " : "",
                     kind ? kind : "");
  }
  if ((int64_t)length > file->bytes - LENGTH_BYTES)
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "the file is cut short: its header has %" PRIu64 " bytes, and it has %" PRId64,
                     length, file->bytes);
  EMBQ_TRY_AS(embq_json_read(file, LENGTH_BYTES, (int64_t)length, &source->header), "its header");
  return read_tensors(source, LENGTH_BYTES + (int64_t)length);
}

embq_status embq_safetensors_open(embq_safetensors *source, const char *path) {
  *source = (embq_safetensors){0};
  EMBQ_TRY(embq_file_open(&source->file, path));
  const embq_status status = read_header(source);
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
  char *whole;
  EMBQ_TRY_ALLOC(whole, embq_join_text(name, suffix));
  const int64_t index = embq_name_index_find(&source->names, whole);
  free(whole);
  *tensor = index < 0 ? NULL : &source->tensors[index];
  return EMBQ_OK;
}

const char *embq_safetensors_metadata(const embq_safetensors *source, const char *key) {
  return json_string_value(
      json_object_get(json_object_get(source->header, EMBQ_METADATA_KEY), key));
}

embq_status embq_safetensors_read_rows(const embq_safetensors *source, const embq_tensor *tensor,
                                       int64_t first_row, int64_t rows, void *data) {
  const int64_t row_bytes = tensor->bytes / embq_max(tensor->rows, 1);
  embq_count(EMBQ_BYTES_READ, rows * row_bytes);
  return embq_file_read(&source->file, tensor->offset + first_row * row_bytes, data,
                        rows * row_bytes);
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
