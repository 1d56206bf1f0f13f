#include "host/plan/costs.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/format/hot_image.h"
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

/* In proportion to the ids that name the first `rows`, in order of popularity. */
static double zipf_mass(double rows, double skew) {
  return skew == 1 ? log(2 * rows + 1) : (pow(2 * rows + 1, 1 - skew) - 1) / (1 - skew);
}

/* Of holding some rows, and reading that many of them. */
static embq_cost cost_of_rows(const embq_plan *plan, const embq_planned_table *table, int64_t rows,
                              embq_row_shape shape, double ids) {
  embq_cost cost = {.table = (double)plan->table_bytes(shape, rows),
                    .read = ids * shape.row_bytes,
                    .fetched = ids * (double)embq_max(shape.row_bytes, EMBQ_FETCH_BYTES)};
  const int64_t sets = embq_planned_sets(plan, table, rows, shape);
  if (sets == 0)
    return cost;
  const double whole = (double)table->rows;
  const double misses =
      1 - zipf_mass(table->hot_share * whole, table->skew) / zipf_mass(whole, table->skew);
  cost.host =
      rows < EMBQ_NO_TAG ? cost.table + (double)embq_hot_host_bytes(sets, rows) : EMBQ_IMPOSSIBLE;
  cost.table = (double)embq_hot_bytes(sets, embq_planned_stride(plan, shape));
  cost.missed = misses * cost.read;
  cost.fetched *= 1 + misses * (EMBQ_HOST_SLOWDOWN - 1);
  return cost;
}

/* An owner of hot rows turns its whole inbox into 64-bit row numbers. */
static double located_bytes(const embq_plan *plan, double requests) {
  return plan->has_hot_rows ? 2 * requests : 0;
}

/* What an optimizer adds for a shard that takes that share of the ids. Every rank sends its owner a
 * request and whole rows of gradients, and host/optimizer/buffers.c has the rest. */
static embq_shard_cost cost_of_training(const embq_plan *plan, const embq_planned_table *table,
                                        int64_t rows, int64_t columns) {
  enum { SORTED_BYTES = 25, RANGE_BYTES = 8 };
  if (!(plan->options.flags & EMBQ_PLAN_TRAINING))
    return (embq_shard_cost){0};
  const route_sizes route = measure_routes(plan, table, table->shape.dim, rows < table->rows);
  const double ranks = plan->options.ranks;
  const double message = route.request + route.unencoded;
  const double share = table->rows > 0 ? (double)rows / (double)table->rows : 0;
  const double uses =
      ranks * (double)table->features * (double)embq_table_capacity(table, plan->options.batch);
  const double bags = (double)table->features * (double)plan->options.batch;
  const int64_t state = (int64_t)sizeof(float) +
                        (embq_is_affine(table->shape.encoding) ? embq_round_up(columns, 4) : 0);
  const int64_t touched = embq_narrow_shape(table->shape, columns).row_bytes + state;
  const double cuts =
      columns < table->shape.dim ? ceil((double)table->shape.dim / (double)columns) : 0;
  const double ranges = cuts > 0 ? (cuts - 1) * uses * RANGE_BYTES : 0;
  /* A rank's own share of folding is counted for each shard, as a share of the table. */
  const double folding =
      share * (double)columns / table->shape.dim * (route.unencoded + bags * SORTED_BYTES);
  embq_cost owner = {.table = (double)rows * (double)state,
                     .buffer = (ranks - 1) * message +
                               uses * (SORTED_BYTES + table->shape.dim / 64.0) + ranks * bags * 5 +
                               cuts * uses * RANGE_BYTES,
                     .read = ranks * route.ids * share * (double)touched,
                     .sent = ranges - message,
                     .received = ranges + (ranks - 1) * message};
  owner.fetched = 2 * ranks * route.ids * share * (double)embq_max(touched, EMBQ_FETCH_BYTES);
  return (embq_shard_cost){{.buffer = message + route.counts + folding, .sent = message}, owner};
}

embq_shard_cost embq_cost_of_shard(const embq_plan *plan, const embq_planned_table *table,
                                   int64_t rows, int64_t columns) {
  const route_sizes route = measure_routes(plan, table, columns, rows < table->rows);
  const double ranks = plan->options.group_ranks;
  const double share = table->rows > 0 ? (double)rows / (double)table->rows : 0;
  const double both_ways = route.request + route.result;
  embq_cost owner = cost_of_rows(plan, table, rows, embq_narrow_shape(table->shape, columns),
                                 ranks * route.ids * share);
  owner.shards = 1;
  owner.unencoded = plan->options.wire == EMBQ_WIRE_INT8 ? route.unencoded : 0;
  owner.buffer =
      (ranks - 1) * both_ways + ranks * (owner.unencoded + located_bytes(plan, route.request));
  owner.sent = (ranks - 1) * route.result - route.request;
  owner.received = (ranks - 1) * route.request - route.result;
  owner.requests = rows <= INT32_MAX ? route.request : EMBQ_IMPOSSIBLE;
  owner.results = route.result;
  embq_shard_cost cost = cost_of_training(plan, table, rows, columns);
  embq_add_cost(&cost.common, &(embq_cost){.buffer = both_ways + route.counts,
                                           .sent = route.request,
                                           .received = route.result});
  embq_add_cost(&cost.owner, &owner);
  return cost;
}

embq_shard_cost embq_cost_of_idle_shard(const embq_plan *plan, const embq_planned_table *table) {
  return (embq_shard_cost){
      .owner = {.shards = 1, .table = (double)plan->table_bytes(table->shape, 0)}};
}

embq_cost embq_cost_of_replica(const embq_plan *plan, const embq_planned_table *table,
                               bool any_sharded) {
  const route_sizes route = measure_routes(plan, table, table->shape.dim, false);
  embq_cost cost =
      cost_of_rows(plan, table, table->rows, table->shape, table->rows > 0 ? route.ids : 0);
  if (embq_routes_replicas(plan->options.wire, true, any_sharded)) {
    cost.buffer = route.request + route.unencoded + located_bytes(plan, route.request);
    cost.requests = table->rows <= INT32_MAX ? route.request : EMBQ_IMPOSSIBLE;
    cost.unencoded = route.unencoded;
  }
  /* Each copy takes every rank's step, as if it were the table's one owner. */
  const embq_shard_cost step = cost_of_training(plan, table, table->rows, table->shape.dim);
  embq_add_cost(&cost, &step.owner);
  embq_add_cost(&cost, &step.common);
  cost.sent += (plan->options.ranks - 1) * step.common.sent;
  cost.buffer += (plan->options.ranks - 1) * step.common.sent;
  return cost;
}

bool embq_is_within_limits(const embq_plan *plan, const embq_cost *common, const embq_cost *owner) {
  const int32_t ranks = plan->options.group_ranks;
  return common->host + owner->host <= (double)plan->options.host_memory_bytes &&
         (plan->ignores_limits ||
          (embq_messages_fit(ranks, owner->requests, common->requests, owner->results) &&
           embq_scratch_fits(ranks * owner->unencoded + common->unencoded)));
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
    const embq_shard_cost cost =
        embq_shard_serves(table, shard)
            ? embq_cost_of_shard(plan, table, region->rows, region->columns)
            : embq_cost_of_idle_shard(plan, table);
    embq_add_cost(common, &cost.common);
    embq_add_cost(&owners[table->ranks[shard]], &cost.owner);
  }
}

embq_status embq_sum_costs(embq_plan *plan) {
  EMBQ_TRY_ALLOC(plan->costs, embq_alloc_array(plan->options.group_ranks, sizeof *plan->costs));
  bool any_sharded = false;
  for (int64_t index = 0; index < plan->count; index++)
    any_sharded |= plan->tables[index].placement != EMBQ_PLACE_REPLICATE;
  embq_cost common = {0};
  for (int64_t index = 0; index < plan->count; index++)
    embq_add_table_cost(plan, &plan->tables[index], any_sharded, &common, plan->costs);
  const int32_t ranks = plan->options.group_ranks;
  int32_t owners = 0;
  for (int32_t rank = 0; rank < ranks; rank++)
    owners += plan->costs[rank].results > 0;
  for (int32_t rank = 0; rank < ranks; rank++) {
    embq_cost *own = &plan->costs[rank];
    const double echoes = EMBQ_ECHO_BYTES * (owners + (own->results > 0 ? ranks - 2.0 : 0));
    embq_add_cost(own, &(embq_cost){.sent = echoes, .received = echoes});
    embq_add_cost(own, &common);
  }
  return EMBQ_OK;
}

embq_status embq_plan_get_cost(const embq_plan *plan, int32_t rank, embq_rank_cost *cost) {
  EMBQ_REQUIRE(plan);
  EMBQ_TRY(embq_plan_check_rank(plan, rank));
  const embq_cost *own = &plan->costs[embq_rank_in_group(plan, rank)];
  const embq_rank_cost ours = {0,
                               embq_whole_bytes(own->shards),
                               embq_whole_bytes(own->table),
                               embq_whole_bytes(own->buffer),
                               embq_whole_bytes(own->read),
                               embq_whole_bytes(own->sent),
                               embq_whole_bytes(own->received),
                               embq_whole_bytes(own->host),
                               embq_whole_bytes(own->missed),
                               embq_whole_bytes(own->fetched)};
  return embq_struct_write(cost, &ours, sizeof ours, "cost");
}
