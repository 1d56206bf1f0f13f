#include "tests/torch/stand_in.h"

#include "host/torch/cxx.h"

#include <setjmp.h>
#include <stdlib.h>

/* Unlike PyTorch's numbers, so that a hard-coded one shows. A dtype is embq's plus DTYPES. */
enum { CPU = 21, CUDA, META, STRIDED, DTYPES = 40, MOST_OPERATORS = 16 };

struct torch_tensor {
  fake_tensor *tensor;
};

struct torch_list {
  size_t count;
  torch_value items[];
};

fake_torch fake = {.allocations_left = -1};

static struct {
  const char *name;
  torch_kernel *kernel;
} operators[MOST_OPERATORS];
static jmp_buf catcher;
static embq_status thrown;

static void *new_object(size_t bytes) {
  void *object = calloc(1, bytes);
  if (!object)
    abort();
  fake.live_objects++;
  return object;
}

static int32_t delete_object(void *object) {
  fake.live_objects--;
  free(object);
  return 0;
}

static fake_tensor *empty_tensor(embq_dtype dtype, numbers sizes, embq_device device) {
  fake_tensor *tensor = new_object(sizeof *tensor);
  *tensor = (fake_tensor){.axes = sizes.count, .view = embq_vector(NULL, dtype, 1, device)};
  for (int64_t axis = 0; axis < sizes.count; axis++)
    tensor->view.rows *= tensor->sizes[axis] = sizes.at[axis];
  OK(embq_memory_alloc(&tensor->view.data, device,
                       (size_t)(tensor->view.rows * embq_dtype_bytes(dtype))));
  return tensor;
}

fake_tensor *tensor_of(const void *data, embq_dtype dtype, numbers sizes) {
  fake_tensor *tensor = empty_tensor(dtype, sizes, target);
  const embq_view source = embq_vector(data, dtype, tensor->view.rows, embq_cpu());
  if (data)
    OK(embq_copy(&source, &tensor->view, fake.stream));
  tensor->handles = 1;
  return tensor;
}

void drop_tensor(fake_tensor *tensor) {
  if (--tensor->handles > 0)
    return;
  embq_memory_free(tensor->view.data, tensor->view.device);
  (void)delete_object(tensor);
}

float *take_values(fake_tensor *tensor) {
  embq_view copy = tensor->view;
  copy.data = temporary(copy.rows * embq_dtype_bytes(copy.dtype));
  copy.device = embq_cpu();
  OK(embq_copy(&tensor->view, &copy, fake.stream));
  drop_tensor(tensor);
  return oracle_widen(copy.data, copy.rows, copy.dtype);
}

torch_value pass_tensor(fake_tensor *tensor) {
  torch_tensor *handle = new_object(sizeof *handle);
  handle->tensor = tensor;
  tensor->handles++;
  return (uintptr_t)handle;
}

torch_value pass_optional(torch_value value) {
  torch_value *box = new_object(sizeof *box);
  *box = value;
  return (uintptr_t)box;
}

torch_value pass_numbers(numbers list) {
  torch_list *made = new_object(sizeof *made + (size_t)list.count * sizeof(torch_value));
  for (; made->count < (size_t)list.count; made->count++)
    made->items[made->count] = (torch_value)list.at[made->count];
  return (uintptr_t)made;
}

torch_value pass_tensors(fake_tensor *const *tensors, int64_t count) {
  int64_t *handles = temporary(count * 8);
  for (int64_t index = 0; index < count; index++)
    handles[index] = (int64_t)pass_tensor(tensors[index]);
  return pass_numbers((numbers){handles, count});
}

embq_status call_operator(const char *name, torch_value *stack, fake_tensor **result) {
  volatile int found = 0; /* it lives across setjmp */
  while (strcmp(operators[found].name, name) != 0)
    found++;
  *result = NULL;
  if (setjmp(catcher))
    return thrown;
  operators[found].kernel(stack, 0, 1);
  torch_tensor *handle = torch_handle_of(stack[0]);
  *result = handle->tensor;
  (void)delete_object(handle);
  return EMBQ_OK;
}

void torch_throw(embq_status status, const char *message) {
  (void)message;
  thrown = status;
  longjmp(catcher, 1);
}

void torch_throw_to_python(void (*set_error)(void *, const char *), void *kind,
                           const char *message) {
  (void)set_error, (void)kind, (void)message;
  abort();
}

int32_t torch_delete_box(uint64_t *box) {
  return delete_object(box);
}

/* The operators find these by name. NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC visibility push(default)
#pragma GCC diagnostic ignored "-Wunused-parameter"

#define CONSTANT(name, value)                                                                      \
  int32_t aoti_torch_##name(void) {                                                                \
    return value;                                                                                  \
  }

CONSTANT(device_type_cpu, CPU)
CONSTANT(device_type_cuda, CUDA)
CONSTANT(device_type_meta, META)
CONSTANT(layout_strided, STRIDED)
CONSTANT(dtype_float32, DTYPES + EMBQ_DTYPE_F32)
CONSTANT(dtype_float16, DTYPES + EMBQ_DTYPE_F16)
CONSTANT(dtype_bfloat16, DTYPES + EMBQ_DTYPE_BF16)
CONSTANT(dtype_uint8, DTYPES + EMBQ_DTYPE_U8)
CONSTANT(dtype_int32, DTYPES + EMBQ_DTYPE_I32)
CONSTANT(dtype_int64, DTYPES + EMBQ_DTYPE_I64)
CONSTANT(dtype_float64, DTYPES - 1)
CONSTANT(dtype_int8, DTYPES - 2)
CONSTANT(dtype_int16, DTYPES - 3)
CONSTANT(dtype_uint16, DTYPES + 1)
CONSTANT(dtype_uint32, DTYPES + 2)
CONSTANT(dtype_uint64, DTYPES + 3)
CONSTANT(dtype_bool, DTYPES - 4)

#define GETTER(name, type, value)                                                                  \
  int32_t name(torch_tensor *handle, type *result) { /* NOLINT(bugprone-macro-parentheses) */      \
    *result = value;                                                                               \
    return 0;                                                                                      \
  }

GETTER(torch_get_const_data_ptr, const void *, handle->tensor->view.data)
GETTER(aoti_torch_is_defined, bool, true)
GETTER(aoti_torch_get_dim, int64_t, handle->tensor->axes)
GETTER(aoti_torch_get_sizes, int64_t *, handle->tensor->sizes)
GETTER(aoti_torch_get_dtype, int32_t, DTYPES + (int32_t)handle->tensor->view.dtype)
GETTER(aoti_torch_get_layout, int32_t, STRIDED)
GETTER(aoti_torch_get_device_type, int32_t,
       handle->tensor->view.device.kind == EMBQ_DEVICE_CUDA ? CUDA : CPU)
GETTER(aoti_torch_get_device_index, int32_t, handle->tensor->view.device.index)
GETTER(aoti_torch_is_contiguous, bool, true)

int32_t aoti_torch_library_init_fragment(const char *space, const char *file, uint32_t line,
                                         torch_library **library) {
  return 0;
}

int32_t aoti_torch_library_init_impl(const char *space, const char *key, const char *file,
                                     uint32_t line, torch_library **library) {
  return 0;
}

int32_t aoti_torch_library_def(torch_library *library, const char *schema) {
  return 0;
}

int32_t torch_library_impl(torch_library *library, const char *name, torch_kernel *kernel,
                           uint64_t abi) {
  static int count;
  operators[count].name = name;
  operators[count++].kernel = kernel;
  return 0;
}

int32_t torch_list_size(torch_list *list, size_t *count) {
  *count = list->count;
  return 0;
}

int32_t torch_list_get_item(torch_list *list, size_t index, torch_value *item) {
  cr_assert(index < list->count);
  *item = list->items[index];
  return 0;
}

int32_t torch_delete_list(torch_list *list) {
  return delete_object(list);
}

int32_t aoti_torch_empty_strided(int64_t axes, const int64_t *sizes, const int64_t *strides,
                                 int32_t dtype, int32_t device_type, int32_t device_index,
                                 torch_tensor **made) {
  if (fake.allocations_left-- == 0)
    return 1;
  *made = torch_handle_of(
      pass_tensor(empty_tensor((embq_dtype)(dtype - DTYPES), (numbers){sizes, axes},
                               device_type == CUDA ? embq_cuda(device_index) : embq_cpu())));
  return 0;
}

int32_t aoti_torch_copy_(torch_tensor *copy, torch_tensor *source, int32_t is_asynchronous) {
  return embq_copy(&source->tensor->view, &copy->tensor->view, fake.stream);
}

int32_t aoti_torch_delete_tensor_object(torch_tensor *handle) {
  drop_tensor(handle->tensor);
  return delete_object(handle);
}

int32_t aoti_torch_get_current_cuda_stream(int32_t device_index, void **stream) {
  *stream = fake.stream;
  return device_index != target.index;
}
/* NOLINTEND(misc-unused-parameters) */
