/* The ranges from which the `mse` search starts. */
#ifndef EMBQ_FORMAT_MSE_STARTS_H
#define EMBQ_FORMAT_MSE_STARTS_H

#include "host/format/formats.h"

enum { EMBQ_MSE_STARTS = 16, EMBQ_MSE_CUT_UNITS = 8192 };

/* How much each cuts off the low and the high end of a row's range, which is EMBQ_MSE_CUT_UNITS
 * long. A negative cut widens it. */
typedef struct embq_mse_starts {
  int16_t cuts[EMBQ_MSE_STARTS][2];
} embq_mse_starts;

/* `shape` has codes. */
const embq_mse_starts *embq_mse_starts_for(const embq_row_shape *shape);

#endif
