/* Short ways to make observers and to read them. */
#ifndef EMBQ_TESTS_OBSERVERS_H
#define EMBQ_TESTS_OBSERVERS_H

#include "tests/support/models.h"
#include "tests/support/scenario.h"

#include <math.h>

#define SETTINGS(...) (&(const embq_observer_settings){sizeof(embq_observer_settings), __VA_ARGS__})
#define UNOBSERVED INFINITY, -INFINITY
#define EXPECT_RANGES(observer, ...)                                                               \
  expect_ranges(observer, (const float[]){__VA_ARGS__},                                            \
                EMBQ_COUNT_OF(((const float[]){__VA_ARGS__})) / 2)

/* On the target. The caller frees it. `ranges` may be NULL. */
embq_observer *new_observer(int64_t first_row, int64_t rows, const float *ranges,
                            const embq_observer_settings *settings);

embq_observer_info observer_info(embq_observer *observer);
void expect_ranges(embq_observer *observer, const float *ranges, int64_t rows);

/* With no ids if `ids` has none. */
embq_status observe_rows(embq_observer *observer, const float *values, int64_t rows, int64_t dim,
                         numbers ids);

/* For rows of `values`: a third are unobserved, and the rest are too narrow or too wide. */
float *random_ranges(embq_random *random, const float *values, int64_t rows, int64_t dim);

/* With the ids and the values on the target. */
embq_status update_rows(embq_table *table, numbers ids, const float *values,
                        const embq_update_options *options);

#endif
