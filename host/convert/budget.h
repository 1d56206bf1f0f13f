/* `quantize --budget`. */
#ifndef EMBQ_CONVERT_BUDGET_H
#define EMBQ_CONVERT_BUDGET_H

#include "host/convert/conversion.h"

/* Gives the drafted tables that are not settled the formats with the least sum of errors over their
 * rows, such that all tables fit in `bytes`, and prints them. */
embq_status cli_fit_budget(cli_conversion *conversion, embq_method method, int64_t bytes);

#endif
