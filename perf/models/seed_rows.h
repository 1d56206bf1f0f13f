/* Made-up tables repeat a few random rows. That is quick to build at any size, and lets a small
 * table say what a large one should give. */
#ifndef EMBQ_PERF_MODELS_SEED_ROWS_H
#define EMBQ_PERF_MODELS_SEED_ROWS_H

#include "perf/bench/workload.h"

/* A prime, so that no likely mistake in an address lands on an equal row. */
enum { PERF_SEED_ROWS = 1021 };

/* All on the CPU. */
typedef struct perf_seed_rows {
  embq_view values;  /* [PERF_SEED_ROWS, dim]; F16 if `dtype` was, else F32 */
  embq_view decoded; /* F32, after quantizing */
  embq_table *table; /* the rows twice over, so that a period may start at any of them */
} perf_seed_rows;

embq_status perf_seed_rows_make(perf_seed_rows *seed, perf_trial *trial, embq_format format,
                                int32_t dim, embq_dtype dtype);

embq_status perf_seed_rows_export(const perf_seed_rows *seed, perf_trial *trial, embq_layout layout,
                                  embq_view *rows);

/* Fills a contiguous matrix from its first PERF_SEED_ROWS rows. */
embq_status perf_repeat_rows(const embq_view *matrix);

/* Makes a matrix of `rows` rows on `device` that repeats `period`. */
embq_status perf_make_repeated(embq_view *matrix, perf_trial *trial, const embq_view *period,
                               int64_t rows, embq_device device);

/* Fails unless portable rows repeat the seed's. They are a table's, or if that is NULL `matrix`. */
embq_status perf_check_repeated(const perf_seed_rows *seed, perf_trial *trial,
                                const embq_table *table, const embq_view *matrix);

#endif
