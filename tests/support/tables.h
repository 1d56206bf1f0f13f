/* Made-up tables, on the target device and as the oracle has them. */
#ifndef EMBQ_TESTS_TABLES_H
#define EMBQ_TESTS_TABLES_H

#include "host/base/random.h"
#include "tests/support/guarded.h"
#include "tests/support/oracle.h"

/* Three rows of four: 0 to 3, 10 to 13, 20 to 23. Every format holds them exactly. */
extern const float SAMPLE[12];

typedef struct numbers {
  const int64_t *at;
  int64_t count;
} numbers;

#define NUMBERS(...)                                                                               \
  ((numbers){(const int64_t[]){__VA_ARGS__}, EMBQ_COUNT_OF(((const int64_t[]){__VA_ARGS__}))})

static inline embq_view host_list(numbers list) {
  return embq_vector(list.at, EMBQ_DTYPE_I64, list.count, embq_cpu());
}

typedef struct test_table {
  embq_format format;
  int64_t rows;
  int64_t dim;
  const uint8_t *packed;
  embq_table *handle;
} test_table;

/* The caller frees `handle`. */
test_table table_of_rows(embq_format format, const uint8_t *packed, int64_t rows, int64_t dim);
test_table table_of_values(embq_format format, const float *values, int64_t rows, int64_t dim);
test_table random_table(embq_random *random, embq_format format, int64_t rows, int64_t dim);
/* As table_of_values, but trellis rows, which hold no value for certain, get the first exactly. It
 * must be a level times a scale. */
test_table table_with_first_column(embq_format format, const float *values, int64_t rows,
                                   int64_t dim);

/* These give whole rows in place of some columns, if the format does not split by column. */
embq_shard_kind kind_for(embq_format format, embq_shard_kind kind);
embq_region region_for(const test_table *table, embq_region region);

/* Rows of many kinds that every format holds: bell-shaped, constant, tiny, far from zero, signed
 * zeros, and halfway between codes. */
float *random_values(embq_random *random, int64_t rows, int64_t dim);
/* The same, made small enough for the format. */
float *random_values_for(embq_random *random, embq_format format, int64_t rows, int64_t dim);

int64_t random_between(embq_random *random, int64_t least, int64_t most);

/* Mostly small, and often next to a multiple of a vector's width. */
int64_t random_dim(embq_random *random);

placement random_placement(embq_random *random);

/* A table's portable rows, as a temporary. */
uint8_t *exported_rows(const embq_table *table);

embq_table_info info_of(const embq_table *table);

/* Asserts that the table's portable rows are those of `expected`. */
void expect_rows(const embq_table *table, const test_table *expected);

/* Asserts where a table lies, such as "cuda:1". A sharded one lists its shards' devices, and a home
 * follows its device: "cpu meta>cuda:1". */
void expect_devices(const embq_table *table, const char *expected);

/* The oracle's rows of a region, with no handle. */
test_table region_of(const test_table *table, embq_region region);

/* A table with no values. */
embq_table *blank_table(embq_format format, int64_t rows, int64_t dim, embq_device device);

embq_table_options options_for(embq_format format);

#endif
