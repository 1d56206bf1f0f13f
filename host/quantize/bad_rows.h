/* Saying what is wrong with a row that a kernel refused. Kernels report only its number. */
#ifndef EMBQ_QUANTIZE_BAD_ROWS_H
#define EMBQ_QUANTIZE_BAD_ROWS_H

#include "host/device/scope.h"

/* Both fail: with EMBQ_ERROR_VALUE, unless the row cannot be fetched. `first_row` is what the
 * message calls row 0. `ranges` may be NULL. */

embq_status embq_explain_bad_values(const embq_scope *scope, const embq_view *values,
                                    const embq_observed *ranges, embq_format format, int64_t row,
                                    int64_t first_row);

embq_status embq_explain_bad_codes(const embq_scope *scope, const embq_prepack_source *source,
                                   embq_row_shape shape, int64_t row, int64_t first_row);

#endif
