/* The stand-ins for NCCL and cuBLAS have the real sonames, so that the product's loader finds them.
 * They pass each call on to the simulator, which is linked into the program. */
#ifndef CUDASIM_STAND_INS_H
#define CUDASIM_STAND_INS_H

#include "cuda/libraries/cublas_api.h"
#include "cuda/libraries/library.h"
#include "cuda/libraries/nccl_api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct cudasim_nccl {
  EMBQ_FOR_EACH_NCCL_FUNCTION(EMBQ_DECLARE_POINTER)
} cudasim_nccl;

typedef struct cudasim_cublas {
  EMBQ_FOR_EACH_CUBLAS_FUNCTION(EMBQ_DECLARE_POINTER)
} cudasim_cublas;

/* Each stand-in has this, and takes its own kind of table. */
EMBQ_API void cudasim_attach(const void *functions);

/* NOLINTBEGIN(bugprone-macro-parentheses): they are declarations */
#define CUDASIM_FORWARD(result, name, parameters, arguments)                                       \
  EMBQ_API result name parameters {                                                                \
    return simulator->name arguments;                                                              \
  }
#define CUDASIM_LIST_FUNCTION(result, name, ...) name,
/* NOLINTEND(bugprone-macro-parentheses) */

/* The simulator's side. */
extern const cudasim_nccl cudasim_nccl_functions;
extern const cudasim_cublas cudasim_cublas_functions;

#ifdef __cplusplus
}
#endif
#endif
