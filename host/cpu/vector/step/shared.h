/* What the two halves of a step share. */
#ifndef EMBQ_CPU_VECTOR_STEP_SHARED_H
#define EMBQ_CPU_VECTOR_STEP_SHARED_H

#include "host/cpu/step/scratch.h"
#include "host/cpu/vector/quantize_steps.h"

INLINE floats load(const float *at) {
  return load_floats((const uint8_t *)at, EMBQ_DTYPE_F32, LANES);
}

INLINE void store(float *at, floats vector) {
  store_floats((uint8_t *)at, EMBQ_DTYPE_F32, LANES, vector);
}

INLINE void prefetch_lines(const void *first, int64_t bytes) {
  enum { MOST_BYTES = 512 };
  const int64_t skipped = (int64_t)((uintptr_t)first % EMBQ_CACHE_LINE_BYTES);
  for (int64_t byte = -skipped; byte < embq_min(bytes, MOST_BYTES); byte += EMBQ_CACHE_LINE_BYTES)
    embq_prefetch(first, byte, false);
}

/* A Zen drops the prefetches for which it has no room. Storing codes is slow enough for all to
 * arrive, but rows of floats are asked for twice, which saves a quarter of their step. */
INLINE void prefetch_touched(const embq_row_block *block, int32_t index) {
  if (index >= block->count)
    return;
  const embq_trained_shard *shard = block->shard;
  const int64_t row = block->rows[index].row;
  const int8_t *remainder = embq_remainder_of(shard, row);
  prefetch_lines(embq_trained_row(shard, row), shard->shape.row_bytes);
  if (remainder)
    prefetch_lines(remainder, shard->shape.dim);
  if (shard->sums)
    embq_prefetch((const uint8_t *)(shard->sums + row), 0, false);
}

/* Memory bounds SGD on whole fp32 rows, so those go through in one pass, at an even pace. */
INLINE bool is_updated_in_place(const embq_row_block *block) {
  const embq_trained_shard *shard = block->shard;
  return shard->shape.format == EMBQ_FORMAT_FP32 && block->job->wire == EMBQ_DTYPE_F32 &&
         !shard->sums && !shard->ranges && shard->dim % LANES == 0;
}

#define TRAINED_CASE(format, name, bits, param_dtype, stored_dtype, family)                        \
  case format:                                                                                     \
    if (embq_can_be_trained((embq_encoding){bits, param_dtype, stored_dtype, family}))             \
      TRAINED_CALL(((embq_encoding){bits, param_dtype, stored_dtype, family}));                    \
    break;

#endif
