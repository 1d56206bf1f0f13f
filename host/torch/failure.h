/* The library's errors, and how they leave an operator. */
#ifndef EMBQ_TORCH_FAILURE_H
#define EMBQ_TORCH_FAILURE_H

#include "embq/status.h"

#include <stdbool.h>

/* Sets the thread's message. */
void torch_set_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The same for a tensor of the wrong dtype, for which Python has a class of its own. */
void torch_set_dtype_error(const char *what, const char *found, const char *wanted);

/* Passes the status of a call to libembq through, and takes over its message. */
embq_status torch_adopt_error(embq_status status);

/* Throws the thread's error at PyTorch. The caller holds nothing by then. */
_Noreturn void torch_throw_error(embq_status status);

#define FAIL(status, ...) (torch_set_error(__VA_ARGS__), (status))
#define FAIL_ARGUMENT(...) FAIL(EMBQ_ERROR_ARGUMENT, __VA_ARGS__)
#define FAIL_MEMORY() FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu")

#define TRY(call)                                                                                  \
  do {                                                                                             \
    const embq_status tried_ = (call);                                                             \
    if (tried_ != EMBQ_OK)                                                                         \
      return tried_;                                                                               \
  } while (0)

#define TRY_EMBQ(call) TRY(torch_adopt_error(call))

#endif
