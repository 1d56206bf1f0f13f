/* The planner's groups, its use of host memory, and what it promises of any model. */
#include "host/lookup/exchange_buffers.h"
#include "host/plan/messages.h"
#include "tests/support/mlperf.h"
#include "tests/support/plans.h"

#include <math.h>

Test(many_ranks, mlperf_is_balanced_at_16_to_512_ranks_in_groups_that_follow_the_hosts) {
  const embq_plan_table *tables = mlperf_tables(1);
  const int32_t hosts[] = {0, 4, 8};
  for (int32_t ranks = 16; ranks <= 512; ranks += 16) {
    const int32_t host = hosts[ranks / 16 % 3];
    const embq_plan *plan =
        planned(tables, MLPERF_TABLES,
                PLANNING(ranks, EMBQ_WIRE_FP16, .memory_bytes = 4 * GB, .gpus_per_host = host));
    const summary all = summarize(plan);
    cr_assert(all.busiest_over_mean <= 1.35 && all.most_traffic <= 130e6, "%d ranks: %g, %g", ranks,
              all.busiest_over_mean, all.most_traffic);
    cr_assert(host == 0 || options_of(plan).group_ranks % host == 0);
  }
}

Test(many_ranks, a_group_is_whole_hosts_or_lies_within_one) {
  const embq_plan_table *tables = mlperf_tables(1);
  for (int32_t host = 3; host <= 7; host++) {
    const embq_plan *plan = planned(
        tables, MLPERF_TABLES, PLANNING(16 * host, .memory_bytes = 5 * GB, .gpus_per_host = host));
    const int32_t group = options_of(plan).group_ranks;
    cr_assert(group % host == 0 && group < 16 * host, "%d in hosts of %d", group, host);
  }
  embq_plan *plan;
  REFUSED(embq_plan_create(&plan, tables, 1, PLANNING(24, .group_ranks = 6, .gpus_per_host = 4)),
          "straddle hosts of 4");
  REFUSED(embq_plan_create(&plan, tables, 1, PLANNING(24, .group_ranks = 5)), "groups of 5");
}

Test(many_ranks, groups_and_hot_shares_survive_json) {
  const embq_plan *plan = planned(mlperf_tables(1), MLPERF_TABLES,
                                  PLANNING(32, .memory_bytes = GB, .host_memory_bytes = 20 * GB));
  const char *json = json_of(plan);
  MENTIONS(json, "\"version\": 1", "\"group_ranks\"", "\"hot_share\"", "\"host_memory_bytes\"");
  cr_assert(strcmp(json_of(plan_of(json, NULL)), json) == 0);
}

Test(many_ranks, a_released_program_or_placement_still_gets_one_group) {
  embq_plan_table *tables = mlperf_tables(1);
  embq_plan_options options = {sizeof options, 32, .memory_bytes = 4 * GB};
  cr_assert(options_of(planned(tables, MLPERF_TABLES, &options)).group_ranks < 32);
  options.struct_size = offsetof(embq_plan_options, host_memory_bytes);
  cr_assert(options_of(planned(tables, MLPERF_TABLES, &options)).group_ranks == 32);
  options.struct_size = sizeof options;
  tables[1].placement = EMBQ_PLACE_ROW;
  const embq_plan *plan = planned(tables, MLPERF_TABLES, &options);
  cr_assert(options_of(plan).group_ranks == 32 && table_of(plan, 1).shard_count == 32);
  cr_assert(!strstr(json_of(plan), "group_ranks"));
}

Test(many_ranks, hot_rows_are_planned_only_with_host_memory_and_go_where_misses_cost_least) {
  embq_plan_table tables[] = {{sizeof *tables, "busy", 10000000, 112, .ids_per_bag = 50},
                              {sizeof *tables, "idle", 10000000, 112, .ids_per_bag = 1}};
  embq_plan_options options = {sizeof options, 1, .memory_bytes = 2 * GB};
  embq_plan *plan;
  FAILS(embq_plan_create(&plan, tables, 2, &options), EMBQ_ERROR_MEMORY, "not fit");
  options.host_memory_bytes = GB;
  FAILS(embq_plan_create(&plan, tables, 2, &options), EMBQ_ERROR_MEMORY,
        "host memory is too small");
  options.host_memory_bytes = 10 * GB;
  plan = planned(tables, 2, &options);
  summarize(plan);
  cr_assert(table_of(plan, 0).hot_share == 1 && table_of(plan, 1).hot_share < 1);
  const embq_rank_cost cost = rank_cost(plan, 0);
  cr_assert(cost.host_bytes > 1.28 * GB && cost.host_bytes < 1.4 * GB && cost.missed_bytes > 0);
  cr_assert(fabs((double)(cost.read_cost - cost.read_bytes) / (double)cost.missed_bytes - 59) < 1);

  tables[1].skew = 0.5;
  cr_assert(rank_cost(planned(tables, 2, &options), 0).missed_bytes > 3 * cost.missed_bytes);
  options.memory_bytes = 3 * GB;
  cr_assert(rank_cost(planned(tables, 2, &options), 0).host_bytes == 0);
  tables[1].hot_share = 0.1;
  options.host_memory_bytes = GB;
  FAILS(embq_plan_create(&plan, tables, 2, &options), EMBQ_ERROR_MEMORY, "host memory");
  options.host_memory_bytes = 0;
  REFUSED(embq_plan_create(&plan, tables, 2, &options), "'idle'", "host");
}

typedef struct model {
  embq_plan_table *tables;
  int64_t count;
  double bytes;
  embq_plan_options options;
} model;

#define ONE_OF(random, ...)                                                                        \
  NUMBERS(__VA_ARGS__).at[embq_random_below(random, NUMBERS(__VA_ARGS__).count)]

static model draw_model(embq_random *random) {
  model made = {.count = ONE_OF(random, 1, 2, 3, 5, 10, 26, 40)};
  made.tables = temporary(made.count * (int64_t)sizeof *made.tables);
  for (embq_plan_table *table = made.tables; table < made.tables + made.count; table++) {
    *table = (embq_plan_table){sizeof *table,
                               text_of("t%d", (int)(table - made.tables)),
                               (int64_t)pow(10, 3 + (double)embq_random_below(random, 550) / 100),
                               ONE_OF(random, 4, 64, 128, 256, 1024),
                               (embq_format)embq_random_below(random, format_count()),
                               .ids_per_bag = (double)ONE_OF(random, 1, 1, 2, 5, 20, 100),
                               .features = ONE_OF(random, 1, 1, 1, 3)};
    made.bytes += (double)(table->rows * embq_row_bytes(table->format, table->dim));
  }
  made.options = (embq_plan_options){
      sizeof made.options, (int32_t)ONE_OF(random, 2, 3, 4, 8, 12, 16, 32),
      (embq_wire)random_between(random, EMBQ_WIRE_FP32, EMBQ_WIRE_INT8),
      ONE_OF(random, 256, 2048, 8192), .flags = ONE_OF(random, 0, EMBQ_PLAN_WEIGHTED)};
  return made;
}

Test(many_ranks, more_memory_never_gives_a_plan_that_is_over_5_percent_worse) {
  int gains = 0;
  for (int seed = 0; seed < 60; seed++) {
    embq_random random = {(uint64_t)seed};
    model drawn = draw_model(&random);
    drawn.options.host_memory_bytes = seed % 3 ? 0 : (int64_t)drawn.bytes;
    double best = INFINITY;
    for (int step = seed % 3 ? 0 : -12; step <= 24; step++) {
      trying("seed %d, step %d", seed, step);
      drawn.options.memory_bytes = (int64_t)(drawn.bytes / drawn.options.ranks * pow(1.17, step));
      embq_plan *plan;
      const bool fits =
          embq_plan_create(&plan, drawn.tables, drawn.count, &drawn.options) == EMBQ_OK;
      const double objective = fits ? summarize(plan).objective : INFINITY;
      embq_plan_free(plan);
      cr_assert(objective <= 1.05 * best, "%s: %g after %g", what_is_tried(), objective, best);
      gains += best < INFINITY && objective < 0.95 * best;
      best = fmin(best, objective);
    }
  }
  cr_assert(gains > 60, "%d", gains);
}

static embq_status refuse_memory(int64_t bytes, void **memory) {
  (void)bytes;
  *memory = NULL;
  return EMBQ_ERROR_MEMORY;
}

/* A lookup over all the plan's features makes its checks, up to where it would allocate. */
static bool lookup_accepts(const embq_plan *plan) {
  enum { MOST_FEATURES = 120 };
  embq_feature_spec features[MOST_FEATURES] = {0};
  embq_routed_feature routed[MOST_FEATURES] = {0};
  embq_lookup_spec lookup = {.features = features, .pooled = true};
  const embq_plan_options *options = &plan->options;
  bool any_sharded = false;
  for (int64_t index = 0; index < plan->count; index++)
    any_sharded |= plan->tables[index].placement != EMBQ_PLACE_REPLICATE;
  for (const embq_planned_table *table = plan->tables; table < plan->tables + plan->count;
       table++) {
    const int64_t capacity = embq_table_capacity(table, options->batch);
    const bool is_routed = table->placement != EMBQ_PLACE_REPLICATE ||
                           embq_routes_replicas(options->wire, true, any_sharded);
    if (capacity > EMBQ_MAX_ID_CAPACITY)
      return false;
    for (int64_t feature = 0; feature < table->features; feature++)
      routed[lookup.feature_count++] = (embq_routed_feature){
          is_routed ? table : NULL, temporary(table->shard_count * (int64_t)sizeof(embq_storage)),
          capacity, (int32_t)options->batch};
  }
  embq_device_ops device = *embq_cpu_backend.device;
  device.alloc = refuse_memory;
  const embq_scope scope = {&(embq_backend){.device = &device}, .device = embq_cpu()};
  bool accepts = true;
  for (int32_t rank = 0; rank < options->group_ranks && accepts; rank++) {
    const embq_exchange_spec spec = {&lookup,
                                     routed,
                                     options->wire,
                                     0,
                                     rank,
                                     options->group_ranks,
                                     (int32_t)options->batch,
                                     options->flags & EMBQ_PLAN_WEIGHTED};
    embq_exchange_buffers buffers = {0};
    accepts = embq_exchange_buffers_create(&buffers, &spec, &scope) != EMBQ_ERROR_ARGUMENT;
    embq_exchange_buffers_free(&buffers);
  }
  return accepts;
}

Test(many_ranks, a_lookup_accepts_every_plan_that_the_planner_does) {
  int accepted = 0;
  int spared = 0; /* a plan that paid no heed to the limits would have been refused */
  for (int seed = 0; seed < 200; seed++) {
    trying("seed %d", seed);
    embq_random random = {(uint64_t)seed};
    model drawn = draw_model(&random);
    drawn.options.ranks = (int32_t)ONE_OF(&random, 7, 16, 64, 127);
    drawn.options.group_ranks = seed % 2 ? drawn.options.ranks : 0;
    drawn.options.batch = INT64_C(1) << random_between(&random, 13, 20);
    drawn.options.memory_bytes = (int64_t)drawn.bytes / 2 + ONE_OF(&random, 0, 20, 80) * GB;
    for (int64_t index = 0; index < drawn.count && seed % 4 == 1; index++)
      drawn.tables[index].placement =
          (embq_placement)ONE_OF(&random, 0, EMBQ_PLACE_TABLE, EMBQ_PLACE_ROW);
    for (int heeds = 1; heeds >= 0; heeds--) {
      embq_plan *plan;
      drawn.options.flags |= heeds ? 0 : EMBQ_PLAN_SEPARATE_LOOKUPS;
      if (embq_plan_create(&plan, drawn.tables, drawn.count, &drawn.options) != EMBQ_OK)
        continue;
      const bool accepts = lookup_accepts(plan);
      cr_assert(accepts || !heeds, "%s", what_is_tried());
      accepted += heeds && rank_cost(plan, 0).sent_bytes > 0;
      spared += !accepts;
      embq_plan_free(plan);
    }
  }
  cr_assert(accepted >= 20 && spared >= 10, "%d, %d", accepted, spared);
}
