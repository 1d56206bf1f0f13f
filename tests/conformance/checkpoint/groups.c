/* Plans whose ranks form groups, each with a copy of the tables. */
#include "tests/support/files.h"
#include "tests/support/hot.h"
#include "tests/support/ranks.h"

enum { RANKS = 4, ROWS = 300, DIM = 10, ROW_BYTES = 9 };

static embq_plan *grouped_plan(void) {
#define SHAPE "'rows': 300, 'dim': 10, 'format': 'int4', 'ids_per_bag': 300"
  return plan_of("{'ranks': 4, 'group_ranks': 2, 'batch': 1, 'tables': ["
                 "{'name': 'a', " SHAPE ", 'kind': 'row', 'ranks': [1, 0]},"
                 "{'name': 'b', " SHAPE ", 'kind': 'table', 'ranks': [1]}]}",
                 NULL);
}

static embq_model *source;

static void publish_first(void) {
  enter_scratch_folder();
  source = model_of(
      TABLES({"a", keyed_table(1, 250, ROWS, DIM)}, {"b", keyed_table(2, 250, ROWS, DIM)}));
  OK(embq_checkpoint_save("c", source, NULL));
}

static void expect_source(const char *path) {
  for (const char *const *name = WORDS("a", "b"); *name; name++)
    expect_same_table(loaded(path, *name, NULL), embq_model_table(source, *name));
}

static embq_model *load_own_part(const test_rank *self) {
  return loaded_model("c", LOADING(.device = target, .plan = grouped_plan(), .rank = self->rank));
}

static void save_together(test_rank *self) {
  const embq_model *model = load_own_part(self);
  const char *own = target_name();
  expect_devices(embq_model_table(model, "a"),
                 text_of(self->rank % 2 ? "%s meta" : "meta %s", own));
  expect_devices(embq_model_table(model, "b"), self->rank % 2 ? own : "meta");
  OK(embq_checkpoint_save("saved", model, SAVING(.communicator = self->communicator)));
}

CONFORMANCE(sharded_groups_each_load_a_copy_and_save_each_row_once) {
  publish_first();
  (void)counted();
  OK(embq_checkpoint_save("once", source, NULL));
  const int64_t once = counted().bytes_written;
  run_on_ranks(RANKS, save_together, NULL);
  cr_assert(counted().bytes_written == once && once >= 2L * ROWS * ROW_BYTES);
  expect_source("saved");
  OK(embq_checkpoint_reshard("resharded", opened("c"), SAVING(.plan = grouped_plan())));
  expect_source("resharded");
}

/* Every rank changes its copy alike, as ranks do with replicas. */
static void save_a_delta_together(test_rank *self) {
  const embq_model *model = load_own_part(self);
  embq_table *table = embq_model_table(model, "b");
  OK(erase(table, NUMBERS(key_of(3), key_of(200))));
  meet();
  OK(embq_checkpoint_save("c", model,
                          SAVING(.flags = EMBQ_SAVE_DELTA, .communicator = self->communicator)));
}

CONFORMANCE(sharded_groups_save_a_delta) {
  publish_first();
  run_on_ranks(RANKS, save_a_delta_together, NULL);
  OK(erase(embq_model_table(source, "b"), NUMBERS(key_of(3), key_of(200))));
  expect_source("c");
  cr_assert(checkpoint_info("c").delta_bytes > 0);
}

static void serve_and_follow(test_rank *self) {
  static test_mapping keys;
  static test_table whole;
  const embq_plan *plan = grouped_plan();
  embq_follower *follower;
  OK(embq_follower_create(&follower, "c",
                          FOLLOWING(LOADING(.device = target, .plan = plan, .rank = self->rank),
                                    .communicator = self->communicator)));
  for (int version = 1; version <= 2; version++) {
    if (self->rank == 0) {
      embq_table *table = embq_model_table(source, "a");
      churn(table, &(embq_random){(uint64_t)version}, 9);
      OK(embq_checkpoint_save("c", source, version == 1 ? AS_DELTA : NULL));
      keys = mapping_of(table);
      whole = (test_table){EMBQ_FORMAT_INT4, ROWS, DIM, exported_rows(table), NULL};
    }
    meet();
    cr_assert(advanced(follower));
    test_table own = whole;
    own.handle = embq_model_table(embq_follower_model(follower), "a");
    const test_feature feature = {&own, EMBQ_POOLING_NONE, .mapping = &keys};
    const scenario bags =
        sharded_bags(self, plan, &feature, keys.keys, NUMBERS(0, keys.keys.count - self->rank));
    run_scenario(&bags);
    meet();
  }
  embq_follower_free(follower);
}

CONFORMANCE(sharded_groups_follow_deltas_together) {
  publish_first();
  run_on_ranks(RANKS, serve_and_follow, NULL);
}

/* Rank 3 never calls. */
static void stall_one_group(test_rank *self) {
  const embq_plan *plan = sample_plan(RANKS, "'group_ranks': 2,", "'kind': 'row'");
  const test_feature feature = placed_feature(self, plan, 0, sample_table());
  const scenario bags = sharded_bags(self, plan, &feature, NUMBERS(2, 1), NUMBERS(0, 2));
  staged_lookup staged = stage(&bags);
  if (self->rank < 2)
    OK(run_and_check(&staged, NULL));
  meet();
  if (self->rank == 2) {
    OK(embq_communicator_set_timeout(self->communicator, 100));
    FAILS(run_and_check(&staged, NULL), EMBQ_ERROR_PEER, "timed out");
  }
  meet();
  const float *values = unstage(&staged);
  cr_assert(self->rank >= 2 || *values == 30);
}

CONFORMANCE(sharded_group_waits_for_no_other_and_times_out_on_its_own_rank) {
  run_on_ranks(RANKS, stall_one_group, NULL);
}
