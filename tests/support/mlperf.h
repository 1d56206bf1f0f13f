/* The tables of MLPerf's DLRM-DCNv2. */
#ifndef EMBQ_TESTS_MLPERF_H
#define EMBQ_TESTS_MLPERF_H

#include "tests/support/expect.h"

enum { MLPERF_TABLES = 26 };

/* In int8, with the rows divided by `shrink`. */
static inline embq_plan_table *mlperf_tables(int64_t shrink) {
  static const int64_t rows[MLPERF_TABLES] = {
      40000000, 39060,    17295,    7424,     20265,  3,     7122, 1543, 63,
      40000000, 3067956,  405282,   10,       2209,   11938, 155,  4,    976,
      14,       40000000, 40000000, 40000000, 590152, 12973, 108,  36};
  static const int ids[MLPERF_TABLES] = {3, 2, 1, 2, 6, 1, 1,  1,   1,  7,  3, 8, 1,
                                         6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1};
  embq_plan_table *tables = temporary(MLPERF_TABLES * sizeof *tables);
  for (int index = 0; index < MLPERF_TABLES; index++)
    tables[index] =
        (embq_plan_table){sizeof *tables, text_of("t%d", index), embq_ceil_div(rows[index], shrink),
                          128, .ids_per_bag = ids[index]};
  return tables;
}

#endif
