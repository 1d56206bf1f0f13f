/* What a sharded lookup costs on the simulator: launches, bytes sent and loaded, and memory. */
#include "tests/cuda/simulated/counting.h"
#include "tests/support/mlperf.h"
#include "tests/support/plans.h"

#include <stdlib.h>

TestSuite(nccl_costs, .init = use_gpu);

/* Runs the plan's tables on an empty batch, and holds what that takes to the plan's costs. */
static void measure(const test_rank *self, const embq_plan *placing, bool pooled) {
  const int64_t count = embq_plan_count(placing);
  test_feature *features = temporary(count * (int64_t)sizeof *features);
  const embq_device own = target;
  int64_t most_launches = pooled ? 4 : 6;
  (void)counts_when_all_are_here();
  for (int64_t index = 0; index < count; index++) {
    embq_plan_table table = {.struct_size = sizeof table};
    OK(embq_plan_get_table(placing, index, &table));
    if (table.placement == EMBQ_PLACE_ROW)
      most_launches = embq_max(most_launches, 5);
    target = embq_cpu();
    const test_table whole = owned_rows(table_of_values(
        table.format, temporary(table.rows * table.dim * 4), table.rows, table.dim));
    target = own;
    features[index] = placed_feature(self, placing, index, whole);
    features[index].pooling = pooled ? EMBQ_POOLING_SUM : EMBQ_POOLING_NONE;
  }
  const scenario plan = {features,
                         count,
                         NUMBERS(0),
                         {temporary((count + 1) * 8), count + 1},
                         .communicator = self->communicator,
                         .plan = placing};
  staged_lookup staged = stage(&plan);
  const cudasim_counts before = counts_when_all_are_here();
  for (int turn = 0; turn < self->ranks; turn++) { /* no rank waits for one that has yet to call */
    const cudasim_counts start = counts_when_all_are_here();
    if (turn == self->rank) {
      OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
      const cudasim_counts end = cudasim_get_counts();
      cr_assert(end.launches - start.launches <= most_launches &&
                end.nccl_groups - start.nccl_groups <= 2);
    }
  }
  const cudasim_counts queued = counts_when_all_are_here();
  cr_assert(queued.allocations == before.allocations && queued.waits == before.waits &&
            queued.nccl_connections == before.nccl_connections);
  OK(embq_lookup_check(staged.lookup, NULL, NULL));
  const cudasim_counts after = counts_when_all_are_here();
  embq_rank_cost cost = {.struct_size = sizeof cost};
  OK(embq_plan_get_cost(placing, self->rank, &cost));
  const int gpu = target.index;
  cr_assert(
      !pooled ||
          (after.nccl_sent_bytes[gpu] - before.nccl_sent_bytes[gpu] == cost.sent_bytes &&
           after.nccl_received_bytes[gpu] - before.nccl_received_bytes[gpu] == cost.received_bytes),
      "%s", what_is_tried());
  cr_assert(!pooled || cost.sent_bytes > 0 || queued.nccl_groups == before.nccl_groups);
  unstage(&staged);
}

#define SHAPE "'rows': 5, 'dim': 9, 'format': 'int4', 'ids_per_bag': 2.5"

static void measure_every_wire(test_rank *self) {
  for (embq_wire wire = EMBQ_WIRE_FP32; wire <= EMBQ_WIRE_INT8; wire++) {
    trying("rank %d, wire %d", self->rank, wire);
    const embq_plan *placing =
        plan_of("{'batch': 3, 'tables': ["
                "{'name': 'a', " SHAPE ", 'kind': 'row', 'ranks': [2, 0, 1], 'sizes': [4, 1, 0]},"
                "{'name': 'b', " SHAPE ", 'kind': 'column', 'ranks': [0, 3]},"
                "{'name': 'c', " SHAPE ", 'kind': 'table', 'ranks': [0]},"
                "{'name': 'd', " SHAPE ", 'kind': 'replicate'}]}",
                PLANNING(4, wire, .flags = wire % 2 ? EMBQ_PLAN_WEIGHTED : 0));
    measure(self, placing, true);
    measure(self, placing, false);
  }
  measure(self, sample_plan(4, "", "'kind': 'replicate'"), true);
}

Test(nccl_costs, a_lookup_is_four_to_six_kernels_and_two_groups_that_send_the_predicted_bytes) {
  run_on_ranks(4, measure_every_wire, NULL);
}

static void send_one_users_bag(test_rank *self) {
  enum { CANDIDATES = 100, DIM = 4, MARK_BYTES = 4 };
  const embq_plan *placing = sample_plan(2, "", "'kind': 'table', 'ranks': [0]");
  test_feature features[2] = {placed_feature(self, placing, 0, sample_table())};
  features[1] = features[0];
  features[0].batch = 1;
  features[1].batch = CANDIDATES;
  scenario plan = {features, 2, .communicator = self->communicator, .plan = placing,
                   .batch_sizes = NUMBERS(1, 2)};
  embq_random random = {1};
  draw_bags(&plan, &random, NUMBERS(2, 1, 1));
  draw_inverse(&plan, &random, CANDIDATES);
  staged_lookup staged = stage(&plan);
  const cudasim_counts before = counts_when_all_are_here();
  OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
  const cudasim_counts queued = counts_when_all_are_here();
  cr_assert(queued.allocations == before.allocations && queued.waits == before.waits);
  OK(embq_lookup_check(staged.lookup, NULL, NULL));
  const cudasim_counts after = counts_when_all_are_here();
  cr_assert(self->rank != 0 ||
            after.nccl_sent_bytes[target.index] - before.nccl_sent_bytes[target.index] ==
                (1L + CANDIDATES) * DIM * 4 + MARK_BYTES);
  expect_values(&plan, unstage(&staged));
}

Test(nccl_costs, an_uneven_lookup_sends_a_users_bag_once_and_neither_allocates_nor_waits) {
  run_on_ranks(2, send_one_users_bag, NULL);
}

static void measure_mlperf(test_rank *self) {
  embq_plan *placing;
  OK(embq_plan_create(&placing, mlperf_tables(100000), MLPERF_TABLES,
                      PLANNING(8, EMBQ_WIRE_FP16, 2, .memory_bytes = 140000)));
  embq_rank_cost cost = {.struct_size = sizeof cost};
  OK(embq_plan_get_cost(placing, self->rank, &cost));
  cr_assert(cost.sent_bytes > 0);
  measure(self, owned_plan(placing), true);
}

Test(nccl_costs, the_planners_own_plan_sends_the_predicted_bytes) {
  run_on_ranks(8, measure_mlperf, NULL);
}

static void measure_groups(test_rank *self) {
  const embq_plan *placing =
      planned(mlperf_tables(100000), MLPERF_TABLES,
              PLANNING(16, EMBQ_WIRE_FP16, 2, .memory_bytes = 140000, .gpus_per_host = 4));
  cr_assert(options_of(placing).group_ranks < 16 && rank_cost(placing, self->rank).sent_bytes > 0);
  measure(self, placing, true);
}

Test(sixteen_gpus, a_plan_with_groups_sends_the_predicted_bytes) {
  setenv("CUDASIM_DEVICES", "16", 1);
  use_gpu();
  run_on_ranks(16, measure_groups, NULL);
}

/* The last rank owns the table's last row, which no id names. */
static void ask_for_others_rows(test_rank *self) {
  enum { IDS = 3000 };
  const embq_plan *placing = sample_plan(2, "", "'kind': 'row', 'sizes': [2, 1], 'ranks': [0, 1]");
  test_feature feature = placed_feature(self, placing, 0, sample_table());
  feature.id_capacity = IDS;
  feature.pooling = *(const embq_pooling *)self->argument;
  int64_t loaded[2];
  for (int is_full = 0; is_full <= 1; is_full++) {
    const int64_t count = is_full && self->rank == 0 ? IDS : 1;
    const scenario plan = sharded_bags(self, placing, &feature,
                                       (numbers){temporary(count * 8), count}, NUMBERS(0, count));
    staged_lookup staged = stage(&plan);
    loaded[is_full] = -counts_when_all_are_here().bytes_loaded_on[target.index];
    OK(run_and_check(&staged, NULL));
    loaded[is_full] += counts_when_all_are_here().bytes_loaded_on[target.index];
    expect_values(&plan, unstage(&staged));
  }
  cr_assert(self->rank == 1 ? loaded[1] == loaded[0] : loaded[1] > loaded[0] + 4L * IDS,
            "rank %d: %d, then %d", self->rank, (int)loaded[0], (int)loaded[1]);
}

Test(nccl_costs, a_row_shards_owner_loads_nothing_for_ids_that_it_does_not_own) {
  for (embq_pooling pooling = EMBQ_POOLING_SUM; pooling <= EMBQ_POOLING_NONE; pooling++)
    run_on_ranks(2, ask_for_others_rows, &pooling);
}

static int64_t sectors_of_offsets(const staged_lookup *staged, numbers offsets,
                                  embq_status expected) {
  const embq_view source = embq_vector(offsets.at, EMBQ_DTYPE_I64, offsets.count, embq_cpu());
  OK(embq_copy(&source, &staged->batch.offsets, NULL));
  cudasim_count_sectors(staged->batch.offsets.data, offsets.count * 8);
  cr_assert(run_and_check(staged, NULL) == expected);
  return cudasim_get_counts().sectors_touched;
}

/* Bad offsets make each block search every bag, which gives right results for any batch. */
static void follow_bad_offsets(test_rank *self) {
  enum { BAGS = 2048 };
  const embq_plan *placing =
      plan_of("{'tables': [{'name': 'w', 'rows': 3, 'dim': 4, 'format': 'fp32', 'ids_per_bag': 1, "
              "'kind': 'row'}]}",
              PLANNING(.ranks = 1, .batch = BAGS));
  test_feature feature = placed_feature(self, placing, 0, sample_table());
  feature.pooling = EMBQ_POOLING_NONE;
  int64_t offsets[BAGS + 1];
  for (int bag = 0; bag <= BAGS; bag++)
    offsets[bag] = bag;
  scenario plan = sharded_bags(self, placing, &feature, (numbers){(const int64_t[BAGS]){0}, BAGS},
                               (numbers){offsets, BAGS + 1});
  plan.wide_offsets = true;
  staged_lookup staged = stage(&plan);
  const int64_t usual = sectors_of_offsets(&staged, plan.offsets, EMBQ_OK);
  offsets[BAGS] = -1;
  cr_assert(sectors_of_offsets(&staged, plan.offsets, EMBQ_ERROR_INDEX) > usual);
  offsets[BAGS] = BAGS;
  cr_assert(sectors_of_offsets(&staged, plan.offsets, EMBQ_OK) == usual);
  unstage(&staged);
}

Test(nccl_costs, bad_offsets_do_not_slow_the_next_lookup) {
  run_on_ranks(1, follow_bad_offsets, NULL);
}

static void weigh_memory(test_rank *self) {
  const embq_plan *placing = plan_of(
      "{'batch': 500, 'wire': 'int8', 'weighted': true, 'tables': ["
      "{'name': 'w', 'rows': 3, 'dim': 4, 'format': 'fp32', 'ids_per_bag': 9, 'kind': 'row'}]}",
      PLANNING(.ranks = 2));
  const test_feature feature = placed_feature(self, placing, 0, sample_table());
  const scenario plan = sharded_bags(self, placing, &feature, NUMBERS(0), NUMBERS(0, 1));
  static embq_counters counters;
  meet();
  if (self->rank == 0)
    (void)counted();
  meet();
  staged_lookup staged = stage(&plan);
  meet();
  if (self->rank == 0)
    counters = counted();
  meet();
  embq_rank_cost cost = {.struct_size = sizeof cost};
  OK(embq_plan_get_cost(placing, self->rank, &cost));
  cr_assert(cost.table_bytes == info_of(feature.table->handle).memory_bytes);
  cr_assert(llabs(counters.bytes_allocated / 2 - cost.buffer_bytes) < cost.buffer_bytes / 10,
            "%lld, not %lld", (long long)counters.bytes_allocated / 2,
            (long long)cost.buffer_bytes);
  unstage(&staged);
}

Test(nccl_costs, a_rank_takes_the_predicted_memory) {
  run_on_ranks(2, weigh_memory, NULL);
}
