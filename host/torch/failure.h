/* How the library's errors leave an operator. */
#ifndef EMBQ_TORCH_FAILURE_H
#define EMBQ_TORCH_FAILURE_H

#include "host/plugin/failure.h"

#include <stdbool.h>

/* Sets the thread's message for a tensor of the wrong dtype, for which Python has a class of its
 * own. */
void torch_set_dtype_error(const char *what, const char *found, const char *wanted);

/* Throws the thread's error at PyTorch. The caller holds nothing by then. */
_Noreturn void torch_throw_error(embq_status status);

#endif
