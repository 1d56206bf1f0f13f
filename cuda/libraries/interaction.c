/* The dot interaction: one strided batched GEMM of each sample's vectors with themselves, into
 * fp32, and then a kernel that picks the pairs. */
#include "cuda/errors.h"
#include "cuda/kernels/launchers.h"
#include "cuda/libraries/cublas_api.h"
#include "cuda/libraries/library.h"
#include "cuda/operations.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"

#include <library_types.h>
#include <pthread.h>
#include <stdlib.h>

/* Given a workspace, cuBLAS allocates none, which a graph could not capture. */
#define CUBLAS_WORKSPACE_BYTES (4 * EMBQ_MIB)
enum { ALIGNMENT = 256 };

static struct functions { EMBQ_FOR_EACH_CUBLAS_FUNCTION(EMBQ_DECLARE_POINTER) } cublas;

/* The one that came with our toolkit is first, since the driver is known to run it. */
#if CUDART_VERSION >= 13000
static const char *const sonames[] = {"libcublas.so.13", "libcublas.so.12", NULL};
#else
static const char *const sonames[] = {"libcublas.so.12", "libcublas.so.13", NULL};
#endif
static const embq_symbol symbols[] = {EMBQ_FOR_EACH_CUBLAS_FUNCTION(EMBQ_LIST_SYMBOL){0}};
static embq_library library = {"cuBLAS", "EMBQ_CUBLAS", sonames, symbols, .functions = &cublas};

typedef struct cuda_interaction {
  void *handle;
  pthread_mutex_t lock; /* a handle has one stream and one workspace at a time */
} cuda_interaction;

static embq_status check(int status, const char *action) {
  if (status == EMBQ_CUBLAS_SUCCESS)
    return EMBQ_OK;
  return EMBQ_FAIL(status == EMBQ_CUBLAS_ALLOC_FAILED ? EMBQ_ERROR_MEMORY : EMBQ_ERROR_DEVICE,
                   "cuBLAS could not %s: %s", action, cublas.cublasGetStatusString(status));
}

embq_status embq_cuda_interaction_create(void **state) {
  EMBQ_TRY(embq_load_library(&library));
  EMBQ_TRY_CUDA(embq_load_pairs_kernel(), "load the interaction's kernel");
  cuda_interaction *made;
  EMBQ_TRY_ALLOC(made, embq_alloc_array(1, sizeof *made));
  *made = (cuda_interaction){.lock = PTHREAD_MUTEX_INITIALIZER};
  *state = made;
  EMBQ_TRY(check(cublas.cublasCreate_v2(&made->handle), "start"));
  return check(cublas.cublasSetMathMode(made->handle, EMBQ_CUBLAS_FULL_REDUCTIONS), "set its mode");
}

void embq_cuda_interaction_free(void *state) {
  cuda_interaction *interaction = state;
  if (interaction->handle)
    (void)cublas.cublasDestroy_v2(interaction->handle);
  free(interaction);
}

/* The products' rows are padded, since tensor cores want them aligned. */
static int32_t side_of(int32_t vectors) {
  return (int32_t)embq_round_up(vectors, 4);
}

static int64_t product_bytes(int32_t vectors, int64_t samples) {
  return embq_round_up(samples * vectors * side_of(vectors) * (int64_t)sizeof(float), ALIGNMENT);
}

int64_t embq_cuda_interaction_workspace_size(int32_t vectors, int64_t vector_bytes,
                                             int64_t samples) {
  return CUBLAS_WORKSPACE_BYTES + product_bytes(vectors, samples) +
         samples * vectors * vector_bytes;
}

/* Gives a view whose rows are each a sample's vectors. */
static embq_status join_inputs(const embq_interaction_job *job, uint8_t *spare, embq_view *joined,
                               void *stream) {
  const int64_t vector_bytes = job->dense.columns * embq_dtype_bytes(job->dense.dtype);
  *joined = job->dense;
  if ((uint8_t *)job->dense.data + vector_bytes == job->pooled.data &&
      job->dense.row_stride_bytes == job->pooled.row_stride_bytes)
    return EMBQ_OK;
  joined->data = spare;
  joined->row_stride_bytes = job->vectors * vector_bytes;
  embq_view pooled = *joined;
  pooled.data = spare + vector_bytes;
  pooled.columns = job->pooled.columns;
  EMBQ_TRY(embq_cuda_copy(&job->dense, joined, stream));
  return embq_cuda_copy(&job->pooled, &pooled, stream);
}

/* To cuBLAS, which is column-major, a sample's vectors are the columns of a matrix. */
static embq_status multiply(void *handle, const embq_interaction_job *job, const embq_view *joined,
                            float *products, void *stream) {
  static const float one = 1;
  static const float zero = 0;
  const int type = joined->dtype == EMBQ_DTYPE_F32   ? CUDA_R_32F
                   : joined->dtype == EMBQ_DTYPE_F16 ? CUDA_R_16F
                                                     : CUDA_R_16BF;
  const int dim = (int)joined->columns;
  const int side = side_of(job->vectors);
  const long long stride = joined->row_stride_bytes / embq_dtype_bytes(joined->dtype);
  EMBQ_TRY(check(cublas.cublasSetStream_v2(handle, stream), "take the stream"));
  /* Setting the stream has reset it. */
  EMBQ_TRY(check(cublas.cublasSetWorkspace_v2(handle, job->workspace, CUBLAS_WORKSPACE_BYTES),
                 "take the workspace"));
  return check(cublas.cublasGemmStridedBatchedEx(
                   handle, EMBQ_CUBLAS_TRANSPOSED, EMBQ_CUBLAS_PLAIN, job->vectors, job->vectors,
                   dim, &one, joined->data, type, dim, stride, joined->data, type, dim, stride,
                   &zero, products, CUDA_R_32F, side, (long long)side * job->vectors,
                   (int)joined->rows, EMBQ_CUBLAS_COMPUTE_32F, EMBQ_CUBLAS_ANY_ALGORITHM),
               "multiply");
}

embq_status embq_cuda_interaction_run(void *state, const embq_interaction_job *job, void *stream) {
  cuda_interaction *interaction = state;
  uint8_t *products = job->workspace + CUBLAS_WORKSPACE_BYTES;
  embq_view joined;
  EMBQ_TRY(
      join_inputs(job, products + product_bytes(job->vectors, job->output.rows), &joined, stream));
  pthread_mutex_lock(&interaction->lock);
  const embq_status status = multiply(interaction->handle, job, &joined, (float *)products, stream);
  pthread_mutex_unlock(&interaction->lock);
  EMBQ_TRY(status);
  return embq_cuda_status(embq_launch_pairs(job, (float *)products, side_of(job->vectors), stream),
                          "launch the interaction");
}
