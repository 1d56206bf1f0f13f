/* What a shard costs the ranks of its group in memory, work and traffic. */
#ifndef EMBQ_PLAN_COSTS_H
#define EMBQ_PLAN_COSTS_H

#include "host/plan/plan.h"

/* A GPU fetches this much for a row, however narrow. */
enum { EMBQ_FETCH_BYTES = 64 };

/* Roughly how many times faster a GPU reads its own memory than the host's. */
enum { EMBQ_HOST_SLOWDOWN = 60 };

/* A limit that is passed shows as a cost of at least this. */
#define EMBQ_IMPOSSIBLE 0x1p90

typedef struct embq_shard_cost {
  embq_cost common; /* to every rank */
  embq_cost owner;  /* to its owner, on top of that */
} embq_shard_cost;

embq_shard_cost embq_cost_of_shard(const embq_plan *plan, const embq_planned_table *table,
                                   int64_t rows, int64_t columns);

/* To every rank. `any_sharded` is of the whole plan. */
embq_cost embq_cost_of_replica(const embq_plan *plan, const embq_planned_table *table,
                               bool any_sharded);

/* Of a row shard with no rows, which is never asked for any. */
embq_shard_cost embq_cost_of_idle_shard(const embq_plan *plan, const embq_planned_table *table);

/* Whether a lookup takes what a rank serves, and the host has room for its rows. */
bool embq_is_within_limits(const embq_plan *plan, const embq_cost *common, const embq_cost *owner);

/* Adds what a placed table costs. `owners` has an entry for each rank of a group. */
void embq_add_table_cost(const embq_plan *plan, const embq_planned_table *table, bool any_sharded,
                         embq_cost *common, embq_cost *owners);

/* Fills plan->costs, once every table is placed. */
embq_status embq_sum_costs(embq_plan *plan);

static inline void embq_add_cost(embq_cost *total, const embq_cost *part) {
  total->shards += part->shards;
  total->table += part->table;
  total->buffer += part->buffer;
  total->read += part->read;
  total->sent += part->sent;
  total->received += part->received;
  total->fetched += part->fetched;
  total->host += part->host;
  total->missed += part->missed;
  total->requests += part->requests;
  total->results += part->results;
  total->unencoded += part->unencoded;
}

static inline double embq_memory_of(const embq_cost *cost) {
  return cost->table + cost->buffer;
}

static inline double embq_larger(double a, double b) {
  return a > b ? a : b;
}

/* In proportion to the time of its reads, and then of its busier direction. */
static inline double embq_load_of(const embq_cost *cost) {
  return cost->fetched +
         EMBQ_LINK_SLOWDOWN * embq_larger(0, embq_larger(cost->sent, cost->received));
}

static inline int64_t embq_whole_bytes(double bytes) {
  return bytes < 0x1p62 ? (int64_t)(bytes + 0.5) : INT64_C(1) << 62;
}

#endif
