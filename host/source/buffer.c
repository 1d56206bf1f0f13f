#include "host/source/buffer.h"

#include "host/base/error.h"
#include "host/base/float_mode.h"
#include "host/base/sizes.h"
#include "host/file/elements.h"
#include "host/source/scales.h"

#include <inttypes.h>
#include <string.h>

embq_status embq_buffer_back(embq_buffer *buffer, embq_view *view) {
  int64_t bytes;
  if (!embq_checked_mul(view->rows, view->columns * embq_dtype_bytes(view->dtype), &bytes))
    return EMBQ_FAIL(EMBQ_ERROR_MEMORY, "%" PRId64 " rows are more than memory can hold",
                     view->rows);
  if (bytes > buffer->bytes) {
    embq_buffer_free(buffer);
    EMBQ_TRY(embq_memory_alloc(&buffer->memory, view->device, (size_t)bytes));
    buffer->bytes = bytes;
    buffer->device = view->device;
  }
  view->data = buffer->memory;
  view->row_stride_bytes = 0;
  return EMBQ_OK;
}

embq_status embq_buffer_place(embq_buffer *buffer, embq_device device, embq_view *view) {
  if (view->dtype == EMBQ_DTYPE_NONE || view->device.kind == device.kind)
    return EMBQ_OK;
  const embq_view original = *view;
  view->device = device;
  EMBQ_TRY(embq_buffer_back(buffer, view));
  return embq_copy(&original, view, NULL);
}

/* Gives a view of `dtype`, with room for the tensor's own elements too. */
static embq_status make_room(embq_buffer *buffer, const embq_tensor *tensor, embq_dtype dtype,
                             int64_t rows, embq_view *view) {
  const bool shrinks = tensor->element_bytes > embq_dtype_bytes(dtype);
  *view = embq_matrix(NULL, shrinks ? EMBQ_DTYPE_I64 : dtype, rows, tensor->columns, embq_cpu());
  EMBQ_TRY(embq_buffer_back(buffer, view));
  view->dtype = dtype;
  return EMBQ_OK;
}

embq_status embq_buffer_read(embq_buffer *buffer, const embq_safetensors *source,
                             const embq_tensor *tensor, int64_t first_row, int64_t rows,
                             embq_view *view) {
  const bool has_floats = embq_tensor_has_floats(tensor);
  const embq_dtype dtype = has_floats                        ? EMBQ_DTYPE_F32
                           : tensor->dtype == EMBQ_DTYPE_I32 ? EMBQ_DTYPE_I32
                                                             : EMBQ_DTYPE_I64;
  EMBQ_TRY(make_room(buffer, tensor, dtype, rows, view));
  EMBQ_TRY(embq_safetensors_read_rows(source, tensor, first_row, rows, view->data));
  if (tensor->dtype == dtype)
    return EMBQ_OK;
  const int64_t bad = (has_floats ? embq_elements_to_f32 : embq_elements_to_i64)(
      tensor, view->data, rows * tensor->columns);
  if (bad >= 0 && has_floats)
    return EMBQ_FAIL(EMBQ_ERROR_VALUE, "%s[%" PRId64 "] is too large for fp32", tensor->name,
                     first_row + bad);
  if (bad >= 0)
    return EMBQ_FAIL(EMBQ_ERROR_INDEX,
                     "%" PRIu64 " at %s[%" PRId64 "] is too large for any table or batch",
                     *(const uint64_t *)view->data, tensor->name, first_row + bad);
  return EMBQ_OK;
}

static embq_status make_floats(const embq_source *source, const embq_tensor *tensor,
                               int64_t first_row, const embq_view *view) {
  const int64_t bad = embq_elements_to_f32(tensor, view->data, view->rows * view->columns);
  if (bad >= 0)
    return EMBQ_FAIL(EMBQ_ERROR_VALUE,
                     "row %" PRId64 " has a value too large for fp32, which no format holds",
                     first_row + bad / tensor->columns);
  return embq_apply_scales(source, tensor, first_row, view);
}

embq_status embq_buffer_read_source(embq_buffer *buffer, const embq_source *source,
                                    const embq_tensor *tensor, int64_t first_row, int64_t rows,
                                    embq_view *view) {
  const bool converts = embq_tensor_has_floats(tensor) && tensor->dtype == EMBQ_DTYPE_NONE;
  EMBQ_TRY(make_room(buffer, tensor, converts ? EMBQ_DTYPE_F32 : tensor->dtype, rows, view));
  EMBQ_TRY(embq_source_read_rows(source, tensor, first_row, rows, view->data));
  if (!converts)
    return EMBQ_OK;
  const embq_float_mode mode = embq_float_mode_enter();
  const embq_status status = make_floats(source, tensor, first_row, view);
  embq_float_mode_leave(mode);
  return status;
}

void embq_buffer_free(embq_buffer *buffer) {
  embq_memory_free(buffer->memory, buffer->device);
  *buffer = (embq_buffer){0};
}
