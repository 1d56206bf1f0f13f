/* Saving only what has changed, and reading a base with its deltas. */
#include "tests/support/files.h"
#include "tests/support/observers.h"
#include "tests/support/ranks.h"

static void expect_stored(const embq_model *model, const embq_load_options *options) {
  embq_checkpoint *checkpoint;
  embq_model *stored;
  OK(embq_checkpoint_open(&checkpoint, "c"));
  OK(embq_model_load(&stored, checkpoint, options));
  for (int64_t index = 0; index < embq_model_count(model); index++) {
    const char *name = embq_model_name(model, index);
    expect_same_table(embq_model_table(stored, name), embq_model_table(model, name));
  }
  embq_model_free(stored);
  embq_checkpoint_free(checkpoint);
}

static void change_some_rows(embq_table *table, embq_random *random, int64_t count) {
  const embq_table_info info = info_of(table);
  int64_t *ids = temporary(count * 8);
  for (int64_t index = 0; index < count; index++)
    ids[index] = embq_random_below(random, info.rows);
  OK(update_rows(table, (numbers){ids, count},
                 random_values_for(random, info.format, count, info.dim), NULL));
}

CONFORMANCE(a_base_with_its_deltas_has_the_live_bytes_in_seeded_runs) {
  enter_scratch_folder();
  for (uint64_t seed = 0; embq_format_name((embq_format)seed); seed++) {
    const embq_format format = (embq_format)seed;
    if (target.kind != EMBQ_DEVICE_CPU && seed >= 2 && format != EMBQ_FORMAT_TQ2)
      continue;
    embq_random random = {seed};
    embq_table *keyed = keyed_table(seed, 60, 80, random_between(&random, 2, 21));
    embq_table *plain = owned_rows(random_table(&random, format, 70, 9)).handle;
    const embq_model *model = model_of(TABLES({"keyed", keyed}, {"plain", plain}, {"tied", plain}));
    const embq_shard_kind kind = kind_for(format, (embq_shard_kind)(seed % 3));
    OK(embq_checkpoint_save("c", model, SAVING(.sharding = FILES(kind, 3))));
    const int64_t first = checkpoint_info("c").version;
    int64_t longest = 0;
    bool was_compacted = false;
    for (int step = 1; step <= 24; step++) {
      trying("seed %d, step %d", (int)seed, step);
      churn(keyed, &random, 5);
      change_some_rows(plain, &random, step % 4);
      int64_t told = -1;
      OK(embq_checkpoint_save("c", model, SAVING(EMBQ_SAVE_DELTA, .version = &told)));
      const embq_checkpoint_info info = checkpoint_info("c");
      cr_assert(info.version == first + step && told == info.version);
      longest = embq_max(longest, info.delta_count);
      was_compacted |= info.delta_count == 0;
      expect_stored(model,
                    step % 4 == 3
                        ? LOADING(.flags = kind == EMBQ_SHARD_COLUMN ? 0 : EMBQ_LOAD_MAP)
                        : LOADING(.sharding = SHARDS(kind_for(format, (embq_shard_kind)(step % 4)),
                                                     target, embq_cpu())));
    }
    cr_assert(longest >= 3 && was_compacted, "%s", what_is_tried());
    OK(embq_verify("c", NULL));
  }
}

CONFORMANCE(a_delta_costs_its_rows_8_bytes_each_and_a_header_and_no_change_costs_nothing) {
  enum { ROWS = 20000, DIM = 16, CHANGED = 1000, ROW_BYTES = DIM / 2 + 4, HEADER = 1024 };
  enter_scratch_folder();
  embq_table *table = keyed_table(1, ROWS, ROWS + CHANGED, DIM);
  const embq_model *model = model_of(TABLES({"w", table}));
  OK(embq_checkpoint_save("c", model, AS_DELTA));
  const char *files = listing("c/*");
  OK(embq_checkpoint_save("c", model, AS_DELTA));
  cr_assert(strcmp(listing("c/*"), files) == 0 && checkpoint_info("c").version == 0);
  int64_t *keys = temporary(CHANGED * 8L);
  for (int64_t kind = 0, before = 0; kind < 3; kind++) { /* updated, new and erased */
    for (int index = 0; index < CHANGED; index++)
      keys[index] = key_of(kind == 1 ? ROWS + index : 19 * index);
    const numbers named = {keys, CHANGED};
    OK(kind == 2 ? erase(table, named)
                 : upsert(table, named, random_values(&(embq_random){5}, CHANGED, DIM)));
    OK(embq_checkpoint_save("c", model, AS_DELTA));
    const embq_checkpoint_info info = checkpoint_info("c");
    cr_assert(info.delta_count == kind + 1 &&
                  info.delta_bytes - before <= CHANGED * ((kind < 2) * ROW_BYTES + 8) + HEADER,
              "kind %d took %ld bytes", (int)kind, info.delta_bytes - before);
    before = info.delta_bytes;
  }
  expect_stored(model, NULL);
}

CONFORMANCE(rewriting_compacts_and_a_save_that_no_delta_could_describe_is_a_full_one) {
  enter_scratch_folder();
  embq_random random = {1};
  embq_table *table = owned_rows(random_table(&random, EMBQ_FORMAT_INT8, 50, 8)).handle;
  const embq_model *model = model_of(TABLES({"w", table}));
  for (int way = 0; way < 4; way++) {
    OK(embq_checkpoint_save("c", model, SAVING(.flags = EMBQ_SAVE_DISCARD_STORED_ROWS)));
    change_some_rows(table, &random, 2);
    OK(embq_checkpoint_save("c", model, AS_DELTA));
    MENTIONS(read_file("c/manifest.json", NULL), "\"version\": 2");
    const int64_t version = checkpoint_info("c").version;
    if (way == 0) {
      int64_t told = -1;
      OK(embq_checkpoint_reshard("c", opened("c"), SAVING(.version = &told)));
      cr_assert(told == checkpoint_info("c").version);
    }
    if (way == 1)
      OK(save_tables("c", TABLES({"w", table}, {"more", moved(table, target)}), AS_DELTA));
    if (way >= 2) {
      flip_bit(strtok(listing(way == 2 ? "c/*-00000.safetensors" : "c/*.safetensors"), " "), -1);
      FAILS(embq_verify("c", NULL), EMBQ_ERROR_FILE, "damaged");
      OK(embq_checkpoint_save("c", model, AS_DELTA));
    }
    trying("way %d", way);
    MENTIONS(read_file("c/manifest.json", NULL), "\"version\": 1");
    cr_assert(checkpoint_info("c").version == version + 1 && *data_file_of("c"));
    expect_stored(model, NULL);
  }
}

CONFORMANCE(a_delta_has_an_observers_changed_ranges_too) {
  enter_scratch_folder();
  embq_model *model = model_of(
      TABLES({"w", owned_rows(random_table(&(embq_random){1}, EMBQ_FORMAT_FP32, 9, 8)).handle}));
  float ranges[18] = {0};
  embq_observer *restored = new_observer(0, 0, NULL, SETTINGS(.format = EMBQ_FORMAT_INT4));
  for (int step = 0; step < 2; step++) {
    ranges[7] = (float)step;
    embq_observer *observer = new_observer(0, 9, ranges, SETTINGS(.format = EMBQ_FORMAT_INT4));
    OK(embq_model_set_observer(model, "w", observer));
    embq_observer_free(observer);
    OK(embq_checkpoint_save("c", model, AS_DELTA));
  }
  cr_assert(checkpoint_info("c").delta_count == 1);
  OK(embq_observer_load(restored, opened("c"), "w", NULL));
  expect_ranges(restored, ranges, 9);
  embq_observer_free(restored);
}

/* Every rank makes the same changes to a whole table of its own, and to its part. */
static void publish_together(test_rank *self) {
  const embq_plan *plan = plan_of(text_of("{'ranks': 3, 'batch': 1, 'tables': [{'name': 'w', "
                                          "'rows': 800, 'dim': 9, 'format': 'int4', %s}]}",
                                          (const char *)self->argument),
                                  NULL);
  embq_table *whole = keyed_table(1, 600, 800, 9);
  embq_model *part = model_of(TABLES({"w", moved(whole, target)}));
  OK(embq_model_place(part, plan, self->rank, target));
  int64_t first = -1;
  int64_t told;
  const embq_save_options *options =
      SAVING(EMBQ_SAVE_DELTA, .communicator = self->communicator, .version = &told);
  OK(embq_checkpoint_save("c", part,
                          SAVING(.communicator = self->communicator, .version = &first)));
  cr_assert(first == checkpoint_info("c").version);
  for (uint64_t step = 1; step <= 4; step++) {
    churn(whole, &(embq_random){step}, 3);
    churn(embq_model_table(part, "w"), &(embq_random){step}, 3);
    for (int again = 0; again < 2; again++) { /* the second has nothing to write */
      told = -1;
      OK(embq_checkpoint_save("c", part, options));
      cr_assert(told == first + (int64_t)step);
    }
    cr_assert(checkpoint_info("c").delta_count == (int64_t)step);
    expect_stored(model_of(TABLES({"w", whole})), NULL);
    meet();
    if (step == 2) /* as after a restart */
      part = loaded_model("c", LOADING(.device = target, .plan = plan, .rank = self->rank));
  }
  OK(upsert(embq_model_table(part, "w"), NUMBERS(self->rank), SAMPLE));
  REFUSED(embq_checkpoint_save("c", part, options), "keys");
}

CONFORMANCE(sharded_ranks_save_one_delta_in_every_kind) {
  enter_scratch_folder();
  for (const char *const *kind = WORDS("row", "column", "table", "replicate"); *kind; kind++)
    run_on_ranks(3, publish_together, text_of("'kind': '%s'", *kind));
}

static void save_a_delta_by_column(test_rank *self) {
  embq_random random = {1};
  embq_model *part = model_of(
      TABLES({"w", owned_rows(random_table(&random, EMBQ_FORMAT_FP32, 4000, 256)).handle}));
  OK(embq_model_place(part, self->argument, self->rank, target));
  const embq_save_options *options = SAVING(EMBQ_SAVE_DELTA, .communicator = self->communicator);
  OK(embq_checkpoint_save("c", part, options));
  change_some_rows(embq_model_table(part, "w"), &random, 500);
  OK(embq_checkpoint_save("c", part, options));
}

Test(deltas, a_column_shard_reads_only_its_own_part_of_a_delta) {
  enter_scratch_folder();
  const embq_plan *plan = plan_of("{'ranks': 2, 'tables': [{'name': 'w', 'rows': 4000, 'dim': 256, "
                                  "'format': 'fp32', 'kind': 'column'}]}",
                                  NULL);
  run_on_ranks(2, save_a_delta_by_column, plan);
  const int64_t delta_bytes = checkpoint_info("c").delta_bytes;
  cr_assert(delta_bytes > 0);
  for (int32_t rank = 0; rank < 2; rank++) {
    (void)counted();
    loaded_model("c", LOADING(.plan = plan, .rank = rank));
    const int64_t beyond_base = counted().bytes_read - 4000L * 128 * 4;
    cr_assert(beyond_base < delta_bytes * 6 / 10, "%ld of %ld", beyond_base, delta_bytes);
  }
}

Test(deltas, a_chain_stays_within_the_usual_limit_on_open_files) {
  enum { SHARDS = 895 };
  enter_scratch_folder();
  embq_random random = {1};
  embq_table *table = owned_rows(random_table(&random, EMBQ_FORMAT_INT8, SHARDS, 4)).handle;
  const embq_model *model = model_of(TABLES({"w", table}));
  OK(embq_checkpoint_save("c", model, SAVING(.sharding = FILES(EMBQ_SHARD_ROW, SHARDS))));
  for (int step = 1; step <= 6; step++) {
    change_some_rows(table, &random, 1);
    OK(embq_checkpoint_save("c", model, AS_DELTA));
    cr_assert(checkpoint_info("c").delta_count == step % 6);
  }
}
