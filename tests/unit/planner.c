#include "tests/support/files.h"
#include "tests/support/mlperf.h"
#include "tests/support/plans.h"

#include <math.h>
#include <stdlib.h>

static summary plan_mlperf(int64_t memory, embq_placement kind) {
  embq_plan_table *tables = mlperf_tables(1);
  for (int index = 0; index < MLPERF_TABLES; index++)
    tables[index].placement = kind;
  return summarize(
      planned(tables, MLPERF_TABLES, PLANNING(8, EMBQ_WIRE_FP16, .memory_bytes = memory)));
}

Test(planner, mlperf_sends_nothing_in_80_gb_and_little_in_12) {
  cr_assert(plan_mlperf(80 * GB, EMBQ_PLACE_AUTO).mean_sent == 0);
  const int64_t twelves[] = {12 * GB, INT64_C(12) << 30};
  for (int index = 0; index < 2; index++) {
    const summary tight = plan_mlperf(twelves[index], EMBQ_PLACE_AUTO);
    cr_assert(tight.mean_sent > 0 && tight.mean_sent <= 25e6 && tight.busiest_over_mean <= 1.5,
              "%g, %g", tight.mean_sent, tight.busiest_over_mean);
  }
}

/* Each of the 214 ids and 26 offsets of a sample goes to the 7 other ranks' share of the tables.
 * The two messages to each end with a mark. */
Test(planner, whole_tables_send_their_ids_one_way_and_their_results_the_other) {
  cr_assert(plan_mlperf(0, EMBQ_PLACE_TABLE).mean_sent ==
            (4.0 * (214 * 8192 + 26 * 8193) + 2.0 * 26 * 128 * 8192) * 7 / 8 + 2 * 7 * 4);
}

static int64_t lacking_bytes(void) {
  const char *amount = strstr(embq_last_error(), "with ");
  cr_assert(amount, "%s", embq_last_error());
  return strtoll(amount + 5, NULL, 10);
}

Test(planner, what_does_not_fit_is_named_with_the_memory_that_would_do) {
  embq_plan *plan;
  FAILS(
      embq_plan_create(&plan, mlperf_tables(1), MLPERF_TABLES, PLANNING(8, .memory_bytes = 3 * GB)),
      EMBQ_ERROR_MEMORY, "of 5.4 GiB, does not fit", "more on each rank");
  const int64_t enough = 3 * GB + lacking_bytes();
  cr_assert(enough < 4.5 * GB);
  summarize(planned(mlperf_tables(1), MLPERF_TABLES, PLANNING(8, .memory_bytes = enough)));

  embq_plan_table pinned = *mlperf_tables(1);
  pinned.placement = EMBQ_PLACE_TABLE;
  pinned.shard_count = 1;
  pinned.ranks = (int32_t[]){1};
  FAILS(embq_plan_create(&plan, &pinned, 1, PLANNING(2, .memory_bytes = 5 * GB)), EMBQ_ERROR_MEMORY,
        "on rank 1 does not fit");
  cr_assert(lacking_bytes() > 0.76 * GB && lacking_bytes() < 0.78 * GB);
}

Test(planner, columns_are_cut_while_a_slice_keeps_16_bytes_and_rows_after_that) {
  embq_plan_table table = {sizeof table, "t", 10000000, 128, .ids_per_bag = 1};
  cr_assert(table_of(planned(&table, 1, PLANNING(3, .memory_bytes = 660000000)), 0).placement ==
            EMBQ_PLACE_COLUMN);
  table.format = EMBQ_FORMAT_INT2;
  cr_assert(
      table_of(planned(&table, 1, PLANNING(4, .batch = 8, .memory_bytes = GB / 6)), 0).placement ==
      EMBQ_PLACE_ROW);
  table.rows = INT64_C(5000000000);
  const embq_plan_table huge =
      table_of(planned(&table, 1, PLANNING(4, .batch = 8, .memory_bytes = 300 * GB)), 0);
  cr_assert(huge.placement == EMBQ_PLACE_ROW && *huge.sizes <= INT32_MAX);
}

Test(planner, a_trellis_table_is_cut_by_rows_where_another_would_be_by_columns) {
  int by_column = 0;
  for (int turn = 0; turn < 40; turn++) {
    const int32_t ranks = 2 + turn % 7;
    embq_plan_table table = {
        sizeof table, "w", 4000000, 256 << turn % 2, EMBQ_FORMAT_INT4, .ids_per_bag = 1 + turn};
    const embq_plan_options *options =
        PLANNING(ranks, .batch = 64, .memory_bytes = table.rows * table.dim / 3);
    by_column += table_of(planned(&table, 1, options), 0).placement == EMBQ_PLACE_COLUMN;
    table.format = EMBQ_FORMAT_TQ4;
    const embq_plan *plan = planned(&table, 1, options);
    cr_assert(table_of(plan, 0).placement == EMBQ_PLACE_ROW);
    summarize(plan);
  }
  cr_assert(by_column == 40);
}

Test(planner, a_model_fits_wherever_cutting_every_table_by_rows_would) {
  embq_random random = {2};
  for (int round = 0; round < 300; round++) {
    embq_plan_table tables[4];
    const int64_t count = random_between(&random, 1, 4);
    const int32_t ranks = (int32_t)random_between(&random, 2, 8);
    for (int index = 0; index < count; index++)
      tables[index] = (embq_plan_table){sizeof *tables,
                                        text_of("t%d", index),
                                        random_between(&random, 1, 100) * 1000000,
                                        32 << embq_random_below(&random, 4),
                                        (embq_format)(round % 4),
                                        EMBQ_PLACE_ROW,
                                        .ids_per_bag = (double)random_between(&random, 1, 50)};
    embq_rank_cost first = {.struct_size = sizeof first};
    OK(embq_plan_get_cost(planned(tables, count, PLANNING(.ranks = ranks)), 0, &first));
    for (int index = 0; index < count; index++)
      tables[index].placement = EMBQ_PLACE_AUTO;
    for (int64_t spare = 0; spare <= 20; spare += 5) {
      const int64_t memory = (first.table_bytes + first.buffer_bytes) * (100 + spare) / 100 + 4096;
      trying("round %d with %d%% to spare", round, (int)spare);
      summarize(planned(tables, count, PLANNING(ranks, .memory_bytes = memory)));
    }
  }
}

Test(planner, buffers_and_a_small_rank_are_blamed_when_they_are_the_cause) {
  const embq_plan_table table = {sizeof table, "t", 100, 16, .placement = EMBQ_PLACE_ROW};
  embq_plan *plan;
  FAILS(embq_plan_create(&plan, &table, 1, PLANNING(2, .rank_memory_bytes = (int64_t[]){GB, 1000})),
        EMBQ_ERROR_MEMORY, "the batch's buffers", "do not fit on rank 1");
}

Test(planner, a_capacity_adds_traffic_but_no_reads) {
  embq_plan_table table = {sizeof table, "t", 100, 16, .placement = EMBQ_PLACE_TABLE};
  embq_rank_cost costs[2] = {{.struct_size = sizeof *costs}, {.struct_size = sizeof *costs}};
  for (int index = 0; index < 2; index++, table.id_capacity = 25)
    OK(embq_plan_get_cost(planned(&table, 1, PLANNING(2, .batch = 10)), 0, &costs[index]));
  cr_assert(costs[1].read_bytes == costs[0].read_bytes &&
            costs[1].received_bytes == costs[0].received_bytes + 60);
}

Test(planner, column_shards_with_no_columns_are_left_out) {
  embq_plan_table table = {sizeof table,
                           "t",
                           9,
                           2,
                           .placement = EMBQ_PLACE_COLUMN,
                           .shard_count = 3,
                           .ranks = (int32_t[]){2, 0, 1}};
  cr_assert(table_of(planned(&table, 1, PLANNING(.ranks = 3)), 0).shard_count == 2);
  table.sizes = (int64_t[]){0, 2, 0};
  const embq_plan_table kept = table_of(planned(&table, 1, PLANNING(.ranks = 3)), 0);
  cr_assert(kept.shard_count == 1 && *kept.ranks == 0);
}

Test(planner, ranks_of_unequal_memory_get_unequal_shards) {
  const embq_plan_table table = {sizeof table, "t", 100000000, 24, .format = EMBQ_FORMAT_INT8};
  const embq_plan *plan =
      planned(&table, 1,
              PLANNING(3, .rank_memory_bytes = (int64_t[]){GB / 2, 3 * GB, 2 * GB},
                       .device_kind = EMBQ_DEVICE_CPU));
  summarize(plan);
  const embq_plan *tighter =
      planned(&table, 1,
              PLANNING(3, .rank_memory_bytes = (int64_t[]){GB / 2, 2 * GB, GB},
                       .device_kind = EMBQ_DEVICE_CPU));
  summarize(tighter);
  cr_assert(table_of(tighter, 0).shard_count == 3);
}

Test(planner, a_thousand_tables_are_placed_on_512_ranks_and_survive_json) {
  embq_random random = {1};
  embq_plan_table *tables = temporary(1000 * sizeof *tables);
  for (int index = 0; index < 1000; index++)
    tables[index] =
        (embq_plan_table){sizeof *tables,
                          text_of("t%d", index),
                          (int64_t)pow(10, 2 + (double)embq_random_below(&random, 700) / 100),
                          32 << embq_random_below(&random, 4),
                          (embq_format)(index % 4),
                          .ids_per_bag = (double)random_between(&random, 1, 200) / 4};
  const embq_plan *plan =
      planned(tables, 1000, PLANNING(512, EMBQ_WIRE_BF16, .memory_bytes = 40 * GB));
  cr_assert(summarize(plan).mean_sent > 0);
  const char *json = json_of(plan);
  cr_assert(strcmp(json_of(plan_of(json, NULL)), json) == 0);
}

/* Version 1, which every later release must read. */
static const char EDITED[] =
    "\xef\xbb\xbf{'format': 'embq-plan', 'version': 1, 'ranks': 2, 'batch': 16, 'wire': 'fp16',\r\n"
    "'weighted': true, 'device': 'cpu', 'memory_bytes': [100000, 2e5], 'costs': [], 'tables': "
    "[\r\n"
    "{'name': 'a', 'rows': 5, 'dim': 4, 'format': 'int8', 'kind': 'row', 'ranks': [1, 0], 'sizes': "
    "[4, 1]},\r\n"
    "{'name': 'b', 'rows': 5, 'dim': 4, 'format': 'int8', 'ids_per_bag': 2.5, 'features': 2, "
    "'id_capacity': 50}]}";

Test(planner, an_edited_plan_keeps_its_placements_and_the_rest_are_placed) {
  const embq_plan *plan = plan_of(EDITED, PLANNING(.wire = EMBQ_WIRE_INT8));
  cr_assert(table_of(plan, 0).ranks[0] == 1 && table_of(plan, 0).sizes[1] == 1);
  cr_assert(table_of(plan, 1).placement == EMBQ_PLACE_REPLICATE);
  MENTIONS(json_of(plan), "\"wire\": \"int8\"", "\"batch\": 16", "\"weighted\": true", "2.5",
           "\"features\": 2", "\"id_capacity\": 50", "[100000, 200000]");
}

Test(planner, each_mistake_in_a_plan_is_named) {
  const char *const edits[][3] = {
      {"'version': 1", "'version': 2", "version 2"},
      {"embq-plan", "embq-descriptors", "is not \"embq-plan\""},
      {"'ranks': 2,", "", "no \"ranks\""},
      {"'ranks': 2", "'ranks': 3", "\"memory_bytes\" has 2 items for 3 ranks"},
      {"'fp16'", "'int4'", "\"wire\": it cannot be 'int4'"},
      {"'row'", "'rows'", "table 'a': \"kind\": it cannot be 'rows'"},
      {"'row'", "'table'", "lies on one rank, not 2"},
      {"'row'", "'replicate'", "it lists shards"},
      {"'row'", "'column'", "its shards have 5 columns, but it has 4"},
      {"[1, 0]", "[1, 2]", "table 'a': shard 1: there is no rank 2"},
      {"[1, 0]", "[1, 0.5]", "item 1 of \"ranks\""},
      {"[1, 0]", "[]", "\"ranks\" is empty"},
      {"'ranks': [1, 0],", "", "they need ranks too"},
      {"[4, 1]", "[4, 2]", "its shards have 6 rows, but it has 5"},
      {"[4, 1]", "[6, -1]", "shard 0: its size is 6"},
      {"[4, 1]", "[5]", "\"sizes\" has 1 items for 2 ranks"},
      {"'b'", "'a'", "used twice"},
      {"2.5", "0", "\"ids_per_bag\" is not a number above 0"},
      {"'features'", "'feature'", "table 'b': \"feature\" is not a known key"},
      {"100000", "100", "on rank 0 does not fit"}};
  enter_scratch_folder();
  for (int index = 0; index < EMBQ_COUNT_OF(edits); index++) {
    trying("%s as %s", edits[index][0], edits[index][1]);
    write_file("plan", EDITED, sizeof EDITED - 1);
    edit_file("plan", edits[index][0], edits[index][1]);
    embq_plan *plan;
    cr_assert(embq_plan_from_json(&plan, double_quoted(read_file("plan", NULL)), NULL) != EMBQ_OK &&
                  !plan,
              "%s", what_is_tried());
    MENTIONS(embq_last_error(), edits[index][2]);
  }
}

Test(planner, a_plan_for_training_counts_the_state_and_what_copies_would_cost) {
  const embq_plan_table table = {sizeof table, "w", 1000000, 64, .ids_per_bag = 20};
  const embq_plan *serving = planned(&table, 1, PLANNING(4, .memory_bytes = 80 * GB));
  const embq_plan *training =
      planned(&table, 1, PLANNING(4, .memory_bytes = 80 * GB, .flags = EMBQ_PLAN_TRAINING));
  cr_assert(table_of(serving, 0).placement == EMBQ_PLACE_REPLICATE &&
            table_of(training, 0).placement != EMBQ_PLACE_REPLICATE);
  int64_t bytes = 0;
  for (int32_t rank = 0; rank < 4; rank++)
    bytes += rank_cost(training, rank).table_bytes;
  cr_assert(bytes >= rank_cost(serving, 0).table_bytes + table.rows * (64 + 4));
  embq_plan *again;
  OK(embq_plan_from_json(&again, json_of(training), NULL));
  cr_assert(options_of(owned_plan(again)).flags == EMBQ_PLAN_TRAINING);
}

Test(planner, a_plan_for_training_has_one_group_no_hot_rows_and_formats_that_can_be_trained) {
  embq_plan_table *tables = mlperf_tables(1);
  embq_plan_options options = *PLANNING(64, .memory_bytes = 12 * GB, .flags = EMBQ_PLAN_TRAINING);
  cr_assert(options_of(planned(tables, MLPERF_TABLES, &options)).group_ranks == 64);
  embq_plan *plan;
  options.group_ranks = 16;
  REFUSED(embq_plan_create(&plan, tables, 1, &options), "one group, not groups of 16");
  options.group_ranks = 0;
  options.host_memory_bytes = GB;
  REFUSED(embq_plan_create(&plan, tables, 1, &options), "no hot rows");
  options.host_memory_bytes = 0;
  tables->format = EMBQ_FORMAT_INT2;
  REFUSED(embq_plan_create(&plan, tables, 1, &options), "int2");
}
