/* Choosing formats to fit a size. */
#ifndef EMBQ_CONVERT_BUDGET_H
#define EMBQ_CONVERT_BUDGET_H

#include "host/convert/conversion.h"

/* Gives the listed tables that are not settled the formats with the least sum of errors over their
 * rows, such that all tables fit in the options' budget, and notes the choice. */
embq_status embq_fit_budget(embq_conversion *conversion);

#endif
