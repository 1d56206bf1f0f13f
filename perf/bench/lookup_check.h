/* Holds a lookup's output to plain arithmetic on decoded rows, in double precision. */
#ifndef EMBQ_PERF_LOOKUP_CHECK_H
#define EMBQ_PERF_LOOKUP_CHECK_H

#include "perf/models/model.h"

/* `output` is this rank's for batch 0, on any device. `bags` has room for any feature. */
embq_status perf_check_lookup(const perf_model *model, const embq_plan *plan, const perf_bags *bags,
                              embq_view output);

#endif
