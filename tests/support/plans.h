/* Short ways to make plans and to read them. */
#ifndef EMBQ_TESTS_PLANS_H
#define EMBQ_TESTS_PLANS_H

#include "tests/support/models.h"

#define GB INT64_C(1000000000)

embq_plan *planned(const embq_plan_table *tables, int64_t count, const embq_plan_options *options);
embq_plan_table table_of(const embq_plan *plan, int64_t index);
embq_plan_options options_of(const embq_plan *plan);
embq_rank_cost rank_cost(const embq_plan *plan, int32_t rank);
char *json_of(const embq_plan *plan);

typedef struct summary {
  double mean_sent;
  double busiest_over_mean; /* in reads */
  double most_traffic;
  double objective;
} summary;

/* It also checks that the shards cover each table, and that every rank has room. */
summary summarize(const embq_plan *plan);

#endif
