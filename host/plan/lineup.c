#include "host/plan/lineup.h"

#include "host/base/memory.h"

#include <stdlib.h>

enum { ALWAYS = -1 };
#define NEVER INT64_MAX

embq_status embq_lineup_open(embq_lineup *lineup, const embq_plan *plan) {
  const int64_t pointer = sizeof(embq_open_table *);
  lineup->plan = plan;
  EMBQ_TRY_ALLOC(lineup->tables, embq_alloc_array(plan->count, sizeof *lineup->tables));
  EMBQ_TRY_ALLOC(lineup->candidates, embq_alloc_array(plan->count, pointer));
  EMBQ_TRY_ALLOC(lineup->bounds, embq_alloc_array(plan->count + 1, sizeof *lineup->bounds));
  EMBQ_TRY_ALLOC(lineup->given_owners, embq_alloc_array(plan->options.ranks, sizeof(embq_cost)));
  for (int order = 0; order < EMBQ_ORDERS; order++) {
    EMBQ_TRY_ALLOC(lineup->orders[order], embq_alloc_array(plan->count, pointer));
    EMBQ_TRY_ALLOC(lineup->rest[order], embq_alloc_array(plan->count, pointer));
  }
  return EMBQ_OK;
}

void embq_lineup_close(embq_lineup *lineup) {
  free(lineup->tables);
  free(lineup->candidates);
  free(lineup->bounds);
  free(lineup->given_owners);
  for (int order = 0; order < EMBQ_ORDERS; order++) {
    free(lineup->orders[order]);
    free(lineup->rest[order]);
  }
}

static int greatest_first(const void *left, const void *right) {
  const embq_open_table *a = *(embq_open_table *const *)left;
  const embq_open_table *b = *(embq_open_table *const *)right;
  if (a->key != b->key)
    return a->key > b->key ? -1 : 1;
  return (a > b) - (a < b);
}

static void sort(embq_open_table **tables, int64_t count) {
  qsort(tables, (size_t)count, sizeof(embq_open_table *), greatest_first);
}

static double mean_memory(const embq_open_table *open, double ranks) {
  return open->whole.common.buffer + embq_memory_of(&open->whole.owner) / ranks;
}

static double mean_traffic(const embq_open_table *open, double ranks) {
  return open->whole.common.sent + open->whole.owner.sent / ranks;
}

static void list_tables(embq_lineup *lineup) {
  const embq_plan *plan = lineup->plan;
  const int32_t ranks = plan->options.group_ranks;
  lineup->count = lineup->candidate_count = 0;
  lineup->given_common = (embq_cost){0};
  memset(lineup->given_owners, 0, (size_t)ranks * sizeof *lineup->given_owners);
  for (embq_planned_table *table = plan->tables; table < plan->tables + plan->count; table++) {
    if (table->shard_count > 0) {
      lineup->has_given_shards = true;
      embq_add_table_cost(plan, table, true, &lineup->given_common, lineup->given_owners);
      continue;
    }
    embq_open_table *open = &lineup->tables[lineup->count++];
    *open = (embq_open_table){table, embq_cost_of_shard(plan, table, table->rows, table->shape.dim),
                              embq_cost_of_replica(plan, table, false), NEVER, 0};
    /* The buffers of a small table's shard would take more than its copies. */
    const bool is_small =
        embq_memory_of(&open->replica) <= mean_memory(open, ranks) && !open->replica.host;
    if (table->placement == EMBQ_PLACE_REPLICATE ||
        (table->placement == EMBQ_PLACE_AUTO && (is_small || ranks == 1)))
      open->standing = ALWAYS;
    else if (table->placement == EMBQ_PLACE_AUTO)
      lineup->candidates[lineup->candidate_count++] = open;
  }
}

static void rank_tables(embq_lineup *lineup) {
  embq_open_table *tables = lineup->tables;
  embq_cost total = {.table = 1, .fetched = 1};
  for (int64_t index = 0; index < lineup->count; index++) {
    embq_add_cost(&total, &tables[index].replica);
    tables[index].key = embq_load_of(&tables[index].whole.owner) / tables[index].replica.table;
  }
  sort(lineup->candidates, lineup->candidate_count);
  for (int64_t place = 0; place < lineup->candidate_count; place++)
    lineup->candidates[place]->standing = place;
  for (int order = 0; order < EMBQ_ORDERS; order++) {
    for (int64_t index = 0; index < lineup->count; index++) {
      const embq_cost *cost = &tables[index].replica;
      lineup->orders[order][index] = &tables[index];
      tables[index].key = embq_larger(cost->table / total.table,
                                      order == EMBQ_FOR_ROOM ? 0 : cost->fetched / total.fetched);
    }
    sort(lineup->orders[order], lineup->count);
  }
}

typedef struct totals {
  double fetched; /* these three are the mean rank's */
  double traffic;
  double memory;
  double least_peak; /* of traffic: an owner gets every rank's ids, however the table is cut */
} totals;

static void add_sharded(totals *sums, const embq_open_table *open, double ranks) {
  sums->traffic += mean_traffic(open, ranks);
  sums->memory += mean_memory(open, ranks);
  sums->least_peak = embq_larger(sums->least_peak, (ranks - 1) * open->whole.common.sent);
}

/* Cutting a table only adds to each of the totals. */
static void find_bounds(embq_lineup *lineup) {
  const double ranks = lineup->plan->options.group_ranks;
  const embq_cost *given = &lineup->given_common;
  totals sums = {given->fetched, given->sent, embq_memory_of(given), 0};
  for (const embq_cost *own = lineup->given_owners;
       own < lineup->given_owners + lineup->plan->options.group_ranks; own++) {
    sums.fetched += own->fetched / ranks;
    sums.traffic += own->sent / ranks;
    sums.memory += embq_memory_of(own) / ranks;
  }
  for (const embq_open_table *open = lineup->tables; open < lineup->tables + lineup->count;
       open++) {
    /* Only in training do a table's copies read more in all than its shards. */
    sums.fetched += lineup->plan->options.flags & EMBQ_PLAN_TRAINING
                        ? open->whole.owner.fetched / ranks
                        : open->replica.fetched;
    if (open->standing == NEVER)
      add_sharded(&sums, open, ranks);
    else if (open->standing == ALWAYS)
      sums.memory += open->replica.table;
  }
  for (int64_t replicas = lineup->candidate_count; replicas >= 0; replicas--) {
    lineup->bounds[replicas] =
        (embq_bound){sums.fetched + EMBQ_LINK_SLOWDOWN * embq_larger(sums.traffic, sums.least_peak),
                     sums.memory};
    if (replicas > 0)
      add_sharded(&sums, lineup->candidates[replicas - 1], ranks);
  }
  double copies = 0;
  for (int64_t replicas = 1; replicas <= lineup->candidate_count; replicas++) {
    copies += lineup->candidates[replicas - 1]->replica.table;
    lineup->bounds[replicas].memory += copies;
  }
}

void embq_line_up(embq_lineup *lineup) {
  list_tables(lineup);
  rank_tables(lineup);
  find_bounds(lineup);
}

static void count_common(embq_lineup *lineup, int64_t replicas) {
  const embq_plan *plan = lineup->plan;
  const bool any_sharded = lineup->rest_count > 0 || lineup->has_given_shards;
  lineup->common = lineup->given_common;
  for (const embq_open_table *open = lineup->tables; open < lineup->tables + lineup->count;
       open++) {
    if (open->standing >= replicas)
      continue;
    const embq_cost cost = embq_cost_of_replica(plan, open->table, any_sharded);
    embq_add_cost(&lineup->common, &cost);
  }
}

void embq_choose_replicas(embq_lineup *lineup, int64_t replicas) {
  for (int order = 0; order < EMBQ_ORDERS; order++) {
    lineup->rest_count = 0;
    for (int64_t index = 0; index < lineup->count; index++)
      if (lineup->orders[order][index]->standing >= replicas)
        lineup->rest[order][lineup->rest_count++] = lineup->orders[order][index];
  }
  count_common(lineup, replicas);
  lineup->promised = lineup->load = lineup->fetched = lineup->most_fetched = 0;
  for (int64_t index = 0; index < lineup->rest_count; index++) {
    const embq_shard_cost *whole = &lineup->rest[0][index]->whole;
    lineup->promised += whole->common.buffer;
    lineup->load += embq_load_of(&whole->owner);
    lineup->fetched += whole->owner.fetched;
    lineup->most_fetched = embq_larger(lineup->most_fetched, whole->owner.fetched);
  }
  for (int32_t rank = 0; rank < lineup->plan->options.group_ranks; rank++) {
    lineup->load += embq_load_of(&lineup->given_owners[rank]);
    lineup->fetched += lineup->given_owners[rank].fetched;
  }
}
