#include "host/device/views.h"

#include "host/base/counters.h"
#include "host/base/error.h"
#include "host/base/sizes.h"
#include "host/device/scope.h"

#include <inttypes.h>

/* Positions in rows are counted in bits, and must not overflow. */
#define MAX_VIEW_BYTES (INT64_MAX / 16)

static const char *set_name(embq_dtype_set dtypes) {
  switch (dtypes) {
  case EMBQ_ANY_FLOAT:
    return "F32, F16 or BF16";
  case EMBQ_ANY_INDEX:
    return "I32 or I64";
  case EMBQ_ONLY_F32:
    return "F32";
  case EMBQ_ONLY_U8:
    return "U8";
  case EMBQ_ANY_DTYPE:
    break;
  }
  return "F32, F16, BF16, U8, I32 or I64";
}

embq_status embq_check_view(const embq_view *view, const char *what, embq_dtype_set dtypes,
                            embq_view *checked) {
  if (!view)
    return EMBQ_FAIL_ARGUMENT("%s is NULL", what);
  const int64_t element_bytes = embq_dtype_bytes(view->dtype);
  if (element_bytes == 0 || !(dtypes >> view->dtype & 1))
    return EMBQ_FAIL_ARGUMENT("%s has dtype %s, and must be %s", what, embq_dtype_name(view->dtype),
                              set_name(dtypes));
  const embq_backend *backend;
  EMBQ_TRY_AS(embq_find_backend(view->device, &backend), "%s", what);

  int64_t row_bytes;
  if (view->rows < 0 || view->columns < 0 ||
      !embq_checked_mul(view->columns, element_bytes, &row_bytes))
    return EMBQ_FAIL_ARGUMENT("%s has the impossible shape [%" PRId64 ", %" PRId64 "]", what,
                              view->rows, view->columns);
  const int64_t stride = view->row_stride_bytes ? view->row_stride_bytes : row_bytes;
  if (stride < row_bytes)
    return EMBQ_FAIL_ARGUMENT("%s has a row stride of %" PRId64 " bytes, but rows of %" PRId64,
                              what, stride, row_bytes);
  int64_t span;
  if (!embq_checked_mul(embq_max(view->rows, 1), stride, &span) || span > MAX_VIEW_BYTES)
    return EMBQ_FAIL_ARGUMENT("%s is too large: %" PRId64 " rows, %" PRId64 " bytes apart", what,
                              view->rows, stride);
  const bool has_storage = view->rows > 0 && view->columns > 0 && !embq_is_meta(view->device);
  if (!view->data && has_storage)
    return EMBQ_FAIL_ARGUMENT("%s has elements but no data", what);
  if (((uintptr_t)view->data | (uintptr_t)stride) & (uintptr_t)(element_bytes - 1))
    return EMBQ_FAIL_ARGUMENT("%s must have its address and stride aligned to %" PRId64 " bytes",
                              what, element_bytes);
  if (has_storage)
    EMBQ_TRY(embq_check_address(view->data, what, view->device));
  *checked = *view;
  checked->row_stride_bytes = stride;
  return EMBQ_OK;
}

static bool has_no_gaps(const embq_view *view) {
  return view->rows <= 1 || view->row_stride_bytes == view->columns * embq_dtype_bytes(view->dtype);
}

embq_status embq_check_vector(const embq_view *view, const char *what, embq_dtype_set dtypes,
                              embq_view *checked) {
  EMBQ_TRY(embq_check_view(view, what, dtypes, checked));
  if (checked->columns != 1 || !has_no_gaps(checked))
    return EMBQ_FAIL_ARGUMENT("%s must be a contiguous vector, but has %" PRId64
                              " columns and a stride of %" PRId64 " bytes",
                              what, checked->columns, checked->row_stride_bytes);
  return EMBQ_OK;
}

embq_status embq_check_shape(const embq_view *view, const char *what, int64_t rows,
                             int64_t columns) {
  if (view->rows != rows || view->columns != columns)
    return EMBQ_FAIL_ARGUMENT("%s has shape [%" PRId64 ", %" PRId64 "], and must be [%" PRId64
                              ", %" PRId64 "]",
                              what, view->rows, view->columns, rows, columns);
  return EMBQ_OK;
}

embq_status embq_check_on(const embq_view *view, const char *what, embq_device device,
                          const char *owner) {
  if (!embq_same_device(view->device, device))
    return EMBQ_FAIL_ARGUMENT("%s is on %s, but %s is on %s", what,
                              embq_device_to_name(view->device).text, owner,
                              embq_device_to_name(device).text);
  return EMBQ_OK;
}

embq_status embq_check_address(const void *address, const char *what, embq_device device) {
  const embq_device actual = embq_cuda_backend.device->locate(address, device);
  if (!embq_same_device(actual, device))
    return EMBQ_FAIL_ARGUMENT("%s is said to be on %s, but lies on %s", what,
                              embq_device_to_name(device).text, embq_device_to_name(actual).text);
  return EMBQ_OK;
}

embq_status embq_check_workspace(const void *workspace, size_t bytes, int64_t needed, int alignment,
                                 embq_device device) {
  if (needed == 0)
    return EMBQ_OK;
  if (!workspace || bytes < (uint64_t)needed)
    return EMBQ_FAIL_ARGUMENT("the workspace has %zu bytes and needs %" PRId64,
                              workspace ? bytes : 0, needed);
  if ((uintptr_t)workspace % alignment != 0)
    return EMBQ_FAIL_ARGUMENT("the workspace must be aligned to %d bytes", alignment);
  return embq_check_address(workspace, "the workspace", device);
}

embq_status embq_skip_output(const embq_view *output) {
  embq_count(EMBQ_BYTES_SKIPPED, output->rows * output->columns * embq_dtype_bytes(output->dtype));
  return EMBQ_OK;
}

embq_status embq_refuse_meta_input(const char *what, embq_device output_device) {
  return EMBQ_FAIL_ARGUMENT("%s is on meta, which holds no values to give to %s", what,
                            embq_device_to_name(output_device).text);
}

static uintptr_t end_of(const embq_view *view) {
  return (uintptr_t)view->data +
         (uintptr_t)(view->rows * view->columns * embq_dtype_bytes(view->dtype));
}

embq_status embq_check_apart(const embq_view *output, const char *output_name,
                             const embq_view *input, const char *input_name) {
  if (embq_is_meta(output->device) || embq_is_meta(input->device))
    return EMBQ_OK;
  const uintptr_t start = (uintptr_t)embq_max((intptr_t)output->data, (intptr_t)input->data);
  if (start < end_of(output) && start < end_of(input) && has_no_gaps(output) && has_no_gaps(input))
    return EMBQ_FAIL_ARGUMENT("%s overlaps %s", output_name, input_name);
  return EMBQ_OK;
}
