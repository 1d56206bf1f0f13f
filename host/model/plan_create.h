/* Making a plan, which needs the devices' table layouts. */
#ifndef EMBQ_MODEL_PLAN_CREATE_H
#define EMBQ_MODEL_PLAN_CREATE_H

#include "embq/plan.h"

#include <stdbool.h>

/* embq_plan_create, which may pass over the limits of a lookup's batch. */
embq_status embq_make_plan(embq_plan **plan, const embq_plan_table *tables, int64_t count,
                           const embq_plan_options *options, bool ignores_limits);

#endif
