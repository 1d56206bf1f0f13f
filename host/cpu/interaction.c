/* The dot interaction. A sample's vectors are widened to fp32 once, and multiplied in the cache. */
#include "host/base/error.h"
#include "host/base/float_mode.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/cpu/kernels.h"
#include "host/cpu/operations.h"
#include "host/threads/thread_pool.h"

#include <stdatomic.h>
#include <stdlib.h>

typedef struct interaction_call {
  const embq_interaction_job *job;
  const embq_cpu_kernels *kernels;
  embq_row_shape shape; /* of one vector */
  atomic_bool lacked_memory;
} interaction_call;

static void interact(const interaction_call *call, int64_t sample, float *vectors, int64_t length) {
  const embq_interaction_job *job = call->job;
  const int32_t vector_bytes = call->shape.row_bytes;
  const uint8_t *dense = embq_view_row(&job->dense, sample);
  const uint8_t *pooled = embq_view_row(&job->pooled, sample);
  uint8_t *output =
      (uint8_t *)memcpy(embq_view_row(&job->output, sample), dense, vector_bytes) + vector_bytes;
  float *products = vectors + job->vectors * length;
  call->kernels->decode_row(&call->shape, dense, EMBQ_DTYPE_F32, (uint8_t *)vectors);
  for (int32_t row = 1; row < job->vectors; row++, pooled += vector_bytes) {
    float *vector = vectors + row * length;
    call->kernels->decode_row(&call->shape, pooled, EMBQ_DTYPE_F32, (uint8_t *)vector);
    call->kernels->dot_rows(vector, vectors, row, length, products);
    const embq_row_shape shape = embq_float_row_shape(row);
    call->kernels->decode_row(&shape, (uint8_t *)products, job->output.dtype, output);
    output += (int64_t)row * embq_float_bytes(job->output.dtype);
  }
}

static void interact_samples(void *context, int64_t begin, int64_t end) {
  interaction_call *call = context;
  const int64_t length = embq_round_up(call->shape.dim, EMBQ_CPU_DOT_MULTIPLE);
  float *vectors = embq_alloc_array(call->job->vectors * (length + 1), sizeof *vectors);
  if (!vectors)
    call->lacked_memory = true;
  const embq_float_mode mode = embq_float_mode_enter();
  for (int64_t sample = begin; vectors && sample < end; sample++)
    interact(call, sample, vectors, length);
  embq_float_mode_leave(mode);
  free(vectors);
}

embq_status embq_cpu_interaction_run(void *state, const embq_interaction_job *job, void *stream) {
  (void)state;
  (void)stream;
  interaction_call call = {.job = job};
  EMBQ_TRY(embq_cpu_select_kernels(&call.kernels));
  EMBQ_TRY(embq_make_row_shape(embq_format_of_floats(job->dense.dtype), job->dense.columns,
                               &call.shape));
  EMBQ_TRY(embq_parallel_for(job->output.rows,
                             EMBQ_CPU_GRAIN_ELEMENTS / (job->vectors * job->pooled.columns / 8 + 1),
                             interact_samples, &call));
  return call.lacked_memory ? EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu") : EMBQ_OK;
}
