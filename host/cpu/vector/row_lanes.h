/* Rows side by side, one to a lane, for the searches that treat every row alike. */
#ifndef EMBQ_CPU_VECTOR_ROW_LANES_H
#define EMBQ_CPU_VECTOR_ROW_LANES_H

#include "host/cpu/vector/set.h"

/* They stay in the first-level cache. A wider row is staged again for each pass. */
enum { STAGED_COLUMNS = (24 << 10) / sizeof(floats) };

typedef struct row_lanes {
  const uint8_t *values[LANES];
  embq_dtype dtype;
  int32_t dim;
  int32_t first_staged; /* -1 if none are */
  floats columns[STAGED_COLUMNS];
} row_lanes;

INLINE void transpose(floats square[LANES]) {
  UNROLLED for (int round = 1; round < LANES; round *= 2) {
    floats dealt[LANES];
    UNROLLED for (int64_t at = 0; at < LANES / 2; at++) {
      dealt[at] = (floats)every_other((ints)square[2 * at], (ints)square[2 * at + 1], false);
      dealt[at + LANES / 2] =
          (floats)every_other((ints)square[2 * at], (ints)square[2 * at + 1], true);
    }
    UNROLLED for (int at = 0; at < LANES; at++) square[at] = dealt[at];
  }
}

static __attribute__((noinline)) void stage_anew(row_lanes *rows, int32_t first, int32_t count) {
  rows->first_staged = first;
  for (int32_t done = 0; done < count; done += LANES) {
    const int64_t byte = (int64_t)(first + done) * embq_float_bytes(rows->dtype);
    const int columns = (int)embq_min(LANES, count - done);
    for (int row = 0; row < LANES; row++)
      rows->columns[done + row] = load_floats(rows->values[row] + byte, rows->dtype, columns);
    transpose(rows->columns + done);
  }
}

INLINE int32_t stage_columns(row_lanes *rows, int32_t first) {
  const int32_t count = (int32_t)embq_min(STAGED_COLUMNS, rows->dim - first);
  if (first != rows->first_staged)
    stage_anew(rows, first, count);
  return count;
}

INLINE floats staged_column(const row_lanes *rows, int32_t index) {
  return rows->columns[index];
}

/* Lanes past `end` repeat the last row. */
INLINE void take_rows(row_lanes *rows, const embq_view *values, int64_t first, int64_t end) {
  rows->dtype = values->dtype;
  rows->dim = (int32_t)values->columns;
  rows->first_staged = -1;
  for (int row = 0; row < LANES; row++)
    rows->values[row] = embq_view_row(values, embq_min(first + row, end - 1));
}

#endif
