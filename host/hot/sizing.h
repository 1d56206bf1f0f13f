/* Working out how much memory hot rows should have. */
#ifndef EMBQ_HOT_SIZING_H
#define EMBQ_HOT_SIZING_H

#include "embq/hot.h"

/* Checks an I64 vector on the CPU, of rows of a table that has `table_rows`. */
embq_status embq_check_row_list(const embq_view *rows, int64_t table_rows, embq_view *checked);

#endif
