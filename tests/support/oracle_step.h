/* The arithmetic of docs/optimizers.md written out plainly. It shares no code with the library. */
#ifndef EMBQ_TESTS_ORACLE_STEP_H
#define EMBQ_TESTS_ORACLE_STEP_H

#include "tests/support/tables.h"

/* Its arrays are temporaries. */
typedef struct oracle_trained {
  embq_format format;
  int64_t rows;
  int64_t dim;
  uint8_t *packed;
  float *sums;
  uint8_t *remainder; /* plus 128 */
  int64_t remainder_rows;
  uint64_t seed;
} oracle_trained;

typedef struct oracle_use {
  int64_t row;
  float weight;
  const float *gradient;
} oracle_use;

/* `remainder_rows` may be EMBQ_ALL_ROWS. */
oracle_trained oracle_begin_training(const test_table *table, int64_t remainder_rows,
                                     uint64_t seed);

/* The uses are in order. It gives the number of rows that stay as they were. */
int64_t oracle_step(oracle_trained *table, const embq_optimizer_options *options, int64_t step,
                    const oracle_use *uses, int64_t count);

/* A row's decoded values plus its remainder. */
float *oracle_trained_values(const oracle_trained *table, int64_t row);

float *oracle_random_values(const embq_random_options *options, int64_t rows, int64_t dim);

#endif
