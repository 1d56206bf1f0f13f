/* What a shard costs the ranks in memory, work and traffic. */
#ifndef EMBQ_PLAN_COSTS_H
#define EMBQ_PLAN_COSTS_H

#include "host/plan/plan.h"

/* A GPU fetches this much for a row, however narrow. */
enum { EMBQ_FETCH_BYTES = 64 };

typedef struct embq_shard_cost {
  embq_cost common; /* to every rank */
  embq_cost owner;  /* to its owner, on top of that */
} embq_shard_cost;

embq_shard_cost embq_cost_of_shard(const embq_plan *plan, const embq_planned_table *table,
                                   int64_t rows, int64_t columns);

/* To every rank. `any_sharded` is of the whole plan. */
embq_cost embq_cost_of_replica(const embq_plan *plan, const embq_planned_table *table,
                               bool any_sharded);

/* Adds what a placed table costs. `owners` has an entry for each rank. */
void embq_add_table_cost(const embq_plan *plan, const embq_planned_table *table, bool any_sharded,
                         embq_cost *common, embq_cost *owners);

/* Fills plan->costs, once every table is placed. */
embq_status embq_sum_costs(embq_plan *plan);

static inline void embq_add_cost(embq_cost *total, const embq_cost *part) {
  *total = (embq_cost){total->shards + part->shards,  total->table + part->table,
                       total->buffer + part->buffer,  total->read + part->read,
                       total->sent + part->sent,      total->received + part->received,
                       total->fetched + part->fetched};
}

static inline double embq_memory_of(const embq_cost *cost) {
  return cost->table + cost->buffer;
}

static inline int64_t embq_whole_bytes(double bytes) {
  return bytes < 0x1p62 ? (int64_t)(bytes + 0.5) : INT64_C(1) << 62;
}

#endif
