#include "host/torch/tensors.h"

#include "host/torch/failure.h"

#include <inttypes.h>
#include <sys/mman.h>

static embq_dtype embq_dtype_of(int32_t dtype) {
  return dtype == torch.dtype_int64      ? EMBQ_DTYPE_I64
         : dtype == torch.dtype_uint8    ? EMBQ_DTYPE_U8
         : dtype == torch.dtype_float32  ? EMBQ_DTYPE_F32
         : dtype == torch.dtype_int32    ? EMBQ_DTYPE_I32
         : dtype == torch.dtype_float16  ? EMBQ_DTYPE_F16
         : dtype == torch.dtype_bfloat16 ? EMBQ_DTYPE_BF16
                                         : EMBQ_DTYPE_NONE;
}

static const char *name_of_unfit(int32_t dtype) {
  return dtype == torch.dtype_float32    ? "float32"
         : dtype == torch.dtype_float64  ? "float64"
         : dtype == torch.dtype_float16  ? "float16"
         : dtype == torch.dtype_bfloat16 ? "bfloat16"
         : dtype == torch.dtype_bool     ? "bool"
                                         : "of another kind";
}

static embq_status read_device(torch_tensor *handle, const char *what, embq_device *device) {
  int32_t type;
  int32_t index;
  TRY(torch_status(torch.aoti_torch_get_device_type(handle, &type), "describe a tensor"));
  *device = type == torch.device_type_meta ? embq_meta() : embq_cpu();
  if (type == torch.device_type_cpu || type == torch.device_type_meta)
    return EMBQ_OK;
  if (type != torch.device_type_cuda)
    return FAIL_ARGUMENT("%s is not on the CPU or a CUDA GPU", what);
  TRY(torch_status(torch.aoti_torch_get_device_index(handle, &index), "describe a tensor"));
  *device = embq_cuda(index);
  return EMBQ_OK;
}

embq_status torch_describe(torch_tensor *handle, const char *what, tensor_info *info) {
  *info = (tensor_info){handle, .view = {.rows = 1, .columns = 1}};
  int32_t layout;
  int64_t *sizes;
  const void *data = NULL;
  if (torch.aoti_torch_get_layout(handle, &layout) || layout != torch.layout_strided ||
      torch.aoti_torch_get_sizes(handle, &sizes))
    return FAIL_ARGUMENT("%s is a sparse or nested tensor, and must be a dense one", what);
  TRY(read_device(handle, what, &info->view.device));
  TRY(torch_status(torch.aoti_torch_get_dim(handle, &info->axes) ||
                       torch.aoti_torch_get_dtype(handle, &info->dtype) ||
                       torch.aoti_torch_is_contiguous(handle, &info->is_contiguous),
                   "describe a tensor"));
  TRY(torch_status(torch.torch_get_const_data_ptr(handle, &data), "describe a tensor"));
  if (info->axes >= TORCH_MOST_AXES)
    return FAIL_ARGUMENT("%s is %" PRId64 "-D, and may be %d-D", what, info->axes,
                         TORCH_MOST_AXES - 1);
  info->sizes = sizes;
  info->view.data = (void *)data;
  info->view.dtype = embq_dtype_of(info->dtype);
  if (info->view.dtype && (uintptr_t)data % (uintptr_t)embq_dtype_bytes(info->view.dtype))
    info->is_contiguous = false;
  for (int64_t axis = 0; axis < info->axes; axis++) /* it can wrap only on its way to 0 */
    info->view.rows = (int64_t)((uint64_t)info->view.rows * (uint64_t)sizes[axis]);
  return EMBQ_OK;
}

embq_status torch_require_axes(const tensor_info *info, const char *what, int64_t axes) {
  return info->axes == axes ? EMBQ_OK
                            : FAIL_ARGUMENT("%s is %" PRId64 "-D, and must be %" PRId64 "-D", what,
                                            info->axes, axes);
}

/* malloc gives a large output fresh pages, whose faults take longer than the lookup does. */
static void prefer_huge_pages(void *memory, size_t bytes) {
  const size_t page = 2 << 20;
  const size_t before = -(uintptr_t)memory % page;
  if (bytes >= 2 * page)
    (void)madvise((char *)memory + before, (bytes - before) / page * page, MADV_HUGEPAGE);
}

embq_status torch_make(made_tensors *made, const int64_t *sizes, int64_t axes, int32_t dtype,
                       embq_device device, tensor_info *info) {
  int64_t strides[TORCH_MOST_AXES];
  uint64_t stride = 1;
  for (int64_t axis = axes; axis-- > 0; stride *= sizes[axis] > 0 ? (uint64_t)sizes[axis] : 1)
    strides[axis] = (int64_t)stride;
  const bool is_gpu = device.kind == EMBQ_DEVICE_CUDA;
  torch_tensor **handle = &made->items[made->count];
  if (torch_status(
          torch.aoti_torch_empty_strided(axes, sizes, strides, dtype,
                                         is_gpu ? torch.device_type_cuda : torch.device_type_cpu,
                                         is_gpu ? device.index : -1, handle),
          "allocate a tensor") != EMBQ_OK)
    return EMBQ_ERROR_MEMORY;
  made->count++;
  TRY(torch_describe(*handle, "a new tensor", info));
  if (!is_gpu)
    prefer_huge_pages(info->view.data, (size_t)(stride * embq_dtype_bytes(info->view.dtype)));
  return EMBQ_OK;
}

embq_status torch_convert(made_tensors *made, int32_t dtype, tensor_info *info) {
  if (info->is_contiguous && info->dtype == dtype)
    return EMBQ_OK;
  const tensor_info source = *info;
  TRY(torch_make(made, source.sizes, source.axes, dtype, source.view.device, info));
  return torch_status(torch.aoti_torch_copy_(info->handle, source.handle, 0), "copy a tensor");
}

embq_status torch_read_bits(made_tensors *made, torch_tensor *handle, const char *what,
                            tensor_info *info) {
  TRY(torch_describe(handle, what, info));
  if (info->view.dtype == EMBQ_DTYPE_I64 || info->view.dtype == EMBQ_DTYPE_I32)
    return torch_convert(made, info->dtype, info);
  const int32_t given = info->dtype;
  if (given != torch.dtype_int8 && given != torch.dtype_int16 && given != torch.dtype_uint8 &&
      given != torch.dtype_uint16 && given != torch.dtype_uint32 && given != torch.dtype_uint64) {
    torch_set_dtype_error(what, name_of_unfit(given), "an integer type");
    return EMBQ_ERROR_ARGUMENT;
  }
  return torch_convert(made, torch.dtype_int64, info);
}

embq_status torch_read_indexes(made_tensors *made, torch_tensor *handle, const char *what,
                               tensor_info *info) {
  TRY(torch_read_bits(made, handle, what, info));
  int32_t given = info->dtype;
  if (info->handle != handle)
    TRY(torch_status(torch.aoti_torch_get_dtype(handle, &given), "describe a tensor"));
  /* One past int64 has wrapped. On a GPU it stays so, and is a bad id either way. */
  int64_t *wide = info->view.data;
  if (given == torch.dtype_uint64 && info->view.device.kind == EMBQ_DEVICE_CPU)
    for (int64_t index = 0; index < info->view.rows; index++)
      wide[index] = wide[index] < 0 ? INT64_MAX : wide[index];
  return EMBQ_OK;
}

void torch_release(const made_tensors *made, const torch_tensor *kept) {
  for (int index = 0; index < made->count; index++)
    if (made->items[index] != kept)
      (void)torch.aoti_torch_delete_tensor_object(made->items[index]);
}
