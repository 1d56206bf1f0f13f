/* What embq_quantize shares with the table constructors. */
#ifndef EMBQ_QUANTIZE_ROWS_H
#define EMBQ_QUANTIZE_ROWS_H

#include "host/device/scope.h"

/* Checks the options that say how to quantize, and what to call the rows. */
embq_status embq_check_method(embq_method method, const embq_observer *observer, int64_t first_row);

/* Runs the backend's kernel for `method`, on at least one row. */
embq_status embq_run_quantizer(const embq_scope *scope, const embq_view *values, embq_method method,
                               const embq_observed *ranges, const embq_row_view *target,
                               int64_t *bad_row);

/* Quantizes checked values that lie on the scope's device, and explains a bad row. */
embq_status embq_quantize_into(const embq_scope *scope, const embq_view *values, embq_method method,
                               embq_observer *observer, const embq_row_view *target,
                               int64_t first_row);

#endif
