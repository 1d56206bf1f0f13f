/* The part of cuBLAS's ABI that embq uses. A test holds it to the real header. */
#ifndef EMBQ_CUDA_LIBRARIES_CUBLAS_API_H
#define EMBQ_CUDA_LIBRARIES_CUBLAS_API_H

#include <stddef.h>

enum {
  EMBQ_CUBLAS_SUCCESS = 0,
  EMBQ_CUBLAS_ALLOC_FAILED = 3,
  EMBQ_CUBLAS_PLAIN = 0,
  EMBQ_CUBLAS_TRANSPOSED = 1,
  EMBQ_CUBLAS_COMPUTE_32F = 68,
  EMBQ_CUBLAS_ANY_ALGORITHM = -1,
  /* A sum that is split is put together in fp32 too. */
  EMBQ_CUBLAS_FULL_REDUCTIONS = 16
};

/* X(result, name, parameters, arguments) */
#define EMBQ_FOR_EACH_CUBLAS_FUNCTION(X)                                                           \
  X(int, cublasCreate_v2, (void **handle), (handle))                                               \
  X(int, cublasDestroy_v2, (void *handle), (handle))                                               \
  X(int, cublasSetMathMode, (void *handle, int mode), (handle, mode))                              \
  X(int, cublasSetStream_v2, (void *handle, void *stream), (handle, stream))                       \
  X(int, cublasSetWorkspace_v2, (void *handle, void *memory, size_t bytes),                        \
    (handle, memory, bytes))                                                                       \
  X(int, cublasGemmStridedBatchedEx,                                                               \
    (void *handle, int a_op, int b_op, int m, int n, int k, const void *alpha, const void *a,      \
     int a_type, int lda, long long a_stride, const void *b, int b_type, int ldb,                  \
     long long b_stride, const void *beta, void *c, int c_type, int ldc, long long c_stride,       \
     int batch, int compute, int algorithm),                                                       \
    (handle, a_op, b_op, m, n, k, alpha, a, a_type, lda, a_stride, b, b_type, ldb, b_stride, beta, \
     c, c_type, ldc, c_stride, batch, compute, algorithm))                                         \
  X(const char *, cublasGetStatusString, (int status), (status))

#endif
