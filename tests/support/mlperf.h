/* The tables of MLPerf's DLRM-DCNv2. */
#ifndef EMBQ_TESTS_MLPERF_H
#define EMBQ_TESTS_MLPERF_H

#include "host/cli/mlperf.h"
#include "tests/support/expect.h"

/* In int8, with the rows divided by `shrink`. */
static inline embq_plan_table *mlperf_tables(int64_t shrink) {
  embq_plan_table *tables = temporary(MLPERF_TABLES * sizeof *tables);
  for (int index = 0; index < MLPERF_TABLES; index++)
    tables[index] = (embq_plan_table){sizeof *tables, text_of("t%d", index),
                                      embq_ceil_div(mlperf_rows[index], shrink), MLPERF_DIM,
                                      .ids_per_bag = mlperf_ids_per_bag[index]};
  return tables;
}

#endif
