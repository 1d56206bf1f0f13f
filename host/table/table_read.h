/* Reading tables back, as quantized rows or as values. These two take no lock. */
#ifndef EMBQ_TABLE_TABLE_READ_H
#define EMBQ_TABLE_TABLE_READ_H

#include "host/table/table.h"

/* Copies portable rows of a dense table to a contiguous U8 matrix on its device or the CPU, and
 * waits. */
embq_status embq_table_read_rows(const embq_table *table, int64_t first_row, const embq_view *rows);

/* Reads a readable region as portable rows into host memory. */
embq_status embq_read_region(const embq_table *table, const embq_region *region, uint8_t *data);

#endif
