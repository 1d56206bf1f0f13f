#include "host/plan/hot_shares.h"

#include "host/base/memory.h"

#include <stdlib.h>

enum { MOST_HALVINGS = 12 };

typedef struct embq_hot_step {
  embq_planned_table *table;
  double share;
  double freed;
  double host; /* the table then takes */
  double price;
} hot_step;

static int cheapest_first(const void *left, const void *right) {
  const hot_step *a = left;
  const hot_step *b = right;
  if (a->price != b->price)
    return a->price < b->price ? -1 : 1;
  if (a->table != b->table)
    return a->table < b->table ? -1 : 1;
  return (a->share < b->share) - (a->share > b->share);
}

static void list_steps(embq_hot_steps *steps, embq_planned_table *table) {
  embq_planned_table trial = *table;
  embq_cost before = embq_cost_of_replica(steps->plan, &trial, false);
  double price = 0;
  for (int halvings = 1; halvings <= MOST_HALVINGS; halvings++) {
    trial.hot_share = ldexp(1, -halvings);
    const embq_cost after = embq_cost_of_replica(steps->plan, &trial, false);
    const double freed = before.table - after.table;
    if (freed <= 0)
      continue;
    price = embq_larger(price, (after.fetched - before.fetched) / freed);
    steps->items[steps->count++] =
        (hot_step){table, trial.hot_share, freed,
                   (double)steps->plan->table_bytes(table->shape, table->rows), price};
    before = after;
  }
}

embq_status embq_hot_steps_open(embq_hot_steps *steps, embq_plan *plan) {
  steps->plan = plan;
  if (!plan->options.host_memory_bytes)
    return EMBQ_OK;
  EMBQ_TRY_ALLOC(steps->items, embq_alloc_array(plan->count * MOST_HALVINGS, sizeof(hot_step)));
  for (embq_planned_table *table = plan->tables; table < plan->tables + plan->count; table++) {
    steps->all_bytes += embq_cost_of_replica(plan, table, false).table;
    if (table->shard_count == 0 && !table->has_given_share)
      list_steps(steps, table);
  }
  qsort(steps->items, (size_t)steps->count, sizeof(hot_step), cheapest_first);
  return EMBQ_OK;
}

void embq_hot_steps_close(embq_hot_steps *steps) {
  free(steps->items);
}

void embq_first_hot_level(embq_hot_steps *steps) {
  embq_plan *plan = steps->plan;
  while (steps->taken > 0)
    steps->items[--steps->taken].table->hot_share = 0;
  steps->bytes = steps->all_bytes;
  steps->lacked_room = false;
  /* Some is left for the counts of rows, and for shards that do not divide evenly. */
  steps->host_room = 0.95 * (double)plan->options.host_memory_bytes * plan->options.group_ranks;
  plan->has_hot_rows = false;
  for (int64_t index = 0; index < plan->count; index++)
    plan->has_hot_rows |= plan->tables[index].hot_share > 0;
}

bool embq_next_hot_level(embq_hot_steps *steps, double kept) {
  const double before = steps->bytes;
  while (steps->taken < steps->count && steps->bytes > kept * before) {
    const hot_step *step = &steps->items[steps->taken++];
    const double added = step->table->hot_share > 0 ? 0 : step->host;
    steps->lacked_room |= added > steps->host_room;
    if (added > steps->host_room)
      continue;
    steps->host_room -= added;
    steps->bytes -= step->freed;
    step->table->hot_share = step->share;
    steps->plan->has_hot_rows = true;
  }
  return steps->bytes < before;
}
