/* Lookups of tables with hot rows, held to the oracle, which knows of none. */
#include "tests/support/hot.h"
#include "tests/support/ranks.h"

enum { FEATURES = 3 };

static void draw_lengths(scenario *plan, embq_random *random, int64_t bags, int64_t longest) {
  int64_t *lengths = temporary(bags * 8);
  for (int64_t bag = 0; bag < bags; bag++)
    lengths[bag] = random_between(random, 0, longest);
  draw_bags(plan, random, (numbers){lengths, bags});
}

/* The last feature's table lies whole on the GPU. */
static void try_format(embq_format format, embq_pooling pooling) {
  trying("format %d, pooling %d", format, pooling);
  embq_random random = {(uint64_t)format * 4 + pooling};
  const int64_t dim = random_between(&random, 1, 70);
  const test_table tables[] = {offloaded_rows(random_table(&random, format, 120, dim), 4),
                               offloaded_rows(random_table(&random, format, 90, dim), 1),
                               owned_rows(random_table(&random, format, 5, dim))};
  const test_mapping *keys = random_mapping(&random, tables[1].rows, true);
  mapped(tables[1].handle, keys);
  const test_feature features[FEATURES] = {
      {&tables[0], pooling, true, 7, .ids_per_bag = format % 2 ? 1 : 40},
      {&tables[1], pooling, .mapping = keys},
      {&tables[2], .pooling = pooling}};
  scenario plan = {features, FEATURES, .wide_ids = format % 2, .tolerate_bad_ids = true,
                   .place = random_placement(&random)};
  draw_lengths(&plan, &random, FEATURES * 4L, 12);
  ((int64_t *)plan.ids.at)[0] = tables[0].rows;
  plan.weights = pooling == EMBQ_POOLING_SUM ? random_weights(&random, plan.ids.count) : NULL;
  for (int pass = 0; pass < 2; pass++) {
    run_scenario(&plan);
    OK(embq_table_refresh(tables[0].handle));
    OK(embq_table_refresh(tables[1].handle));
  }
  cr_assert(hot_info_of(tables[0].handle).hits > 0, "%s", what_is_tried());
}

GPU_CASE(hot_rows_change_no_bit_in_any_format_or_pooling) {
  EACH_FORMAT(format) {
    for (embq_pooling pooling = EMBQ_POOLING_SUM; pooling <= EMBQ_POOLING_NONE; pooling++)
      try_format(format, pooling);
  }
}

GPU_CASE(hot_rows_serve_uneven_batches_shared_bags_and_bad_offsets) {
  embq_random random = {1};
  const test_table table = offloaded_rows(random_table(&random, EMBQ_FORMAT_INT4, 100, 24), 2);
  OK(set_hot(table.handle, counting(0, 100)));
  const test_feature features[] = {{.table = &table}, {&table, .pooling = EMBQ_POOLING_MEAN}};
  scenario plan = {features, 2, .batch_sizes = NUMBERS(1, 5)};
  draw_lengths(&plan, &random, 6, 30);
  run_scenario(&plan);
  draw_inverse(&plan, &random, 9);
  run_scenario(&plan);
  run_scenario(&(scenario){features, 2, counting(0, 100), NUMBERS(0, 40, 100),
                           .first_bags = NUMBERS(0, 0), .samples = 2});
  cr_assert(run_bags(*features, NUMBERS(1, 2), NUMBERS(0, 3, 2), NULL).faults.bad_bags == 2);
  const test_feature unpooled = {&table, .pooling = EMBQ_POOLING_NONE};
  run_scenario(&(scenario){&unpooled, 1, counting(0, 100), NUMBERS(0, 100), .omits_offsets = true});
}

static void look_up(const test_table *table, numbers ids, int times) {
  for (int time = 0; time < times; time++)
    run_bags((test_feature){.table = table}, ids, NUMBERS(0, ids.count), NULL);
  OK(embq_table_refresh(table->handle));
}

static void expect_hot(const embq_table *table, numbers expected) {
  const numbers rows = hot_rows_of(table);
  cr_assert(rows.count == expected.count && hot_info_of(table).hot_rows == rows.count);
  SAME_BYTES(rows.at, expected.at, rows.count * 8);
}

GPU_CASE(a_refresh_follows_the_ids_and_counts_each_as_a_hit_or_a_miss) {
  const test_table table =
      offloaded_rows(random_table(&(embq_random){1}, EMBQ_FORMAT_INT8, ROWS_FOR_HOT, 8), 1);
  look_up(&table, counting(10, 8), 2);
  expect_hot(table.handle, counting(10, 8));
  look_up(&table, NUMBERS(10, 11, 50), 1); /* one use pushes nothing out */
  expect_hot(table.handle, counting(10, 8));
  look_up(&table, counting(100, 8), 5);
  expect_hot(table.handle, counting(100, 8));
  OK(embq_table_refresh(table.handle));
  const embq_hot_info info = hot_info_of(table.handle);
  cr_assert(info.hits == 2 && info.misses == 16 + 1 + 40 && info.fills == 16);

  OK(set_hot(table.handle, NUMBERS(9, 3, 3)));
  expect_hot(table.handle, NUMBERS(3, 9));
  OK(set_hot(table.handle, counting(20, 30)));
  expect_hot(table.handle, counting(20, 8));
  OK(set_hot(table.handle, counting(0, 0)));
  expect_hot(table.handle, counting(0, 0));
  look_up(&table, counting(0, ROWS_FOR_HOT), 1); /* more than its ring holds */
  cr_assert(hot_info_of(table.handle).hot_rows == 8 && hot_info_of(table.handle).hits == 2);
}

GPU_CASE(hot_rows_take_exactly_the_predicted_memory_which_may_be_lent) {
  const test_table source = owned_rows(random_table(&(embq_random){1}, EMBQ_FORMAT_TQ4, 500, 64));
  embq_table_options options = {sizeof options, source.format, .device = target, .hot_bytes = 5000};
  size_t bytes;
  OK(embq_table_memory_size(source.rows, source.dim, &options, &bytes, NULL));
  cr_assert(bytes <= 5000 && bytes > 4400);
  guarded memory = guard_output(EMBQ_DTYPE_U8, (int64_t)bytes, 1, (placement){0});
  options.memory = memory.view.data;
  options.memory_bytes = bytes - 1;
  test_table table = source;
  REFUSED(embq_table_to(&table.handle, source.handle, &options, NULL), text_of("%zu", bytes));
  options.memory_bytes = bytes;
  REFUSED(embq_table_open(&table.handle, 500, 64, &options), "does not hold their table");
  OK(embq_table_to(&table.handle, source.handle, &options, NULL));
  cr_assert(info_of(table.handle).memory_bytes == (int64_t)bytes && !info_of(table.handle).memory);
  OK(set_hot(table.handle, counting(0, 500)));
  cr_assert(hot_info_of(table.handle).hot_rows == hot_info_of(table.handle).slots);
  look_up(&table, counting(0, 500), 1);
  embq_table_free(table.handle);
  guard_release(&memory);
}

GPU_CASE(a_table_that_fits_its_hot_bytes_lies_on_the_gpu_and_wrong_uses_are_named) {
  const test_table plain = owned_rows(random_table(&(embq_random){1}, EMBQ_FORMAT_INT8, 300, 8));
  embq_table *table;
  OK(embq_table_to(&table, plain.handle, PLACING(.device = target, .hot_bytes = 1 << 20), NULL));
  cr_assert(hot_info_of(owned(table)).has_hot_bytes && hot_info_of(table).slots == 0);
  OK(embq_table_refresh(table));
  REFUSED(embq_table_refresh(plain.handle), "no hot rows", "hot_bytes");
  REFUSED(embq_table_to(&table, plain.handle, PLACING(.device = target, .hot_bytes = 99), NULL),
          "99 bytes are too few", "need 672");
  REFUSED(embq_table_to(&table, plain.handle, PLACING(.device = target, .hot_bytes = -1), NULL),
          "hot_bytes is -1");
  REFUSED(
      embq_table_to(&table, plain.handle, PLACING(.device = embq_cpu(), .hot_bytes = 999), NULL),
      "for a GPU", "EMBQ_LOAD_MAP");
  REFUSED(
      embq_table_create(&table, UINT32_MAX, 8, PLACING(.device = target, .hot_bytes = 999), NULL),
      "shard it by row");
  OK(embq_table_create(&table, 300, 8, PLACING(.device = target, .hot_bytes = 999), NULL));
  REFUSED(embq_table_refresh(owned(table)), "no values");
  table = offloaded(plain.handle, 1);
  FAILS(set_hot(table, NUMBERS(1, 300)), EMBQ_ERROR_INDEX, "rows[1] is 300");
  REFUSED(embq_table_refresh(view_of(table, REGION(0, 1, 0, 8))), "its base");
  const embq_view too_short = host_list(counting(0, 7));
  REFUSED(embq_table_export_hot(table, &too_short, &(int64_t){0}), "room for 8");
}

static void serve_hot_shards(test_rank *self) {
  enum { TABLES = 4, ROWS = 400, DIM = 32, SAMPLES = 4 };
  const char *const kinds[TABLES] = {"'row'", "'column'", "'table', 'ranks': [1]", "'replicate'"};
  char *listed = "";
  for (int index = 0; index < TABLES; index++)
    listed =
        text_of("%s%s{'name': 't%d', 'rows': %d, 'dim': %d, 'format': 'int8', 'ids_per_bag': "
                "9, 'hot_share': %g, 'kind': %s}",
                listed, index ? "," : "", index, ROWS, DIM, index == 2 ? 1 : 0.1, kinds[index]);
  const embq_plan *placing =
      plan_of(text_of("{'tables': [%s]}", listed),
              PLANNING(self->ranks, .batch = SAMPLES, .host_memory_bytes = 1 << 20));
  embq_random shared = {1};
  embq_random own = {(uint64_t)self->rank + 2};
  test_feature features[TABLES];
  int64_t table_bytes = 0;
  for (int index = 0; index < TABLES; index++) {
    const test_table whole = owned_rows(random_table(&shared, EMBQ_FORMAT_INT8, ROWS, DIM));
    const test_mapping *keys = index == 0 ? random_mapping(&shared, ROWS, true) : NULL;
    if (keys)
      mapped(whole.handle, keys);
    features[index] = placed_feature(self, placing, index, whole);
    features[index].mapping = keys;
    table_bytes += info_of(features[index].table->handle).memory_bytes;
  }
  embq_rank_cost cost = {.struct_size = sizeof cost};
  OK(embq_plan_get_cost(placing, self->rank, &cost));
  cr_assert(cost.table_bytes == table_bytes, "%d", (int)(cost.table_bytes - table_bytes));
  scenario plan = {features, TABLES, .communicator = self->communicator, .plan = placing,
                   .tolerate_bad_ids = true};
  draw_lengths(&plan, &own, 1L * TABLES * SAMPLES, 9);
  for (embq_pooling pooling = EMBQ_POOLING_SUM; pooling <= EMBQ_POOLING_NONE; pooling++) {
    for (int index = 0; index < TABLES; index++)
      features[index].pooling = pooling;
    run_scenario(&plan);
    for (int index = 0; index < TABLES; index++)
      if (index != 2)
        OK(embq_table_refresh(features[index].table->handle));
  }
  for (int index = 0; index < TABLES; index++)
    cr_assert((hot_info_of(features[index].table->handle).hits > 0) == (index != 2), "%d", index);
}

GPU_CASE(sharded_tables_have_hot_rows_in_every_kind_and_take_the_plans_memory) {
  run_on_ranks(2, serve_hot_shards, NULL);
}

static void serve_one_rank(test_rank *self) {
  const embq_plan *placing =
      plan_of("{'tables': [{'name': 'w', 'rows': 400, 'dim': 8, 'format': 'int8', 'ids_per_bag': "
              "1500, 'hot_share': 0.1, 'kind': 'row', 'ranks': [0, 0]}]}",
              PLANNING(1, .batch = 2, .host_memory_bytes = 1 << 20));
  embq_random random = {1};
  const test_feature feature =
      placed_feature(self, placing, 0, owned_rows(random_table(&random, EMBQ_FORMAT_INT8, 400, 8)));
  OK(set_hot(feature.table->handle, NUMBERS(399, 0, 200)));
  expect_hot(feature.table->handle, NUMBERS(0, 200, 399));
  scenario plan = sharded_bags(self, placing, &feature, (numbers){0}, (numbers){0});
  draw_bags(&plan, &random, NUMBERS(2900, 3));
  run_scenario(&plan);
  OK(embq_table_refresh(feature.table->handle));
  const embq_hot_info info = hot_info_of(feature.table->handle);
  cr_assert(info.hits > 0 && info.hits + info.misses == 2903);
}

GPU_CASE(sharded_hot_rows_go_by_the_whole_tables_numbers_and_count_each_id_once) {
  run_on_ranks(1, serve_one_rank, NULL);
}
