/* Converting between float values and portable rows, in the caller's buffers. */
#ifndef EMBQ_ROWS_H
#define EMBQ_ROWS_H

#include "embq/observer.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct embq_quantize_options {
  size_t struct_size;
  embq_format format;
  embq_method method;
  const char *name;        /* what messages call the table */
  int64_t first_row;       /* what messages call row 0, where the values are a piece of a table */
  embq_observer *observer; /* on the same device: its ranges, from first_row on, are used */
} embq_quantize_options;

/* Quantizes `values` (F32, F16 or BF16, [n, dim]) into the output `rows` (U8, [n, row_bytes]) on
 * the device that holds both. A row that the format cannot hold gives EMBQ_ERROR_VALUE, naming the
 * first such row, and leaves `rows` partly written.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_quantize(const embq_view *values, const embq_view *rows,
                                   const embq_quantize_options *options, void *stream);

/* Decodes `rows` (U8, [n, row_bytes]) into the output `values` (F32, F16 or BF16, [n, dim]) on the
 * device that holds both.
 * Borrows; queues; thread-safe. */
EMBQ_API embq_status embq_dequantize(const embq_view *rows, embq_format format,
                                     const embq_view *values, void *stream);

#ifdef __cplusplus
}
#endif
#endif
