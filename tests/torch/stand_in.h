/* A stand-in for PyTorch's stable C functions, whose tensors lie in embq's memory. So the native
 * operators run on the simulator's GPUs, and under the sanitizers. */
#ifndef EMBQ_TESTS_TORCH_STAND_IN_H
#define EMBQ_TESTS_TORCH_STAND_IN_H

#include "host/torch/shim.h"
#include "tests/support/scenario.h"

/* Its memory is freed with the last handle. */
typedef struct fake_tensor {
  int64_t sizes[4];
  int64_t axes;
  embq_view view; /* as a vector */
  int handles;
} fake_tensor;

typedef struct fake_torch {
  void *stream;             /* the current one, on the target */
  int64_t live_objects;     /* tensors, handles, lists and boxes */
  int64_t allocations_left; /* of tensors, before one fails; negative for no limit */
} fake_torch;

extern fake_torch fake;

/* A copy of host memory on the target, with the sizes. The caller has one handle. */
fake_tensor *tensor_of(const void *data, embq_dtype dtype, numbers sizes);

/* Gives its values as floats, and gives up the caller's handle. */
float *take_values(fake_tensor *tensor);
void drop_tensor(fake_tensor *tensor);

/* An operator's arguments. It owns each. */
torch_value pass_tensor(fake_tensor *tensor);
torch_value pass_optional(torch_value value);
torch_value pass_numbers(numbers list);
torch_value pass_tensors(fake_tensor *const *tensors, int64_t count);

/* Gives the status of what it throws, whose message is embq_torch_last_error's. */
embq_status call_operator(const char *name, torch_value *stack, fake_tensor **result);

#endif
