/* The tables that converting and evaluating take, from any kind of source. */
#ifndef EMBQ_CONVERT_FLOAT_TABLES_H
#define EMBQ_CONVERT_FLOAT_TABLES_H

#include "host/convert/conversion.h"
#include "host/source/buffer.h"

/* Lists the tables that the conversion's rules choose. A checkpoint's other tables stay listed too,
 * as they are. */
embq_status embq_choose_float_tables(embq_conversion *conversion);

/* Reads rows of a listed table that has floats, on the CPU. */
embq_status embq_read_floats(const embq_conversion *conversion, embq_buffer *buffer, int64_t index,
                             int64_t first_row, int64_t rows, embq_view *values);

#endif
