#include "tests/support/plans.h"

#include <math.h>
#include <stdlib.h>

embq_plan *planned(const embq_plan_table *tables, int64_t count, const embq_plan_options *options) {
  embq_plan *plan;
  OK(embq_plan_create(&plan, tables, count, options));
  return owned_plan(plan);
}

embq_plan_table table_of(const embq_plan *plan, int64_t index) {
  embq_plan_table table = {.struct_size = sizeof table};
  OK(embq_plan_get_table(plan, index, &table));
  return table;
}

embq_plan_options options_of(const embq_plan *plan) {
  embq_plan_options options = {.struct_size = sizeof options};
  OK(embq_plan_get_options(plan, &options));
  return options;
}

embq_rank_cost rank_cost(const embq_plan *plan, int32_t rank) {
  embq_rank_cost cost = {.struct_size = sizeof cost};
  OK(embq_plan_get_cost(plan, rank, &cost));
  return cost;
}

char *json_of(const embq_plan *plan) {
  char *json;
  OK(embq_plan_to_json(plan, &json));
  char *kept = memcpy(temporary((int64_t)strlen(json) + 1), json, strlen(json));
  free(json);
  return kept;
}

summary summarize(const embq_plan *plan) {
  const embq_plan_options options = options_of(plan);
  int64_t *least_bytes = temporary(options.ranks * INT64_C(8));
  for (int64_t index = 0; index < embq_plan_count(plan); index++) {
    const embq_plan_table table = table_of(plan, index);
    const bool by_column = table.placement == EMBQ_PLACE_COLUMN;
    int64_t left = table.placement == EMBQ_PLACE_REPLICATE ? 0 : by_column ? table.dim : table.rows;
    for (int64_t shard = 0; shard < table.shard_count; left -= table.sizes[shard++])
      least_bytes[table.ranks[shard]] +=
          (by_column ? table.rows : table.sizes[shard]) *
          oracle_row_bytes(table.format, by_column ? table.sizes[shard] : table.dim);
    cr_assert(left == 0 && table.placement != EMBQ_PLACE_AUTO);
  }
  double sent = 0;
  double received = 0;
  double read = 0;
  double busiest = 0;
  double costliest = 0;
  double traffic = 0;
  for (int32_t rank = 0; rank < options.ranks; rank++) {
    const embq_rank_cost cost = rank_cost(plan, rank);
    cr_assert(cost.table_bytes + cost.host_bytes >= least_bytes[rank % options.group_ranks]);
    cr_assert(cost.host_bytes <= options.host_memory_bytes);
    cr_assert(!options.rank_memory_bytes ||
              cost.table_bytes + cost.buffer_bytes <= options.rank_memory_bytes[rank]);
    sent += (double)cost.sent_bytes;
    received += (double)cost.received_bytes;
    read += (double)cost.read_bytes;
    busiest = fmax(busiest, (double)cost.read_bytes);
    costliest = fmax(costliest, (double)cost.read_cost);
    traffic = fmax(traffic, (double)embq_max(cost.sent_bytes, cost.received_bytes));
  }
  cr_assert(sent == received);
  return (summary){sent / options.ranks, busiest * options.ranks / read, traffic,
                   costliest + EMBQ_LINK_SLOWDOWN * traffic};
}
