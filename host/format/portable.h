/* Checking and cutting portable rows that lie end to end in host memory. */
#ifndef EMBQ_FORMAT_PORTABLE_H
#define EMBQ_FORMAT_PORTABLE_H

#include "host/format/formats.h"

/* `dtype` holds the limit exactly. A NaN is under none. */
bool embq_magnitudes_are_under(const uint8_t *values, embq_dtype dtype, int64_t count, float limit);

/* Whether every value in a row of a float format is finite. */
bool embq_values_are_finite(const uint8_t *row, const embq_row_shape *shape);

/* The first row that decodes to a NaN or an infinity, or has bits past its last code; or -1. */
int64_t embq_find_invalid_row(const uint8_t *data, const embq_row_shape *shape, int64_t rows);

/* A column of some rows. */
typedef struct embq_column_cursor {
  uint8_t *data;
  embq_row_shape shape;
  int64_t column;
} embq_column_cursor;

/* Copies `columns` columns of each row. A target is built from left to right: its column 0 brings
 * the scale and the bias, and later columns must come with the same. It gives the first row where
 * they do not, or -1. Only whole rows can be copied in a format that does not split by column. */
int64_t embq_splice_columns(const embq_column_cursor *source, const embq_column_cursor *target,
                            int64_t rows, int64_t columns);

/* The shape of a slice that has 1 to shape.dim columns. */
embq_row_shape embq_narrow_shape(embq_row_shape shape, int64_t columns);

#endif
