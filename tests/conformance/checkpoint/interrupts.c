/* Each call is stopped at every question that it asks the watcher, in turn. */
#include "tests/support/files.h"
#include "tests/support/ranks.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

static _Thread_local int64_t answers_left = INT64_MAX;
static _Thread_local bool stops_once_told;
static _Thread_local char told[256];

static bool should_stop(void *context) {
  (void)context;
  return answers_left-- <= 0 || (stops_once_told && *told);
}

static void note_wait(void *context, const char *text) {
  (void)context;
  cr_assert(!*told, "it spoke twice: %s", text);
  (void)snprintf(told, sizeof told, "%s", text);
}

static void watch(void) {
  static const embq_watcher watcher = {sizeof watcher, .should_stop = should_stop,
                                       .note_wait = note_wait};
  OK(embq_set_watcher(&watcher));
}

#define SWEEP(least_stops, call, ...)                                                              \
  for (int64_t stops = 0;; stops++) {                                                              \
    trying("question %lld of %s", (long long)stops, #call);                                        \
    answers_left = stops;                                                                          \
    const embq_status status = (call);                                                             \
    const bool was_stopped = answers_left < 0;                                                     \
    answers_left = INT64_MAX;                                                                      \
    if (!was_stopped) {                                                                            \
      OK(status);                                                                                  \
      cr_assert(stops >= (least_stops), "%s", what_is_tried());                                    \
      break;                                                                                       \
    }                                                                                              \
    FAILS(status, EMBQ_ERROR_CANCELLED, "interrupted");                                            \
    __VA_ARGS__;                                                                                   \
  }

CONFORMANCE(an_interrupted_call_leaves_its_tables_and_files_as_they_were) {
  enter_scratch_folder();
  watch();
  embq_random random = {1};
  const test_table old = owned_rows(random_table(&random, EMBQ_FORMAT_INT4, 9, 8));
  const test_table new = owned_rows(random_table(&random, EMBQ_FORMAT_INT4, 9, 8));
  embq_table *live = sharded(old.handle, SHARDS(EMBQ_SHARD_ROW, target, target));
  OK(save_tables("model", TABLES({"w", old.handle}), NULL));
  const char *files = listing("model/*");
  SWEEP(3,
        save_tables("model", TABLES({"w", new.handle}),
                    SAVING(.sharding = FILES(EMBQ_SHARD_COLUMN, 2))),
        cr_assert_str_eq(listing("model/*"), files);
        expect_rows(loaded("model", "w", NULL), &old));
  const embq_checkpoint *saved = opened("model");
  SWEEP(3, embq_checkpoint_resize("other", saved, "w", 12, NULL), cr_assert(!exists("other")));
  SWEEP(3, embq_table_load_into(live, saved, "w", NULL), expect_rows(live, &old));
  SWEEP(1, embq_table_copy_from(live, old.handle), expect_rows(live, &new));
  SWEEP(3, embq_table_load_into(live, saved, "w", LOADING(.flags = EMBQ_LOAD_IN_PLACE)),
        expect_rows(live, &old));
  const embq_view ids = embq_vector((int64_t[]){0, 8}, EMBQ_DTYPE_I64, 2, embq_cpu());
  const embq_view rows = embq_matrix(temporary(64), EMBQ_DTYPE_F32, 2, 8, embq_cpu());
  SWEEP(2, embq_table_update(live, &ids, &rows, NULL, NULL), expect_rows(live, &new));
  SWEEP(2, embq_verify("model", NULL), {});
  embq_table *made;
  SWEEP(2, embq_table_load(&made, saved, "w", LOADING(.device = target)), cr_assert(!made));
  embq_table_free(made);
  SWEEP(1, embq_table_to(&made, live, PLACING(.device = target), NULL), cr_assert(!made));
  embq_table_free(made);

  WRITE_TENSORS("source", TENSOR("w", "F32", "3,4", SAMPLE));
  embq_source *source;
  SWEEP(2, embq_source_open(&source, "source"), cr_assert(!source));
  files = listing("model/*");
  const embq_convert_options converting = {sizeof converting, .device = target};
  SWEEP(4, embq_convert("model", source, &converting), cr_assert_str_eq(listing("model/*"), files));
  embq_source_free(source);
}

CONFORMANCE(an_interrupted_delta_or_advance_leaves_the_old_version) {
  enter_scratch_folder();
  watch();
  embq_table *table = keyed_table(1, 90, 100, 4);
  const embq_table *old = moved(table, embq_cpu());
  const embq_model *model = model_of(TABLES({"w", table}));
  OK(embq_checkpoint_save("model", model, NULL));
  embq_follower *follower;
  SWEEP(2, embq_follower_create(&follower, "model", FOLLOWING(.load = LOADING(.device = target))),
        cr_assert(!follower));
  const embq_view keys = host_list(NUMBERS(1, 2));
  const embq_view rows = embq_matrix(SAMPLE, EMBQ_DTYPE_F32, 2, 4, embq_cpu());
  SWEEP(1, embq_table_upsert(table, &keys, &rows, NULL, NULL), expect_same_table(table, old));
  const char *files = listing("model/*");
  SWEEP(3, embq_checkpoint_save("model", model, AS_DELTA),
        cr_assert_str_eq(listing("model/*"), files));
  const embq_table *served = embq_model_table(embq_follower_model(follower), "w");
  SWEEP(2, embq_follower_advance(follower, NULL), expect_same_table(served, old));
  expect_same_table(served, table);
  embq_follower_free(follower);
}

CPU_CASES(long_work_on_rows_is_interrupted_between_its_pieces) {
  enum { ROWS = 4096, DIM = 1024 };
  watch();
  OK(embq_set_num_threads(1));
  const embq_view values =
      embq_matrix(temporary((int64_t)ROWS * DIM * 4), EMBQ_DTYPE_F32, ROWS, DIM, embq_cpu());
  embq_table *table;
  SWEEP(4, embq_table_quantize(&table, &values, NULL, NULL), cr_assert(!table));
  SWEEP(4, embq_table_dequantize(table, 0, &values, NULL), {});
  embq_lookup *lookup;
  OK(embq_lookup_create(&lookup, &(embq_feature){sizeof(embq_feature), .table = table}, 1, NULL));
  const embq_batch batch = {
      sizeof batch, embq_vector(temporary((int64_t)ROWS * 4), EMBQ_DTYPE_I32, ROWS, embq_cpu()),
      .output = values, .bag_form = EMBQ_BAGS_EQUAL};
  SWEEP(4, embq_lookup_run(lookup, &batch, NULL), {});
  embq_lookup_free(lookup);
  embq_table_free(table);
}

Test(scalar, planning_and_writing_a_long_plan_are_interrupted) {
  enum { COUNT = 2000 };
  watch();
  embq_plan_table *tables = temporary(COUNT * sizeof *tables);
  for (int index = 0; index < COUNT; index++)
    tables[index] = (embq_plan_table){sizeof *tables, text_of("t%d", index), 1000 + index, 8,
                                      .placement = EMBQ_PLACE_TABLE};
  const embq_plan_options *options = PLANNING(2, .memory_bytes = 1 << 30);
  embq_plan *plan;
  SWEEP(3, embq_plan_create(&plan, tables, 3, options), cr_assert(!plan));
  embq_plan_free(plan);
  OK(embq_plan_create(&plan, tables, COUNT, options));
  char *text;
  SWEEP(2, embq_plan_to_json(plan, &text), cr_assert(!text));
  free(text);
  embq_plan_free(plan);
}

static void stop_once_told(void) {
  stops_once_told = true;
  *told = '\0';
}

static bool cancel_after_a_note(void *context, const char *activity, int64_t done, int64_t total) {
  (void)context, (void)activity, (void)done, (void)total;
  return !*told;
}

Test(scalar, a_save_says_that_it_waits_for_another_writer_and_can_be_stopped) {
  enter_scratch_folder();
  const test_table table = sample_table();
  OK(save_tables("model", TABLES({"w", table.handle}), NULL));
  const char *files = listing("model/*");
  const int folder = open("model", O_RDONLY);
  cr_assert(flock(folder, LOCK_EX) == 0);
  const embq_progress progress = {sizeof progress, NULL, cancel_after_a_note, note_wait};
  FAILS(save_tables("model", TABLES({"w", table.handle}), SAVING(.progress = &progress)),
        EMBQ_ERROR_CANCELLED, "interrupted");
  MENTIONS(told, "waiting for another writer", "'model'");

  watch();
  stop_once_told();
  embq_background_save *save;
  OK(embq_background_save_start(&save, "model", model_of(TABLES({"w", table.handle})), NULL));
  FAILS(embq_background_save_finish(save), EMBQ_ERROR_CANCELLED, "interrupted");
  MENTIONS(told, "waiting for the save to 'model'");
  cr_assert_str_eq(listing("model/*"), files);
  cr_assert(close(folder) == 0);
}

static atomic_int phase;

static bool stall(void *context, const char *activity, int64_t done, int64_t total) {
  (void)context, (void)activity, (void)done, (void)total;
  for (atomic_compare_exchange_strong(&phase, &(int){0}, 1); phase == 1;)
    (void)usleep(1000);
  return true;
}

Test(scalar, a_wait_for_a_table_names_it_and_holds_up_no_lookup_afterwards) {
  enter_scratch_folder();
  watch();
  const test_table sample = sample_table();
  OK(save_tables("model", TABLES({"users", sample.handle}), NULL));
  test_table table = sample;
  table.handle = loaded("model", "users", NULL);
  const embq_progress stalling = {sizeof stalling, .advance = stall};
  embq_background_save *save;
  OK(embq_background_save_start(&save, "copy", model_of(TABLES({"users", table.handle})),
                                SAVING(.progress = &stalling)));
  while (phase == 0)
    (void)usleep(1000);
  stop_once_told();
  FAILS(embq_table_copy_from(table.handle, sample.handle), EMBQ_ERROR_CANCELLED, "interrupted");
  MENTIONS(told, "waiting for another thread", "table 'users'");
  stops_once_told = false;
  expect_rows(table.handle, &sample);
  phase = 2;
  OK(embq_background_save_finish(save));
}

static void interrupt_one_save(test_rank *self) {
  const embq_plan *plan = self->argument;
  const test_feature feature = placed_feature(self, plan, 0, sample_table());
  const embq_save_options *options = SAVING(.communicator = self->communicator);
  meet();
  answers_left = self->rank == 1 ? 0 : INT64_MAX;
  const embq_status status = save_tables("model", TABLES({"w", feature.table->handle}), options);
  answers_left = INT64_MAX;
  cr_assert(status == EMBQ_ERROR_CANCELLED || status == EMBQ_ERROR_PEER, "%s", embq_last_error());
  meet();
  cr_assert(!exists("model/manifest.json"));
}

CONFORMANCE(an_interrupt_of_one_ranks_save_is_an_error_on_all) {
  enter_scratch_folder();
  watch();
  run_on_ranks(3, interrupt_one_save, sample_plan(3, "", "'kind': 'row'"));
}

static void give_up_on_a_late_rank(test_rank *self) {
  if (self->rank == 0) {
    stop_once_told();
    FAILS(embq_communicator_agree(self->communicator, EMBQ_OK), EMBQ_ERROR_CANCELLED,
          "interrupted");
    MENTIONS(told, "waiting for another rank, on rank 0 of 2");
  }
  meet();
  if (self->rank == 1)
    FAILS(embq_communicator_agree(self->communicator, EMBQ_OK), EMBQ_ERROR_PEER, "given up");
  meet();
}

CONFORMANCE(a_rank_that_stops_waiting_does_not_leave_the_other_to_its_timeout) {
  watch();
  run_on_ranks(2, give_up_on_a_late_rank, NULL);
}

static void abort_instead_of_calling(test_rank *self) {
  if (self->rank == 0)
    embq_communicator_abort(self->communicator);
  FAILS(embq_communicator_agree(self->communicator, EMBQ_OK), EMBQ_ERROR_PEER,
        self->rank ? "given up" : "rank 0 gave up");
  meet();
}

CONFORMANCE(a_rank_may_abort_in_place_of_a_call) {
  run_on_ranks(2, abort_instead_of_calling, NULL);
}

static void stop_while_resolving(test_rank *self) {
  enum { IDS = 1 << 17 };
  const test_mapping *keys = KEYS(NUMBERS(0, 1, 2));
  test_table whole = sample_table();
  mapped(whole.handle, keys);
  const test_feature feature = placed_feature(self, self->argument, 0, whole);
  const scenario bags = sharded_bags(self, self->argument, &feature,
                                     (numbers){temporary(IDS * 8L), IDS}, NUMBERS(0, IDS));
  staged_lookup staged = stage(&bags);
  answers_left = self->rank == 0 ? 0 : INT64_MAX;
  FAILS(embq_lookup_run(staged.lookup, &staged.batch, NULL),
        self->rank == 0 ? EMBQ_ERROR_CANCELLED : EMBQ_ERROR_PEER,
        self->rank == 0 ? "interrupted" : "given up");
  answers_left = INT64_MAX;
  meet();
  unstage(&staged);
}

CPU_CASES(a_rank_that_is_stopped_while_it_resolves_keys_leaves_no_other_waiting) {
  watch();
  OK(embq_set_num_threads(1));
  run_on_ranks(2, stop_while_resolving,
               plan_of("{'ranks': 2, 'batch': 1, 'tables': [{'name': 'w', 'rows': 3, 'dim': 4, "
                       "'format': 'fp32', 'ids_per_bag': 131072, 'kind': 'row'}]}",
                       NULL));
}
