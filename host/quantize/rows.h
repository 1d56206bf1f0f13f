/* What embq_quantize shares with the table constructors and the converter. */
#ifndef EMBQ_QUANTIZE_ROWS_H
#define EMBQ_QUANTIZE_ROWS_H

#include "embq/rows.h"
#include "host/device/scope.h"

/* Checks the options that say how to quantize, and what to call the rows. */
embq_status embq_check_method(embq_method method, const embq_observer *observer, int64_t first_row);

/* embq_quantize for options of our own, with nothing before the cause in its message. */
embq_status embq_quantize_rows(const embq_view *values, const embq_view *rows,
                               const embq_quantize_options *options, void *stream);

/* Runs the backend's kernel for `method`, on at least one row. */
embq_status embq_run_quantizer(const embq_scope *scope, const embq_view *values, embq_method method,
                               const embq_observed *ranges, const embq_row_view *target,
                               int64_t *bad_row);

/* Quantizes checked values that lie on the scope's device, and explains a bad row. */
embq_status embq_quantize_into(const embq_scope *scope, const embq_view *values, embq_method method,
                               embq_observer *observer, const embq_row_view *target,
                               int64_t first_row);

#endif
