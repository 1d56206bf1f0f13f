/* Choosing where tables lie. */
#ifndef EMBQ_PLAN_PLANNER_H
#define EMBQ_PLAN_PLANNER_H

#include "host/plan/plan.h"

/* Gives every table its shards, and the plan its costs. */
embq_status embq_run_planner(embq_plan *plan);

#endif
