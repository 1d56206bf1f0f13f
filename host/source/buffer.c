#include "host/source/buffer.h"

#include "host/base/error.h"
#include "host/base/sizes.h"

#include <inttypes.h>
#include <math.h>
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

/* Gives the first element that is too large, or -1. */
static int64_t narrow_in_place(uint8_t *values, int64_t count) {
  for (int64_t index = 0; index < count; index++) {
    double wide;
    memcpy(&wide, values + index * (int64_t)sizeof wide, sizeof wide);
    const float narrow = (float)wide;
    if (isinf(narrow) && !isinf(wide))
      return index;
    memcpy(values + index * (int64_t)sizeof narrow, &narrow, sizeof narrow);
  }
  return -1;
}

embq_status embq_buffer_read(embq_buffer *buffer, const embq_safetensors *source,
                             const embq_tensor *tensor, int64_t first_row, int64_t rows,
                             embq_view *view) {
  *view = embq_matrix(NULL, tensor->dtype, rows, tensor->columns, embq_cpu());
  EMBQ_TRY(embq_buffer_back(buffer, view));
  return embq_safetensors_read_rows(source, tensor, first_row, rows, view->data);
}

embq_status embq_buffer_read_source(embq_buffer *buffer, const embq_source *source,
                                    const embq_tensor *tensor, int64_t first_row, int64_t rows,
                                    embq_view *view) {
  const bool narrows = embq_tensor_is_f64(tensor);
  *view = embq_matrix(NULL, narrows ? EMBQ_DTYPE_I64 : tensor->dtype, rows, tensor->columns,
                      embq_cpu());
  EMBQ_TRY(embq_buffer_back(buffer, view));
  EMBQ_TRY(embq_source_read_rows(source, tensor, first_row, rows, view->data));
  if (narrows) {
    const int64_t too_large = narrow_in_place(view->data, rows * tensor->columns);
    if (too_large >= 0)
      return EMBQ_FAIL(EMBQ_ERROR_VALUE,
                       "row %" PRId64 " has a value too large for fp32, which no format holds",
                       first_row + too_large / tensor->columns);
    view->dtype = EMBQ_DTYPE_F32;
  }
  return EMBQ_OK;
}

void embq_buffer_free(embq_buffer *buffer) {
  embq_memory_free(buffer->memory, buffer->device);
  *buffer = (embq_buffer){0};
}
