/* embq declares what it uses of NCCL and cuBLAS itself. Where their headers are installed,
 * compiling this holds those declarations to them. */
#include "cuda/libraries/cublas_api.h"
#include "cuda/libraries/nccl_api.h"

/* Each real function must take our arguments. Ours are void where its are opaque.
 * NOLINTBEGIN(bugprone-macro-parentheses): they are declarations */
#pragma GCC diagnostic ignored "-Wincompatible-pointer-types"
#define CALL_REAL(result, name, parameters, arguments)                                             \
  __attribute__((unused)) static inline result call_##name parameters {                            \
    return name arguments;                                                                         \
  }
/* NOLINTEND(bugprone-macro-parentheses) */
#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours)

#if __has_include(<nccl.h>)
#include <nccl.h>

SAME(EMBQ_NCCL_SUCCESS, ncclSuccess);
SAME(EMBQ_NCCL_INVALID_USAGE, ncclInvalidUsage);
SAME(EMBQ_NCCL_IN_PROGRESS, ncclInProgress);
SAME(EMBQ_NCCL_BYTE, ncclUint8);
SAME(EMBQ_NCCL_CONFIG_VERSION, NCCL_VERSION(2, 14, 0));
SAME(sizeof(embq_nccl_id), sizeof(ncclUniqueId));
SAME(offsetof(embq_nccl_config, magic), offsetof(ncclConfig_t, magic));
SAME(offsetof(embq_nccl_config, version), offsetof(ncclConfig_t, version));
SAME(offsetof(embq_nccl_config, blocking), offsetof(ncclConfig_t, blocking));

#define embq_nccl_id ncclUniqueId
EMBQ_FOR_EACH_NCCL_FUNCTION(CALL_REAL)
#endif

#if __has_include(<cublas_v2.h>)
#include <cublas_v2.h>

SAME(EMBQ_CUBLAS_SUCCESS, CUBLAS_STATUS_SUCCESS);
SAME(EMBQ_CUBLAS_ALLOC_FAILED, CUBLAS_STATUS_ALLOC_FAILED);
SAME(EMBQ_CUBLAS_PLAIN, CUBLAS_OP_N);
SAME(EMBQ_CUBLAS_TRANSPOSED, CUBLAS_OP_T);
SAME(EMBQ_CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F);
SAME(EMBQ_CUBLAS_ANY_ALGORITHM, CUBLAS_GEMM_DEFAULT);
SAME(EMBQ_CUBLAS_FULL_REDUCTIONS, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);

EMBQ_FOR_EACH_CUBLAS_FUNCTION(CALL_REAL)
#endif
