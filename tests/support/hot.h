/* Short ways to make tables with hot rows, and to read them. */
#ifndef EMBQ_TESTS_HOT_H
#define EMBQ_TESTS_HOT_H

#include "tests/support/models.h"

/* Enough for a table of any shape to exceed a few sets of slots. */
enum { ROWS_FOR_HOT = 200 };

/* The hot_bytes that give that many sets of 8 slots. */
int64_t bytes_of_sets(embq_format format, int64_t dim, int64_t sets);

/* An owned copy on the target, none of whose rows are hot yet. */
embq_table *offloaded(const embq_table *source, int64_t sets);
test_table offloaded_rows(test_table source, int64_t sets);

embq_hot_info hot_info_of(const embq_table *table);
embq_status set_hot(embq_table *table, numbers rows);
numbers hot_rows_of(const embq_table *table);

/* `count` numbers from `first`, as a temporary. */
numbers counting(int64_t first, int64_t count);

#endif
