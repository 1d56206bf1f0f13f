#include "host/file/safetensors.h"

#include "host/base/error.h"
#include "host/base/sizes.h"
#include "host/format/formats.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { WIDEST_ELEMENT = 8 };

static int64_t alignment_of(const embq_tensor *tensor, bool aligns_rows) {
  const int64_t bytes =
      (aligns_rows ? tensor->columns : 1) * embq_dtype_bytes(tensor->dtype) | EMBQ_CACHE_LINE_BYTES;
  return bytes & -bytes;
}

/* The most aligned go first, so that every tensor is aligned with no gaps, which the format bans.
 */
static embq_status place_tensors(embq_tensor *tensors, int64_t count, bool aligns_rows) {
  int64_t end = 0;
  for (int64_t alignment = EMBQ_CACHE_LINE_BYTES; alignment >= 1; alignment /= 2) {
    for (embq_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
      const int64_t width = embq_dtype_bytes(tensor->dtype);
      if (alignment_of(tensor, aligns_rows) != alignment)
        continue;
      if (strcmp(tensor->name, EMBQ_METADATA_KEY) == 0)
        return EMBQ_FAIL_ARGUMENT("safetensors reserves the name '%s'", tensor->name);
      tensor->offset = end;
      if (!embq_checked_mul(tensor->rows, tensor->columns * width, &tensor->bytes) ||
          !embq_checked_add(end, tensor->bytes, &end) || end > INT64_MAX / 2)
        return EMBQ_FAIL_ARGUMENT("'%s' is larger than a file can be", tensor->name);
    }
  }
  return EMBQ_OK;
}

static json_t *describe(const embq_tensor *tensors, int64_t count, json_t *metadata) {
  json_t *header = json_object();
  if (json_object_size(metadata) > 0)
    header = embq_json_put(header, EMBQ_METADATA_KEY, json_incref(metadata));
  for (const embq_tensor *tensor = tensors; tensor < tensors + count; tensor++)
    header = embq_json_put(
        header, tensor->name,
        json_pack("{s:s, s:o, s:[I,I]}", "dtype", embq_dtype_name(tensor->dtype), "shape",
                  json_pack(tensor->rank == 1 ? "[I]" : "[I,I]", (json_int_t)tensor->rows,
                            (json_int_t)tensor->columns),
                  "data_offsets", (json_int_t)tensor->offset,
                  (json_int_t)tensor->offset + tensor->bytes));
  return header;
}

static embq_status write_text(const embq_file *file, const char *text, int64_t alignment,
                              int64_t *data_start) {
  const int64_t text_bytes = (int64_t)strlen(text);
  const int64_t start = sizeof(int64_t);
  const int64_t length = embq_round_up(start + text_bytes, alignment) - start;
  if (embq_json_check_size(length) != EMBQ_OK || embq_json_check_text(text, text_bytes) != EMBQ_OK)
    return embq_in_operation(EMBQ_ERROR_ARGUMENT, "the header could not be read back", NULL);
  *data_start = start + length;
  EMBQ_TRY(embq_file_write(file, 0, &length, sizeof length));
  EMBQ_TRY(embq_file_write(file, start, text, text_bytes));
  char spaces[EMBQ_CACHE_LINE_BYTES];
  memset(spaces, ' ', sizeof spaces);
  return embq_file_write(file, start + text_bytes, spaces, length - text_bytes);
}

embq_status embq_safetensors_write_header(const embq_file *file, embq_tensor *tensors,
                                          int64_t count, json_t *metadata, bool aligns_rows) {
  EMBQ_TRY(place_tensors(tensors, count, aligns_rows));
  char *text;
  EMBQ_TRY(embq_json_to_text(describe(tensors, count, metadata), JSON_COMPACT, &text));
  int64_t data_start = 0;
  const embq_status status =
      write_text(file, text, aligns_rows ? EMBQ_CACHE_LINE_BYTES : WIDEST_ELEMENT, &data_start);
  free(text);
  for (int64_t index = 0; index < count; index++)
    tensors[index].offset += data_start;
  return status;
}
