/* The stable C functions of PyTorch 2.10 that the operators use. They are declared here and found
 * at run time, so building needs no PyTorch, and one binary serves every later one. */
#ifndef EMBQ_TORCH_SHIM_H
#define EMBQ_TORCH_SHIM_H

#include "embq/device.h"

#include <stdbool.h>

#define TORCH_ABI_2_10 (UINT64_C(2) << 56 | UINT64_C(10) << 48)

typedef struct torch_tensor torch_tensor;
typedef struct torch_list torch_list;
typedef struct torch_library torch_library;

/* An argument or a result: a number, or a handle that its receiver owns. */
typedef uint64_t torch_value;
typedef void torch_kernel(torch_value *stack, uint64_t arguments, uint64_t results);

/* Each gives 0 for success. */
#define TORCH_FUNCTIONS(X)                                                                         \
  X(aoti_torch_library_init_fragment, (const char *, const char *, uint32_t, torch_library **))    \
  X(aoti_torch_library_init_impl,                                                                  \
    (const char *, const char *, const char *, uint32_t, torch_library **))                        \
  X(aoti_torch_library_def, (torch_library *, const char *))                                       \
  X(torch_library_impl, (torch_library *, const char *, torch_kernel *, uint64_t))                 \
  X(torch_list_size, (torch_list *, size_t *))                                                     \
  X(torch_list_get_item, (torch_list *, size_t, torch_value *))                                    \
  X(torch_delete_list, (torch_list *))                                                             \
  X(torch_get_const_data_ptr, (torch_tensor *, const void **))                                     \
  X(aoti_torch_is_defined, (torch_tensor *, bool *))                                               \
  X(aoti_torch_get_dim, (torch_tensor *, int64_t *))                                               \
  X(aoti_torch_get_sizes, (torch_tensor *, int64_t **))                                            \
  X(aoti_torch_get_dtype, (torch_tensor *, int32_t *))                                             \
  X(aoti_torch_get_layout, (torch_tensor *, int32_t *))                                            \
  X(aoti_torch_get_device_type, (torch_tensor *, int32_t *))                                       \
  X(aoti_torch_get_device_index, (torch_tensor *, int32_t *))                                      \
  X(aoti_torch_is_contiguous, (torch_tensor *, bool *))                                            \
  X(aoti_torch_empty_strided,                                                                      \
    (int64_t, const int64_t *, const int64_t *, int32_t, int32_t, int32_t, torch_tensor **))       \
  X(aoti_torch_copy_, (torch_tensor *, torch_tensor *, int32_t))                                   \
  X(aoti_torch_delete_tensor_object, (torch_tensor *))

/* PyTorch's numbers for these are no part of its ABI, so a function gives each. */
#define TORCH_CONSTANTS(X)                                                                         \
  X(device_type_cpu)                                                                               \
  X(device_type_cuda)                                                                              \
  X(device_type_meta)                                                                              \
  X(layout_strided)                                                                                \
  X(dtype_float32)                                                                                 \
  X(dtype_float16)                                                                                 \
  X(dtype_bfloat16)                                                                                \
  X(dtype_uint8)                                                                                   \
  X(dtype_int32)                                                                                   \
  X(dtype_int64)                                                                                   \
  X(dtype_float64)                                                                                 \
  X(dtype_int8) X(dtype_int16) X(dtype_uint16) X(dtype_uint32) X(dtype_uint64) X(dtype_bool)

/* NOLINTBEGIN(bugprone-macro-parentheses): they are declarations */
#define TORCH_DECLARE_FUNCTION(name, parameters) int32_t(*name) parameters;
#define TORCH_DECLARE_CONSTANT(name) int32_t name;
/* NOLINTEND(bugprone-macro-parentheses) */

typedef struct torch_shim {
  TORCH_FUNCTIONS(TORCH_DECLARE_FUNCTION)
  TORCH_CONSTANTS(TORCH_DECLARE_CONSTANT)
  int32_t (*delete_box)(torch_value *);
  const char *(*last_exception)(void); /* NULL before 2.13, which prints it instead */
} torch_shim;

extern torch_shim torch;

embq_status torch_load_shim(void);

/* Turns one of those functions' results into a status. `what` completes "PyTorch cannot". */
embq_status torch_status(int32_t result, const char *what);

/* PyTorch's current stream, or NULL for the CPU. */
embq_status torch_current_stream(embq_device device, void **stream);

static inline void *torch_handle_of(torch_value value) {
  return (void *)(uintptr_t)value; // NOLINT(performance-no-int-to-ptr): that is how it comes
}

#endif
