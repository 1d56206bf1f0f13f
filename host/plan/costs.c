#include "host/plan/costs.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/format/portable.h"
#include "host/plan/messages.h"

/* For one rank's batch, over all the table's features. */
typedef struct route_sizes {
  double ids;
  double request;
  double result;
  double unencoded; /* the result as fp32 */
  double counts;
} route_sizes;

static route_sizes measure_routes(const embq_plan *plan, const embq_planned_table *table,
                                  int64_t columns, bool partial) {
  const double features = (double)table->features;
  const double samples = features * (double)plan->options.batch;
  const double ids = features * (double)embq_table_capacity(table, plan->options.batch);
  const double unweighted = 4 * (samples + features + ids);
  const bool weighted = plan->options.flags & EMBQ_PLAN_WEIGHTED;
  const embq_format format = embq_result_format(plan->options.wire, partial);
  return (route_sizes){
      fmin(ids, features * (double)embq_id_capacity(plan->options.batch, table->ids_per_bag)),
      unweighted + (weighted ? 4 * ids : 0), samples * (double)embq_result_bytes(format, columns),
      samples * (double)embq_result_bytes(EMBQ_FORMAT_FP32, columns), partial ? 4 * samples : 0};
}

static double fetch_bytes(embq_row_shape shape) {
  return (double)embq_max(shape.row_bytes, EMBQ_FETCH_BYTES);
}

embq_shard_cost embq_cost_of_shard(const embq_plan *plan, const embq_planned_table *table,
                                   int64_t rows, int64_t columns) {
  const embq_row_shape shape = embq_narrow_shape(table->shape, columns);
  const route_sizes route = measure_routes(plan, table, columns, rows < table->rows);
  const double ranks = plan->options.ranks;
  const double share = table->rows > 0 ? (double)rows / (double)table->rows : 0;
  const double scratch = plan->options.wire == EMBQ_WIRE_INT8 ? route.unencoded : 0;
  const double both_ways = route.request + route.result;
  return (embq_shard_cost){.common = {.buffer = both_ways + route.counts,
                                      .sent = route.request,
                                      .received = route.result},
                           .owner = {.shards = 1,
                                     .table = (double)plan->table_bytes(shape, rows),
                                     .buffer = (ranks - 1) * both_ways + ranks * scratch,
                                     .read = ranks * route.ids * share * shape.row_bytes,
                                     .sent = (ranks - 1) * route.result - route.request,
                                     .received = (ranks - 1) * route.request - route.result,
                                     .fetched = ranks * route.ids * share * fetch_bytes(shape)}};
}

embq_cost embq_cost_of_replica(const embq_plan *plan, const embq_planned_table *table,
                               bool any_sharded) {
  const route_sizes route = measure_routes(plan, table, table->shape.dim, false);
  const bool is_routed = embq_routes_replicas(plan->options.wire, true, any_sharded);
  return (embq_cost){.table = (double)plan->table_bytes(table->shape, table->rows),
                     .buffer = is_routed ? route.request + route.unencoded : 0,
                     .read = table->rows > 0 ? route.ids * table->shape.row_bytes : 0,
                     .fetched = table->rows > 0 ? route.ids * fetch_bytes(table->shape) : 0};
}

void embq_add_table_cost(const embq_plan *plan, const embq_planned_table *table, bool any_sharded,
                         embq_cost *common, embq_cost *owners) {
  if (table->placement == EMBQ_PLACE_REPLICATE) {
    const embq_cost cost = embq_cost_of_replica(plan, table, any_sharded);
    embq_add_cost(common, &cost);
    return;
  }
  for (int64_t shard = 0; shard < table->shard_count; shard++) {
    const embq_region *region = &table->regions[shard];
    embq_shard_cost cost = embq_cost_of_shard(plan, table, region->rows, region->columns);
    if (!embq_shard_serves(table, shard))
      cost = (embq_shard_cost){.owner = {.shards = 1, .table = cost.owner.table}};
    embq_add_cost(common, &cost.common);
    embq_add_cost(&owners[table->ranks[shard]], &cost.owner);
  }
}

embq_status embq_sum_costs(embq_plan *plan) {
  EMBQ_TRY_ALLOC(plan->costs, embq_alloc_array(plan->options.ranks, sizeof *plan->costs));
  bool any_sharded = false;
  for (int64_t index = 0; index < plan->count; index++)
    any_sharded |= plan->tables[index].placement != EMBQ_PLACE_REPLICATE;
  embq_cost common = {0};
  for (int64_t index = 0; index < plan->count; index++)
    embq_add_table_cost(plan, &plan->tables[index], any_sharded, &common, plan->costs);
  for (int32_t rank = 0; rank < plan->options.ranks; rank++)
    embq_add_cost(&plan->costs[rank], &common);
  return EMBQ_OK;
}

embq_status embq_plan_get_cost(const embq_plan *plan, int32_t rank, embq_rank_cost *cost) {
  EMBQ_REQUIRE(plan);
  EMBQ_TRY(embq_plan_check_rank(plan, rank));
  const embq_cost *own = &plan->costs[rank];
  const embq_rank_cost ours = {0,
                               embq_whole_bytes(own->shards),
                               embq_whole_bytes(own->table),
                               embq_whole_bytes(own->buffer),
                               embq_whole_bytes(own->read),
                               embq_whole_bytes(own->sent),
                               embq_whole_bytes(own->received)};
  return embq_struct_write(cost, &ours, sizeof ours, "cost");
}
