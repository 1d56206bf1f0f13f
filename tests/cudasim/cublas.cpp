// cuBLAS's strided batched GEMM, into fp32.
#include "tests/cudasim/machine.h"
#include "tests/cudasim/memory.h"
#include "tests/cudasim/stand_ins.h"
#include "tests/cudasim/streams.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <library_types.h>

namespace cudasim {
namespace {

constexpr int INVALID_VALUE = 7;
constexpr int EXECUTION_FAILED = 13;
constexpr int NOT_SUPPORTED = 15;
constexpr size_t WORKSPACE_ALIGNMENT = 256;

struct Handle {
  int device = 0;
  cudaStream_t stream = nullptr;
  void *workspace = nullptr;
  size_t workspace_bytes = 0;
};

// Column-major, as it is before any transposing.
struct Matrices {
  const char *data;
  int type;
  bool transposed;
  int leading;
  long long stride;

  float at(int batch, int row, int column) const {
    const long long index = batch * stride + (transposed ? column + (long long)row * leading
                                                         : row + (long long)column * leading);
    const size_t bytes = type == CUDA_R_32F ? 4 : 2;
    const char *element = data + index * bytes;
    check_device_access(Access::read, element, bytes);
    if (type == CUDA_R_32F)
      return *reinterpret_cast<const float *>(element);
    return type == CUDA_R_16F ? __half2float(*reinterpret_cast<const __half *>(element))
                              : __bfloat162float(*reinterpret_cast<const __nv_bfloat16 *>(element));
  }
};

struct Gemm {
  Handle handle;
  Matrices a;
  Matrices b;
  float *c;
  int c_leading;
  long long c_stride;
  int m;
  int n;
  int k;
  int batches;
  float alpha;

  void operator()() const {
    const OpenDevice open(handle.device);
    if (handle.workspace)
      check_device_access(Access::write, handle.workspace, handle.workspace_bytes);
    for (int batch = 0; batch < batches; batch++)
      for (int column = 0; column < n; column++)
        for (int row = 0; row < m; row++) {
          float sum = 0;
          for (int inner = k; inner-- > 0;) // not the order that code may count on
            sum += a.at(batch, row, inner) * b.at(batch, inner, column);
          float *result = c + batch * c_stride + (long long)column * c_leading + row;
          check_device_access(Access::write, result, sizeof *result);
          *result = alpha * sum;
        }
  }
};

int cublasCreate_v2(void **handle) {
  const auto lock = lock_machine();
  *handle = new Handle{use_current_device()};
  return EMBQ_CUBLAS_SUCCESS;
}

int cublasDestroy_v2(void *handle) {
  const auto lock = lock_machine();
  synchronize_device(static_cast<Handle *>(handle)->device);
  delete static_cast<Handle *>(handle);
  return EMBQ_CUBLAS_SUCCESS;
}

int cublasSetMathMode(void *, int mode) {
  return mode == EMBQ_CUBLAS_FULL_REDUCTIONS ? EMBQ_CUBLAS_SUCCESS : NOT_SUPPORTED;
}

// As in cuBLAS, it resets the workspace.
int cublasSetStream_v2(void *handle, void *stream) {
  Handle &own = *static_cast<Handle *>(handle);
  own = {own.device, static_cast<cudaStream_t>(stream)};
  return EMBQ_CUBLAS_SUCCESS;
}

int cublasSetWorkspace_v2(void *handle, void *memory, size_t bytes) {
  static_cast<Handle *>(handle)->workspace = memory;
  static_cast<Handle *>(handle)->workspace_bytes = bytes;
  return uintptr_t(memory) % WORKSPACE_ALIGNMENT == 0 ? EMBQ_CUBLAS_SUCCESS : INVALID_VALUE;
}

int cublasGemmStridedBatchedEx(void *handle, int a_op, int b_op, int m, int n, int k,
                               const void *alpha, const void *a, int a_type, int lda,
                               long long a_stride, const void *b, int b_type, int ldb,
                               long long b_stride, const void *beta, void *c, int c_type, int ldc,
                               long long c_stride, int batch, int compute, int) {
  const auto lock = lock_machine();
  const Handle &own = *static_cast<Handle *>(handle);
  if (own.device != use_current_device())
    fatal("a cuBLAS handle of cuda:%d is used on another device", own.device);
  if (lda < (a_op ? k : m) || ldb < (b_op ? n : k) || ldc < m)
    return INVALID_VALUE;
  if (a_type != b_type || c_type != CUDA_R_32F || compute != EMBQ_CUBLAS_COMPUTE_32F ||
      *static_cast<const float *>(beta) != 0)
    return NOT_SUPPORTED;
  counts.gemms++;
  counts.allocations += !own.workspace;
  const Gemm gemm = {
      own,
      {static_cast<const char *>(a), a_type, a_op == EMBQ_CUBLAS_TRANSPOSED, lda, a_stride},
      {static_cast<const char *>(b), b_type, b_op == EMBQ_CUBLAS_TRANSPOSED, ldb, b_stride},
      static_cast<float *>(c),
      ldc,
      c_stride,
      m,
      n,
      k,
      batch,
      *static_cast<const float *>(alpha)};
  return enqueue(own.stream, gemm) == cudaSuccess ? EMBQ_CUBLAS_SUCCESS : EXECUTION_FAILED;
}

const char *cublasGetStatusString(int status) {
  return status == INVALID_VALUE ? "an unsupported value or parameter" : "the call failed";
}

} // namespace
} // namespace cudasim

using namespace cudasim;

const cudasim_cublas cudasim_cublas_functions = {
    EMBQ_FOR_EACH_CUBLAS_FUNCTION(CUDASIM_LIST_FUNCTION)};
