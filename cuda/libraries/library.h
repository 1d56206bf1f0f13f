/* NVIDIA's libraries are loaded at first use. So embq builds and starts without them, and shares
 * the copies that PyTorch brings. */
#ifndef EMBQ_CUDA_LIBRARIES_LIBRARY_H
#define EMBQ_CUDA_LIBRARIES_LIBRARY_H

#include "embq/status.h"

#include <stdbool.h>
#include <stddef.h>

typedef struct embq_symbol {
  const char *name;
  size_t offset; /* of its pointer in the table of functions */
} embq_symbol;

typedef struct embq_library {
  const char *title;
  const char *variable;       /* which may name the file; NULL to take the usual copy */
  const char *const *sonames; /* it ends with NULL */
  const embq_symbol *symbols; /* it ends with a zeroed one */
  void *functions;
  bool loaded;
  bool is_second_copy; /* the variable named it, and the program has another of its own */
} embq_library;

/* For the lists of nccl_api.h and cublas_api.h. The table's type is `struct functions`.
 * NOLINTBEGIN(bugprone-macro-parentheses): they are declarations */
#define EMBQ_DECLARE_POINTER(result, name, parameters, arguments) result(*name) parameters;
#define EMBQ_LIST_SYMBOL(result, name, ...) {#name, offsetof(struct functions, name)},
/* NOLINTEND(bugprone-macro-parentheses) */

/* Fills the table of functions, unless it has already done so. */
embq_status embq_load_library(embq_library *library);

#endif
