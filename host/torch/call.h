/* One call of an operator: its arguments, and all that it holds until it ends. */
#ifndef EMBQ_TORCH_CALL_H
#define EMBQ_TORCH_CALL_H

#include "host/torch/prepared.h"
#include "host/torch/tensors.h"

enum { TORCH_MOST_ARGUMENTS = 12 };

typedef struct argument {
  int64_t number;       /* an integer, a bool or a dtype; or a list's length */
  torch_tensor *tensor; /* NULL for None */
  torch_list *list;
} argument;

typedef struct operator_call {
  argument arguments[TORCH_MOST_ARGUMENTS];
  made_tensors made;
  prepared_lookup *prepared;
  bool has_run;     /* the lookup was given the batch */
  void *scratch[2]; /* from malloc */
  torch_tensor *result;
} operator_call;

/* `kinds` has a letter for each argument: T for Tensor, O for Tensor?, L for Tensor[], I for int[],
 * J for int[]?, and N for a number. It leaves the result on the stack, or throws. */
void torch_invoke(torch_value *stack, const char *kinds, embq_status (*run)(operator_call *));

torch_value torch_item(const argument *list, int64_t index);

#endif
