/* What a step on the CPU keeps in its scratch memory. */
#ifndef EMBQ_CPU_STEP_SCRATCH_H
#define EMBQ_CPU_STEP_SCRATCH_H

#include "host/base/sizes.h"
#include "host/cpu/step/block.h"

/* The most pieces into which the sorted uses are cut, for threads to take. */
enum { EMBQ_STEP_PIECES = 128 };

typedef struct embq_use_list {
  uint32_t *keys;
  embq_use *uses;
} embq_use_list;

typedef struct embq_sorted_uses {
  embq_use_list list;
  int32_t count;
} embq_sorted_uses;

typedef struct embq_step_scratch {
  embq_sorted_uses *sorted;
  embq_use_list lists[2];
  float *values; /* for each piece: a spare row, and a block's */
  int64_t piece_floats;
  int64_t bytes;
} embq_step_scratch;

static inline int64_t embq_scratch_row_floats(int32_t dim) {
  return embq_round_up(dim, 16) + EMBQ_SPARE_FLOATS;
}

/* With NULL it only counts the bytes. */
static inline embq_step_scratch embq_lay_out_scratch(const embq_step_sizes *sizes, void *memory) {
  const int64_t uses = embq_round_up(sizes->uses, 16);
  const int64_t row_floats = embq_scratch_row_floats(sizes->dim);
  const int64_t piece_floats = row_floats + embq_max(row_floats, EMBQ_BLOCK_FLOATS);
  const int64_t lists_bytes = 2 * uses * (int64_t)(sizeof(embq_use) + sizeof(uint32_t));
  embq_step_scratch scratch = {memory, .piece_floats = piece_floats,
                               .bytes = EMBQ_CACHE_LINE_BYTES + lists_bytes +
                                        EMBQ_STEP_PIECES * piece_floats * (int64_t)sizeof(float)};
  if (!memory)
    return scratch;
  embq_use *first = (embq_use *)((uint8_t *)memory + EMBQ_CACHE_LINE_BYTES);
  uint32_t *keys = (uint32_t *)(first + 2 * uses);
  scratch.lists[0] = (embq_use_list){keys, first};
  scratch.lists[1] = (embq_use_list){keys + uses, first + uses};
  scratch.values = (float *)(keys + 2 * uses);
  return scratch;
}

#endif
