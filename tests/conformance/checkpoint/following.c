/* Live tables that keep up with a checkpoint. */
#include "tests/support/files.h"
#include "tests/support/observers.h"
#include "tests/support/ranks.h"

#include <pthread.h>
#include <stdio.h>

enum { ROWS = 300, DIM = 10 };

typedef struct publisher {
  embq_table *tables[2];
  const embq_model *model;
  embq_random random;
} publisher;

static const char *const NAMES[] = {"a", "b"};

static publisher start_publishing(void) {
  enter_scratch_folder();
  publisher made = {.tables = {keyed_table(1, 250, ROWS, DIM), keyed_table(2, 250, ROWS, DIM)}};
  made.model = model_of(TABLES({"a", made.tables[0]}, {"b", made.tables[1]}));
  OK(embq_checkpoint_save("c", made.model, NULL));
  return made;
}

static void publish(publisher *source, const embq_save_options *options) {
  churn(source->tables[0], &source->random, 4);
  churn(source->tables[1], &source->random, 4);
  OK(embq_checkpoint_save("c", source->model, options));
}

static void expect_model(const embq_follower *follower, const embq_model *expected) {
  for (int index = 0; index < 2; index++)
    expect_same_table(embq_model_table(embq_follower_model(follower), NAMES[index]),
                      embq_model_table(expected, NAMES[index]));
}

static embq_follower *follow(const embq_follow_options *options) {
  embq_follower *follower;
  OK(embq_follower_create(&follower, "c", options));
  return follower;
}

CONFORMANCE(a_follower_reads_only_what_is_new_however_its_tables_lie) {
  publisher source = start_publishing();
  embq_follower *followers[] = {
      follow(FOLLOWING(.load = LOADING(.device = target))),
      follow(FOLLOWING(.load = LOADING(.sharding = SHARDS(EMBQ_SHARD_ROW, target, embq_cpu())))),
      follow(FOLLOWING(.load = LOADING(.sharding = SHARDS(EMBQ_SHARD_COLUMN, target, target)))),
      follow(FOLLOWING(.load = LOADING(.flags = EMBQ_LOAD_MAP | EMBQ_LOAD_COPY_ON_WRITE))),
      follow(FOLLOWING(.model = model_of(TABLES(
                           {"a", owned(blank_table(EMBQ_FORMAT_INT4, ROWS, DIM, target))},
                           {"b", owned(blank_table(EMBQ_FORMAT_INT4, ROWS, DIM, target))}))))};
  for (int round = 1; round <= 3; round++) {
    const int64_t before = checkpoint_info("c").delta_bytes;
    for (int delta = 0; delta < round; delta++)
      publish(&source, AS_DELTA);
    for (int index = 0; index < EMBQ_COUNT_OF(followers); index++) {
      trying("round %d, follower %d", round, index);
      (void)counted();
      cr_assert(advanced(followers[index]) && !advanced(followers[index]));
      cr_assert(counted().bytes_read < checkpoint_info("c").delta_bytes - before);
      cr_assert(embq_follower_version(followers[index]) == round * (round + 1) / 2);
      expect_model(followers[index], source.model);
    }
  }
  for (int index = 0; index < EMBQ_COUNT_OF(followers); index++)
    embq_follower_free(followers[index]);
}

CONFORMANCE(a_follower_recovers_from_a_compaction_a_full_save_and_a_change_of_its_own) {
  publisher source = start_publishing();
  embq_follower *follower = follow(FOLLOWING(.load = LOADING(.device = target)));
  embq_table *served = embq_model_table(embq_follower_model(follower), "a");
  embq_lookup *lookup;
  OK(embq_lookup_create(&lookup, &(embq_feature){sizeof(embq_feature), .table = served}, 1, NULL));
  for (int way = 0; way < 3; way++) {
    trying("way %d", way);
    publish(&source, way == 1 ? NULL : AS_DELTA);
    if (way == 0)
      OK(embq_checkpoint_reshard("c", opened("c"),
                                 SAVING(.sharding = FILES(EMBQ_SHARD_COLUMN, 2))));
    if (way == 2)
      churn(served, &(embq_random){9}, 4);
    publish(&source, AS_DELTA);
    cr_assert(advanced(follower) &&
              embq_follower_version(follower) == checkpoint_info("c").version);
    expect_model(follower, source.model);
  }
  OK(embq_checkpoint_resize("c", opened("c"), "b", ROWS + 1, NULL));
  REFUSED(embq_follower_advance(follower, NULL), "table 'b'", "follow it afresh");
  expect_model(follower, source.model);
  embq_lookup_free(lookup);
  embq_follower_free(follower);
}

CONFORMANCE(a_follower_refuses_a_version_that_its_tables_cannot_stand_for) {
  enter_scratch_folder();
  embq_table *one = owned_rows(random_table(&(embq_random){1}, EMBQ_FORMAT_INT8, 99, 4)).handle;
  embq_table *other = moved(one, target);
  OK(save_tables("c", TABLES({"a", one}, {"b", one}), NULL));
  embq_follower *follower = follow(FOLLOWING(.load = LOADING(.device = target)));
  OK(save_tables("c", TABLES({"a", one}, {"b", other}), NULL));
  cr_assert(advanced(follower));
  OK(update_rows(other, NUMBERS(2), SAMPLE, NULL));
  OK(save_tables("c", TABLES({"a", one}, {"b", other}), AS_DELTA));
  FAILS(embq_follower_advance(follower, NULL), EMBQ_ERROR_VALUE, "tied to 'a'", "row 2");
  OK(update_rows(one, NUMBERS(2), SAMPLE, NULL));
  OK(save_tables("c", TABLES({"a", one}, {"b", other}), AS_DELTA));
  cr_assert(advanced(follower));
  expect_model(follower, model_of(TABLES({"a", one}, {"b", other})));
  embq_follower_free(follower);

  OK(embq_checkpoint_save("c", model_of(TABLES({"a", one}, {"b", moved(one, embq_meta())})),
                          SAVING(.flags = EMBQ_SAVE_DISCARD_STORED_ROWS)));
  follower = follow(FOLLOWING(.load = LOADING(.device = target)));
  OK(save_tables("c", TABLES({"a", one}, {"b", other}), NULL));
  REFUSED(embq_follower_advance(follower, NULL), "table 'b' is on meta", "follow it afresh");
  embq_follower_free(follower);
}

CONFORMANCE(room_that_was_reserved_for_keys_reaches_a_follower) {
  enter_scratch_folder();
  embq_table *table = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4)).handle;
  const embq_mapping roomy = {sizeof roomy, EMBQ_MAPPING_KEYS, .keys = host_list(NUMBERS(1, 2, 3)),
                              .capacity = 6};
  OK(embq_table_set_mapping(table, &roomy, NULL));
  OK(save_tables("c", TABLES({"a", table}), NULL));
  embq_follower *follower = follow(FOLLOWING(.load = LOADING(.device = target)));
  embq_table *served = embq_model_table(embq_follower_model(follower), "a");
  embq_lookup *lookup;
  OK(embq_lookup_create(&lookup, &(embq_feature){sizeof(embq_feature), .table = served}, 1, NULL));
  mapped(table, KEYS(NUMBERS(1, 2, 3, 4, 5, 6), NUMBERS(0, 1, 2, 0, 1, 2)));
  OK(save_tables("c", TABLES({"a", table}), NULL));
  cr_assert(advanced(follower));
  expect_same_table(served, table);
  embq_lookup_free(lookup);
  embq_follower_free(follower);
}

static const char *file_of_version(int version) {
  return strtok(listing(text_of("c/*-v%d-*", version)), " ");
}

CONFORMANCE(a_gap_a_foreign_parent_or_damage_leaves_the_old_version_serving) {
  publisher source = start_publishing();
  const embq_model *old = loaded_model("c", NULL);
  embq_follower *follower = follow(FOLLOWING(.load = LOADING(.device = target)));
  publish(&source, AS_DELTA);
  publish(&source, AS_DELTA);
  int64_t bytes;
  const char *manifest = read_file("c/manifest.json", &bytes);
  const char *const edits[][3] = {{"\"sequence\": 2", "\"sequence\": 3", "a gap"},
                                  {"\"format\": \"int4\"",
                                   "\"format\": \"int4\", \"attributes\": {\"a\": 1}",
                                   "foreign parent"}};
  for (int index = 0; index < EMBQ_COUNT_OF(edits); index++) {
    drop_manifest_checksum("c");
    edit_file("c/manifest.json", edits[index][0], edits[index][1]);
    FAILS(embq_follower_advance(follower, NULL), EMBQ_ERROR_FILE, edits[index][2]);
    write_file("c/manifest.json", manifest, bytes);
  }
  const char *last = file_of_version(2);
  cr_assert(rename(last, "aside") == 0);
  FAILS(embq_follower_advance(follower, NULL), EMBQ_ERROR_IO, "version 2");
  cr_assert(rename("aside", last) == 0);
  const char *contents = read_file(last, &bytes);
  for (int64_t byte = 8 + *(const int64_t *)contents; byte < bytes; byte += 3) {
    flip_bit(last, byte * 8);
    FAILS(embq_follower_advance(follower, NULL), EMBQ_ERROR_FILE, "damaged");
    flip_bit(last, byte * 8);
  }
  cr_assert(embq_follower_version(follower) == 0);
  expect_model(follower, old);
  cr_assert(advanced(follower));
  expect_model(follower, source.model);
  embq_follower_free(follower);
  REFUSED(embq_follower_create(&follower, "c", FOLLOWING(.load = LOADING(.flags = EMBQ_LOAD_MAP))),
          "COPY_ON_WRITE");
}

static void serve_and_follow(test_rank *self) {
  static publisher source;
  static test_mapping mapping;
  static test_table whole;
  const embq_plan *plan = plan_of(
      text_of(
          "{'ranks': 3, 'batch': 1, 'tables': [{'name': 'a', 'rows': %d, 'dim': %d, 'format': "
          "'int4', 'ids_per_bag': %d, 'kind': '%s'}, "
          "{'name': 'b', 'rows': %d, 'dim': %d, 'format': 'int4', 'kind': 'table', 'ranks': [2]}]}",
          ROWS, DIM, ROWS, (const char *)self->argument, ROWS, DIM),
      NULL);
  embq_follower *follower =
      follow(FOLLOWING(LOADING(.device = target, .plan = plan, .rank = self->rank),
                       .communicator = self->communicator));
  if (self->rank == 0) {
    source = (publisher){.model = loaded_model("c", NULL)};
    for (int index = 0; index < 2; index++)
      source.tables[index] = embq_model_table(source.model, NAMES[index]);
  }
  const int64_t first = embq_follower_version(follower);
  for (int step = 1; step <= 3; step++) {
    if (self->rank == 0) {
      publish(&source, step == 2 ? NULL : AS_DELTA);
      mapping = mapping_of(source.tables[0]);
      whole = (test_table){EMBQ_FORMAT_INT4, ROWS, DIM, exported_rows(source.tables[0]), NULL};
    }
    if (self->rank == 0 && step == 3)
      flip_bit(file_of_version((int)first + step), -1); /* in the rows of b, which one rank reads */
    meet();
    if (step == 3) {
      FAILS(embq_follower_advance(follower, NULL), EMBQ_ERROR_FILE, "damaged");
      cr_assert(embq_follower_version(follower) == first + 2);
      meet();
      if (self->rank == 0)
        flip_bit(file_of_version((int)first + step), -1);
      meet();
    }
    cr_assert(advanced(follower) && !advanced(follower));
    test_table own = whole;
    own.handle = embq_model_table(embq_follower_model(follower), "a");
    const test_feature feature = {&own, EMBQ_POOLING_NONE, .mapping = &mapping};
    const scenario bags =
        sharded_bags(self, plan, &feature, mapping.keys, NUMBERS(0, mapping.keys.count));
    run_scenario(&bags);
    meet();
  }
  embq_follower_free(follower);
}

CONFORMANCE(sharded_followers_all_move_or_none_does) {
  (void)start_publishing();
  for (const char *const *kind = WORDS("row", "column", "table", "replicate"); *kind; kind++)
    run_on_ranks(3, serve_and_follow, *kind);
}

CONFORMANCE(a_follower_makes_only_the_tables_that_it_is_asked_for) {
  publisher source = start_publishing();
  embq_follower *follower =
      follow(FOLLOWING(LOADING(.device = target), .names = WORDS("b", "b"), .name_count = 2));
  publish(&source, AS_DELTA);
  cr_assert(advanced(follower) && embq_model_count(embq_follower_model(follower)) == 1);
  expect_same_table(embq_model_table(embq_follower_model(follower), "b"), source.tables[1]);
  embq_follower_free(follower);
  REFUSED(embq_follower_create(&follower, "c", FOLLOWING(.names = WORDS("z"), .name_count = 1)),
          "'z'");
  REFUSED(embq_follower_create(&follower, "c", FOLLOWING(.names = WORDS("a"))), "name_count");
}

/* What the pauses of one or more ranks' followers have seen. */
static struct {
  pthread_mutex_t lock;
  embq_follower *followers[2];
  int64_t version;
  int pauses;
  int64_t bytes_read;
} paused = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int64_t version_of_all(void) {
  const int64_t version = embq_follower_version(paused.followers[0]);
  cr_assert(!paused.followers[1] || embq_follower_version(paused.followers[1]) == version);
  return version;
}

static int64_t bytes_read_so_far(void) {
  embq_counters counters = {.struct_size = sizeof counters};
  OK(embq_get_counters(&counters));
  return counters.bytes_read;
}

static void note_pause(void *context) {
  cr_assert(context == &paused && pthread_mutex_lock(&paused.lock) == 0);
  cr_assert(version_of_all() == paused.version, "the version changed outside a pause");
  paused.pauses++;
  paused.bytes_read -= bytes_read_so_far();
}

static void note_resumption(void *context) {
  paused.version = version_of_all();
  paused.bytes_read += bytes_read_so_far();
  cr_assert(context == &paused && pthread_mutex_unlock(&paused.lock) == 0);
}

#define PAUSING .context = &paused, .pause = note_pause, .resume = note_resumption

CONFORMANCE(a_follower_pauses_lookups_only_to_store) {
  publisher source = start_publishing();
  embq_follower *follower = paused.followers[0] =
      follow(FOLLOWING(LOADING(.device = target), PAUSING));
  for (int version = 1; version <= 2; version++) {
    cr_assert(!advanced(follower));
    publish(&source, version == 1 ? AS_DELTA : NULL);
    cr_assert(advanced(follower));
    cr_assert(paused.pauses == version && paused.version == version && paused.bytes_read == 0);
    expect_model(follower, source.model);
  }
  embq_follower_free(follower);
  REFUSED(embq_follower_create(&follower, "c", FOLLOWING(.pause = note_pause)), "go together");
}

static void follow_with_pauses(test_rank *self) {
  static embq_communicator *of_followers[2];
  if (self->rank == 0)
    OK(embq_communicator_create_threads(of_followers, 2, NULL));
  meet();
  embq_follower **own = &paused.followers[self->rank];
  if (target.kind == EMBQ_DEVICE_CUDA)
    REFUSED(embq_follower_create(own, "c", FOLLOWING(.communicator = self->communicator, PAUSING)),
            "create_threads");
  *own = follow(
      FOLLOWING(LOADING(.device = target), .communicator = of_followers[self->rank], PAUSING));
  meet();
  if (self->rank == 0) {
    publisher source = {.model = loaded_model("c", NULL)};
    for (int index = 0; index < 2; index++)
      source.tables[index] = embq_model_table(source.model, NAMES[index]);
    publish(&source, AS_DELTA);
  }
  meet();
  cr_assert(advanced(*own));
  meet();
  embq_follower_free(*own);
  embq_communicator_free(of_followers[self->rank]);
}

CONFORMANCE(ranks_store_within_one_pause_and_also_pause_to_use_a_gpu) {
  (void)start_publishing();
  run_on_ranks(2, follow_with_pauses, NULL);
  cr_assert(paused.version == 1);
  cr_assert(target.kind == EMBQ_DEVICE_CPU ? paused.pauses == 1 : paused.pauses > 2);
}
