/* Some touched rows of one shard, which a thread takes through each part of a step together. A row
 * has long chains of divisions and roots, and those of different rows then overlap. */
#ifndef EMBQ_CPU_STEP_BLOCK_H
#define EMBQ_CPU_STEP_BLOCK_H

#include "host/backend/step_job.h"

enum {
  EMBQ_BLOCK_ROWS = 16,
  EMBQ_BLOCK_FLOATS = 2048, /* or those of one row */
  EMBQ_SPARE_FLOATS = 16    /* after a row's values, for a vector that passes their end */
};

typedef struct embq_touched_row {
  int64_t row; /* within the shard */
  int32_t first_use;
  int32_t end_use;
  float *values; /* scratch memory, as wide as its table */
  /* These two are the proposal's, whose new values start at the shard's first column. */
  float sum_of_squares;
  embq_range range;
  embq_quantizer quantizer; /* for storing it */
} embq_touched_row;

typedef struct embq_row_block {
  const embq_step_job *job;
  const embq_trained_shard *shard;
  const embq_use *uses;
  float *spare;      /* scratch memory for one more row */
  uint64_t step_key; /* of the shard's random stream, for storing */
  int32_t count;
  embq_touched_row rows[EMBQ_BLOCK_ROWS];
} embq_row_block;

static inline uint8_t *embq_trained_row(const embq_trained_shard *shard, int64_t row) {
  return shard->row_zero + row * shard->stride_bytes;
}

static inline uint64_t embq_random_key(const embq_row_block *block, int32_t index) {
  return embq_row_key(block->step_key, block->shard->first_row + block->rows[index].row);
}

/* NULL if the row keeps none. */
static inline int8_t *embq_remainder_of(const embq_trained_shard *shard, int64_t row) {
  return row < shard->remainder_rows ? shard->remainder + row * embq_pad_columns(shard->shape.dim)
                                     : NULL;
}

/* The scalar kernels. */
void embq_propose_plainly(embq_row_block *block, const embq_row_block *next);
void embq_store_plainly(const embq_row_block *block, const embq_row_block *next);

#endif
