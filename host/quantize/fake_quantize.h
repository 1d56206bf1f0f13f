/* Quantizing rows that ids name, within an observer's ranges. */
#ifndef EMBQ_QUANTIZE_FAKE_QUANTIZE_H
#define EMBQ_QUANTIZE_FAKE_QUANTIZE_H

#include "host/quantize/observer.h"

/* Fills `rows` from checked views on the scope's device. `ids` may have no dtype. `observer` is
 * locked, or is NULL for the rows' own ranges. Errors name a row by its id. */
embq_status embq_quantize_named_rows(const embq_scope *scope, embq_method method,
                                     embq_observer *observer, const embq_view *values,
                                     const embq_view *ids, const embq_row_view *rows);

#endif
