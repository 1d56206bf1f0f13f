#include "host/torch/call.h"

#include "host/torch/failure.h"

#include <stdlib.h>

/* PyTorch's functions fail here only for a wrong handle or index. */
static argument unpack(char kind, torch_value value) {
  if ((kind == 'O' || kind == 'J') && value) {
    torch_value *box = torch_handle_of(value);
    value = *box;
    (void)torch.delete_box(box);
  }
  void *handle = torch_handle_of(value);
  argument unpacked = {.number = (int64_t)value};
  if (kind == 'T' || kind == 'O') {
    bool is_defined = true; /* a traced program has an undefined tensor for None */
    if (kind == 'O' && handle && torch.aoti_torch_is_defined(handle, &is_defined) == 0 &&
        !is_defined)
      (void)torch.aoti_torch_delete_tensor_object(handle);
    unpacked.tensor = is_defined ? handle : NULL;
  } else if (kind != 'N' && handle) {
    size_t length = 0;
    (void)torch.torch_list_size(unpacked.list = handle, &length);
    unpacked.number = (int64_t)length;
  }
  return unpacked;
}

torch_value torch_item(const argument *list, int64_t index) {
  torch_value item = 0;
  (void)torch.torch_list_get_item(list->list, (size_t)index, &item);
  return item;
}

static void release(char kind, const argument *given) {
  for (int64_t index = 0; kind == 'L' && index < given->number; index++)
    (void)torch.aoti_torch_delete_tensor_object(torch_handle_of(torch_item(given, index)));
  if (given->list)
    (void)torch.torch_delete_list(given->list);
  if (given->tensor)
    (void)torch.aoti_torch_delete_tensor_object(given->tensor);
}

void torch_invoke(torch_value *stack, const char *kinds, embq_status (*run)(operator_call *)) {
  operator_call call = {0};
  for (int index = 0; kinds[index]; index++)
    call.arguments[index] = unpack(kinds[index], stack[index]);
  const embq_status status = run(&call);
  if (call.prepared)
    torch_release_lookup(call.prepared);
  free(call.scratch[0]);
  free(call.scratch[1]);
  torch_release(&call.made, status == EMBQ_OK ? call.result : NULL);
  for (int index = 0; kinds[index]; index++)
    release(kinds[index], &call.arguments[index]);
  if (status != EMBQ_OK)
    torch_throw_error(status);
  stack[0] = (uintptr_t)call.result;
}
