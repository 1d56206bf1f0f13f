/* Forking while other threads use the objects that the child then uses. */
#include "tests/support/files.h"
#include "tests/support/ranks.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROWS = 2048, DIM = 64, VALUES = ROWS * DIM, FORKS = 60 };

/* Every value of the table is 0, or every one is 1, and so is every range of the observer. */
static float versions[2][VALUES];
static int64_t all_ids[ROWS];
static embq_table *sources[2];
static const embq_checkpoint *checkpoints[2];
static embq_table *table;
static embq_observer *observer;
static embq_lookup *lookup;
static atomic_bool is_over;

static embq_view values_of(int version) {
  return embq_matrix(versions[version], EMBQ_DTYPE_F32, ROWS, DIM, embq_cpu());
}

static embq_status update(int version) {
  const embq_view ids = embq_vector(all_ids, EMBQ_DTYPE_I64, ROWS, embq_cpu());
  const embq_view values = values_of(version);
  return embq_table_update(table, &ids, &values, NULL, NULL);
}

static embq_status copy(int version) {
  return embq_table_copy_from(table, sources[version]);
}

static embq_status load_in_place(int version) {
  return embq_table_load_into(table, checkpoints[version], "w",
                              LOADING(.flags = EMBQ_LOAD_IN_PLACE));
}

static embq_status observe(int version) {
  const embq_view values = values_of(version);
  return embq_observe(observer, NULL, &values, NULL);
}

static embq_status sum_all(float sums[DIM]) {
  const embq_batch batch = {sizeof batch, embq_vector(all_ids, EMBQ_DTYPE_I64, ROWS, embq_cpu()),
                            .output = embq_matrix(sums, EMBQ_DTYPE_F32, 1, DIM, embq_cpu()),
                            .bag_form = EMBQ_BAGS_EQUAL};
  return embq_lookup_run(lookup, &batch, NULL);
}

static embq_status look_up(int version) {
  (void)version;
  float sums[DIM];
  const embq_status status = sum_all(sums);
  return status == EMBQ_OK ? embq_lookup_check(lookup, NULL, NULL) : status;
}

typedef struct worker {
  embq_status (*step)(int version);
  pthread_t thread;
} worker;

static void *repeat(void *argument) {
  const worker *self = argument;
  for (int round = 0; !is_over; round++)
    OK(self->step(round % 2));
  return NULL;
}

static bool sees_whole_changes_and_makes_its_own(void) {
  float sums[DIM];
  embq_observer_info info = {.struct_size = sizeof info};
  if (sum_all(sums) != EMBQ_OK || (sums[0] != 0 && sums[0] != ROWS) ||
      embq_observer_get_info(observer, &info) != EMBQ_OK)
    return false;
  const float *ranges = info.ranges.data;
  return ranges[0] == ranges[2 * ROWS - 1] && observe(1) == EMBQ_OK && copy(0) == EMBQ_OK &&
         update(1) == EMBQ_OK && look_up(0) == EMBQ_OK && sum_all(sums) == EMBQ_OK &&
         sums[DIM - 1] == ROWS;
}

static void expect_in_child(bool (*holds)(void)) {
  const pid_t child = fork();
  if (child == 0) {
    (void)signal(SIGALRM, SIG_DFL);
    (void)alarm(60);
    _exit(holds() ? 0 : 1);
  }
  int status;
  cr_assert(waitpid(child, &status, 0) == child && status == 0, "%s: %#x", what_is_tried(), status);
}

static void set_up(void) {
  enter_scratch_folder();
  OK(embq_set_num_threads(1)); /* a sanitizer allows a child of several threads no new ones */
  for (int index = 0; index < VALUES; index++)
    versions[1][index] = 1;
  for (int row = 0; row < ROWS; row++)
    all_ids[row] = row;
  for (int version = 0; version < 2; version++) {
    const embq_view values = values_of(version);
    OK(embq_table_quantize(&sources[version], &values, NULL, NULL));
    OK(save_tables(version ? "ones" : "zeros", TABLES({"w", owned(sources[version])}), NULL));
    checkpoints[version] = opened(version ? "ones" : "zeros");
  }
  table = sharded(sources[0], SHARDS(EMBQ_SHARD_ROW, embq_cpu(), embq_cpu()));
  OK(embq_observer_create(&observer, 0, ROWS, embq_cpu(), NULL));
  OK(observe(0));
  OK(embq_lookup_create(&lookup, &(embq_feature){sizeof(embq_feature), .table = table}, 1, NULL));
}

static void tear_down(void) {
  embq_lookup_free(lookup);
  embq_observer_free(observer);
}

TestSuite(forks, .init = set_up, .fini = tear_down);

Test(forks, a_child_sees_each_change_whole_and_finds_every_lock_free) {
#ifdef __SANITIZE_ADDRESS__
  cr_skip_test("ASan's own allocator may stay locked in a child, unlike glibc's");
#endif
  embq_status (*const changes[])(int) = {update, copy, load_in_place, observe};
  for (int kind = 0; kind < EMBQ_COUNT_OF(changes); kind++) {
    worker workers[] = {{.step = changes[kind]}, {.step = look_up}};
    is_over = false;
    for (int index = 0; index < EMBQ_COUNT_OF(workers); index++)
      cr_assert(pthread_create(&workers[index].thread, NULL, repeat, &workers[index]) == 0);
    for (int count = 0; count < FORKS; count++) {
      trying("change %d, fork %d", kind, count);
      expect_in_child(sees_whole_changes_and_makes_its_own);
    }
    is_over = true;
    for (int index = 0; index < EMBQ_COUNT_OF(workers); index++)
      cr_assert(pthread_join(workers[index].thread, NULL) == 0);
  }
}

static embq_background_save *save;
static atomic_bool is_saving;

static bool stall(void *context, const char *activity, int64_t done, int64_t total) {
  (void)context, (void)activity, (void)done, (void)total;
  for (is_saving = true; !is_over;)
    (void)usleep(1000);
  return true;
}

static bool has_locked_folder_open(void) {
  return *listing("/proc/self/fd/*/embq-*.journal");
}

static bool is_free_of_its_parents_save(void) {
  return !has_locked_folder_open() && update(1) == EMBQ_OK && embq_background_save_is_done(save) &&
         embq_background_save_finish(save) == EMBQ_ERROR_ARGUMENT &&
         strstr(embq_last_error(), "goes on in its parent");
}

Test(forks, a_child_does_not_wait_for_a_save_that_its_parent_is_making) {
  const embq_progress stalling = {sizeof stalling, .advance = stall};
  OK(embq_background_save_start(&save, "model", model_of(TABLES({"w", table})),
                                SAVING(.progress = &stalling)));
  while (!is_saving)
    (void)usleep(1000);
  cr_assert(has_locked_folder_open());
  expect_in_child(is_free_of_its_parents_save);
  is_over = true;
  OK(embq_background_save_finish(save));
  OK(embq_verify("model", NULL));
}
