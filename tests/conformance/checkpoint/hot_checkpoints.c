/* However a table's rows change, its hot ones change with them. */
#include "tests/support/files.h"
#include "tests/support/hot.h"
#include "tests/support/observers.h"

enum { ROWS = ROWS_FOR_HOT, DIM = 10 };

/* Only a lookup reads the slots. */
static void expect_served(embq_table *table, const embq_table *expected) {
  expect_same_table(table, expected);
  const embq_table_info info = info_of(expected);
  const test_table rows = {info.format, info.rows, info.dim, exported_rows(expected), table};
  const test_mapping keys = mapping_of(expected);
  const test_feature feature = {&rows, EMBQ_POOLING_NONE, .mapping = keys.kind ? &keys : NULL};
  const numbers ids = keys.kind ? keys.keys : counting(0, info.rows);
  const int64_t hits = hot_info_of(table).hits;
  run_bags(feature, ids, NUMBERS(0, ids.count), NULL);
  OK(embq_table_refresh(table));
  cr_assert(hot_info_of(table).hits > hits, "%s", what_is_tried());
}

static embq_table *warm(embq_table *table) {
  OK(set_hot(table, counting(0, info_of(table).rows)));
  return table;
}

static embq_table *random_rows(uint64_t seed, embq_format format) {
  return owned(random_table(&(embq_random){seed}, format, ROWS, DIM).handle);
}

GPU_CASE(an_update_reaches_hot_rows_in_every_format) {
  EACH_FORMAT(format) {
    trying("format %d", format);
    embq_table *plain = random_rows(1, format);
    embq_table *table = warm(offloaded(plain, 2));
    const numbers ids = NUMBERS(hot_rows_of(table).at[3], ROWS - 1, hot_rows_of(table).at[3]);
    const float *values = random_values_for(&(embq_random){2}, format, ids.count, DIM);
    OK(update_rows(table, ids, values, NULL));
    OK(update_rows(plain, ids, values, NULL));
    expect_served(table, plain);
  }
}

GPU_CASE(copies_and_loads_replace_hot_rows_and_a_save_has_every_row) {
  enter_scratch_folder();
  embq_table *first = random_rows(1, EMBQ_FORMAT_INT4);
  embq_table *second = random_rows(2, EMBQ_FORMAT_INT4);
  embq_table *table = warm(offloaded(first, 2));
  OK(save_tables("c", TABLES({"w", table}), NULL));
  const embq_table *sources[] = {second, moved(first, embq_cpu()), warm(offloaded(second, 1)),
                                 sharded(second, SHARDS(EMBQ_SHARD_COLUMN, target, embq_cpu()))};
  for (int index = 0; index < EMBQ_COUNT_OF(sources); index++) {
    trying("source %d", index);
    OK(embq_table_copy_from(table, sources[index]));
    expect_served(table, index == 1 ? first : second);
    expect_same_table(moved(table, target), sources[index]);
  }
  OK(embq_table_load_into(table, opened("c"), "w", NULL));
  expect_served(table, first);
  REFUSED(embq_table_load_into(table, opened("c"), "w", LOADING(.hot_bytes = 999)), "new tables");
}

GPU_CASE(a_load_shares_its_hot_bytes_and_a_small_table_stays_whole) {
  enter_scratch_folder();
  embq_table *large = random_rows(1, EMBQ_FORMAT_FP32);
  embq_table *small = owned(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4).handle);
  OK(save_tables(
      "c", TABLES({"a", large}, {"tied", large}, {"b", moved(large, target)}, {"c", small}), NULL));
  const embq_model *model = loaded_model("c", LOADING(.device = target, .hot_bytes = 4000));
  int64_t bytes = 0;
  for (const char *const *name = WORDS("a", "b", "c"); *name; name++) {
    embq_table *table = embq_model_table(model, *name);
    bytes += info_of(table).memory_bytes;
    cr_assert(hot_info_of(table).slots == (**name == 'c' ? 0 : 16), "%d",
              (int)hot_info_of(table).slots);
    if (**name != 'c')
      expect_served(warm(table), large);
  }
  cr_assert(bytes <= 4000);
  const embq_table *shards = loaded(
      "c", "a", LOADING(.sharding = SHARDS(EMBQ_SHARD_ROW, target, target), .hot_bytes = 4000));
  cr_assert(hot_info_of(shards).slots == 32 && info_of(shards).memory_bytes <= 4000);
  expect_same_table(shards, large);
  embq_model *refused;
  REFUSED(embq_model_load(&refused, opened("c"), LOADING(.device = target, .hot_bytes = 500)),
          "too few");
  REFUSED(embq_model_load(&refused, opened("c"), LOADING(.hot_bytes = 4000)), "for a GPU");
}

GPU_CASE(a_follower_with_hot_rows_takes_deltas_and_full_saves_of_keys) {
  enter_scratch_folder();
  embq_random random = {1};
  embq_table *plain = keyed_table(1, 150, ROWS, DIM);
  embq_table *source = warm(offloaded(plain, 8));
  OK(save_tables("c", TABLES({"w", source}), NULL));
  embq_follower *follower;
  OK(embq_follower_create(
      &follower, "c",
      FOLLOWING(.load = LOADING(.device = target,
                                .hot_bytes = bytes_of_sets(EMBQ_FORMAT_INT4, DIM, 8)))));
  embq_table *served = warm(embq_model_table(embq_follower_model(follower), "w"));
  for (int version = 1; version <= 4; version++) {
    trying("version %d", version);
    churn(plain, &(embq_random){random.state}, 30);
    churn(source, &random, 30);
    OK(save_tables("c", TABLES({"w", source}), version == 3 ? NULL : AS_DELTA));
    cr_assert(advanced(follower));
    expect_served(source, plain);
    expect_served(served, plain);
  }
  embq_follower_free(follower);
}
