/* Filling tables. */
#ifndef EMBQ_TABLE_TABLE_WRITE_H
#define EMBQ_TABLE_TABLE_WRITE_H

#include "host/table/table.h"

/* Copies checked, portable rows into a dense table from a contiguous U8 matrix on its device or the
 * CPU, and waits. It takes no lock. */
embq_status embq_table_write_rows(embq_table *table, int64_t first_row, const embq_view *rows);

/* The same for checked float values, which it quantizes as embq_table_quantize does. */
embq_status embq_table_write_values(embq_table *table, int64_t first_row, const embq_view *values,
                                    const embq_table_options *options, void *stream);

#endif
