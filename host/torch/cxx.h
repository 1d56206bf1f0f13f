/* The little that takes C++. */
#ifndef EMBQ_TORCH_CXX_H
#define EMBQ_TORCH_CXX_H

#include "embq/status.h"

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Throws the standard exception that fits the status. */
__attribute__((noreturn)) void torch_throw(embq_status status, const char *message);

/* Throws a std::runtime_error that reaches Python as an instance of the class `kind`. */
__attribute__((noreturn)) void torch_throw_to_python(void (*set_error)(void *, const char *),
                                                     void *kind, const char *message);

/* Before 2.13, PyTorch leaves an optional argument's box to the operator's own `delete`. */
int32_t torch_delete_box(uint64_t *box);

#ifdef __cplusplus
}
#endif
#endif
