/* How far ahead of its arithmetic a lookup prefetches rows. */
#ifndef EMBQ_CPU_LOOKAHEAD_H
#define EMBQ_CPU_LOOKAHEAD_H

#include "host/base/sizes.h"
#include "host/cpu/kernels.h"

enum { EMBQ_MOST_ROWS_AHEAD = 96, EMBQ_NEAR_BYTES = 2 << 20 };

static inline bool embq_is_far(const embq_storage *table) {
  return table->rows * table->shape.row_bytes > EMBQ_NEAR_BYTES;
}

/* A read from memory takes as long as adding dozens of rows, and a recent core keeps about a
 * hundred lines in flight. A table that stays in the cache needs fewer. */
static inline __attribute__((always_inline)) int64_t embq_rows_ahead_of(int64_t row_bytes,
                                                                        int64_t most, bool is_far) {
  enum { LEAST = 8, WAITING_BYTES = 16 << 10 };
  const int64_t rows = embq_min(embq_min(most, EMBQ_MOST_ROWS_AHEAD),
                                WAITING_BYTES / ((int32_t)row_bytes + EMBQ_CACHE_LINE_BYTES));
  return embq_max(LEAST, is_far ? rows : rows / 3);
}

static inline int64_t embq_rows_ahead(const embq_storage *table) {
  return embq_rows_ahead_of(table->shape.row_bytes, EMBQ_MOST_ROWS_AHEAD, embq_is_far(table));
}

/* Any address is harmless. The processor fetches the rest of a long row by itself. GCC drops the
 * calls of a function that only prefetches, unless it is inlined early. */
static inline __attribute__((always_inline)) void embq_prefetch_bytes(const uint8_t *row,
                                                                      int64_t bytes, bool is_far) {
  enum { MOST_BYTES = 512 };
  bytes = embq_min(bytes, MOST_BYTES);
  for (int64_t byte = 0; byte < bytes; byte += EMBQ_CACHE_LINE_BYTES)
    embq_prefetch(row, byte, is_far);
  embq_prefetch(row, bytes - 1, is_far);
}

/* Any id is harmless. */
static inline __attribute__((always_inline)) void embq_prefetch_row(const embq_storage *table,
                                                                    int64_t id) {
  embq_prefetch_bytes(embq_cpu_row(table, id), table->shape.row_bytes, embq_is_far(table));
}

#endif
