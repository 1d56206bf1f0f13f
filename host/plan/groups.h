/* The sizes that a plan's groups may have. */
#ifndef EMBQ_PLAN_GROUPS_H
#define EMBQ_PLAN_GROUPS_H

#include "embq/plan.h"

/* It passes 0, which leaves the choice to the planner. */
embq_status embq_check_group_ranks(const embq_plan_options *options);

/* The least size above `size` that the planner should try, or 0. */
int32_t embq_next_group_size(const embq_plan_options *options, int32_t size);

#endif
