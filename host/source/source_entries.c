/* Listing a source's tensors, and reading their values, for a caller that converts them itself. */
#include "host/base/error.h"
#include "host/base/sized_struct.h"
#include "host/device/views.h"
#include "host/source/buffer.h"
#include "host/source/source_mapping.h"

#include <inttypes.h>

int64_t embq_source_count(const embq_source *source) {
  return source ? source->count : 0;
}

static bool has_floats(const embq_source *source, const embq_tensor *tensor) {
  const embq_given_tensor given = embq_given_as(source, tensor);
  return embq_tensor_has_floats(tensor) && (tensor->rank == 1 || tensor->rank == 2) &&
         embq_source_can_read(source, tensor) && !given.is_meta && !given.is_quantized;
}

static embq_status check_index(const embq_source *source, int64_t index) {
  EMBQ_REQUIRE(source);
  if (index < 0 || index >= source->count)
    return EMBQ_FAIL_ARGUMENT("there is no tensor %" PRId64 ": '%s' has %" PRId64, index,
                              source->path, source->count);
  return EMBQ_OK;
}

embq_status embq_source_get_entry(const embq_source *source, int64_t index,
                                  embq_source_entry *entry) {
  EMBQ_TRY(check_index(source, index));
  const embq_tensor *tensor = &source->tensors[index];
  const embq_tensor_aliases *names = embq_aliases_of(source, tensor);
  embq_source_mapping mapping = {0};
  if (tensor->rank == 2)
    EMBQ_TRY(embq_source_find_mapping(source, tensor->name, tensor->rows, &mapping));
  const embq_source_entry ours = {0,
                                  tensor->name,
                                  names->aliases,
                                  names->alias_count,
                                  tensor->rank,
                                  tensor->rows,
                                  tensor->columns,
                                  has_floats(source, tensor),
                                  mapping.rules.kind != EMBQ_MAPPING_NONE};
  return embq_struct_write(entry, &ours, sizeof ours, "entry");
}

static embq_status read_floats(embq_buffer *buffer, const embq_source *source,
                               const embq_tensor *tensor, int64_t first_row,
                               const embq_view *values) {
  embq_view target;
  embq_view stored;
  if (!has_floats(source, tensor))
    return EMBQ_FAIL_ARGUMENT("it is no vector or matrix of floats that has values");
  EMBQ_TRY(embq_check_view(values, "values", EMBQ_ONLY_F32, &target));
  EMBQ_TRY(embq_check_on(&target, "values", embq_cpu(), "a source"));
  EMBQ_TRY(embq_check_shape(&target, "values", target.rows, tensor->columns));
  if (first_row < 0 || first_row > tensor->rows - target.rows)
    return EMBQ_FAIL_ARGUMENT("it has %" PRId64 " rows, and not %" PRId64 " from row %" PRId64,
                              tensor->rows, target.rows, first_row);
  if (target.rows == 0)
    return EMBQ_OK;
  EMBQ_TRY(embq_buffer_read_source(buffer, source, tensor, first_row, target.rows, &stored));
  stored.columns *= embq_dtype_bytes(stored.dtype);
  const embq_format format = embq_format_of_floats(stored.dtype);
  stored.dtype = EMBQ_DTYPE_U8;
  return embq_dequantize(&stored, format, &target, NULL);
}

embq_status embq_source_read(const embq_source *source, int64_t index, int64_t first_row,
                             const embq_view *values) {
  EMBQ_TRY(check_index(source, index));
  const embq_tensor *tensor = &source->tensors[index];
  embq_buffer buffer = {0};
  const embq_status status = read_floats(&buffer, source, tensor, first_row, values);
  embq_buffer_free(&buffer);
  return embq_in_operation(status, "read", tensor->name);
}
