/* Each race that a refresh of hot rows must avoid. The library's own refresh runs, with a lookup or
 * an update put at the worst moment. A planted run also leaves out the one step that guards it. */
#include "cuda/kernels/lookup/lookup_launchers.h"
#include "cuda/operations.h"
#include "host/table/table.h"
#include "tests/cudasim/planted_bugs/catching.h"
#include "tests/support/hot.h"
#include "tests/support/observers.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { DIM = 4, SLOTS = 8, OLD_ROW = 0, NEW_ROW = 100, UPDATED_VALUE = -5 };

static struct {
  bool wait_for_lookups, wait_for_replays, clearing, filling_first;
  const embq_lock *lock;
} left_out;

/* What happens once, at that moment. */
typedef void moment(void);
static moment *after_resolving;
static moment *around_filling;

static test_table table;
static staged_lookup staged;
static void *stream;
static void *store_stream;

static void pass(moment **hook) {
  moment *once = *hook;
  *hook = NULL;
  if (once)
    once();
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap dictates these names
__typeof__(embq_cuda_begin_store) __real_embq_cuda_begin_store, __wrap_embq_cuda_begin_store;
__typeof__(embq_cuda_prepare_to_store) __real_embq_cuda_prepare_to_store,
    __wrap_embq_cuda_prepare_to_store;
embq_slot_step __real_embq_cuda_clear_tags, __wrap_embq_cuda_clear_tags;
embq_slot_step __real_embq_cuda_fill_slots, __wrap_embq_cuda_fill_slots;
__typeof__(embq_launch_resolve) __real_embq_launch_resolve, __wrap_embq_launch_resolve;
__typeof__(embq_lock_acquire) __real_embq_lock_acquire, __wrap_embq_lock_acquire;
__typeof__(embq_lock_release) __real_embq_lock_release, __wrap_embq_lock_release;

embq_status __wrap_embq_cuda_begin_store(void **given) {
  const embq_status status =
      left_out.wait_for_lookups ? EMBQ_OK : __real_embq_cuda_begin_store(&store_stream);
  *given = store_stream;
  return status;
}

embq_status __wrap_embq_cuda_prepare_to_store(void) {
  return left_out.wait_for_replays ? EMBQ_OK : __real_embq_cuda_prepare_to_store();
}

embq_status __wrap_embq_cuda_clear_tags(const embq_hot_image *hot, const embq_slot_change *changes,
                                        int64_t count, void *queue) {
  return left_out.clearing ? EMBQ_OK : __real_embq_cuda_clear_tags(hot, changes, count, queue);
}

embq_status __wrap_embq_cuda_fill_slots(const embq_hot_image *hot, const embq_slot_change *changes,
                                        int64_t count, void *queue) {
  OK((left_out.filling_first ? embq_cuda_set_tags : __real_embq_cuda_fill_slots)(hot, changes,
                                                                                 count, queue));
  must(cudaStreamSynchronize(queue));
  pass(&around_filling);
  return left_out.filling_first ? __real_embq_cuda_fill_slots(hot, changes, count, queue) : EMBQ_OK;
}

cudaError_t __wrap_embq_launch_resolve(const embq_resolve_job *job, const embq_lookup_job *batch,
                                       embq_fault_record faults, cudaStream_t queue) {
  const cudaError_t error = __real_embq_launch_resolve(job, batch, faults, queue);
  pass(&after_resolving);
  return error;
}

embq_status __wrap_embq_lock_acquire(embq_lock *lock, embq_purpose purpose, const char *kind,
                                     const char *name) {
  return lock == left_out.lock ? EMBQ_OK : __real_embq_lock_acquire(lock, purpose, kind, name);
}

void __wrap_embq_lock_release(embq_lock *lock) {
  if (lock != left_out.lock)
    __real_embq_lock_release(lock);
}
// NOLINTEND(bugprone-reserved-identifier)

/* Row `r` is all `r`. The slots hold the rows from OLD_ROW, and the staged lookup is of `row`. */
static void set_up(int64_t row) {
  use_gpu();
  must(cudaSetDevice(target.index));
  float *values = temporary(4L * ROWS_FOR_HOT * DIM);
  for (int index = 0; index < ROWS_FOR_HOT; index++)
    for (int column = 0; column < DIM; column++)
      values[index * DIM + column] = (float)index;
  table = offloaded_rows(table_of_values(EMBQ_FORMAT_FP32, values, ROWS_FOR_HOT, DIM), 1);
  OK(set_hot(table.handle, counting(OLD_ROW, SLOTS)));
  const test_feature feature = {.table = &table};
  staged = stage(&(scenario){&feature, 1, NUMBERS(row), .offsets = NUMBERS(0, 1)});
  OK(embq_stream_create(&stream, target));
}

static void refresh(void) {
  OK(set_hot(table.handle, counting(NEW_ROW, SLOTS)));
}

static void queue_lookup(void) {
  OK(embq_lookup_run(staged.lookup, &staged.batch, stream));
}

static void look_up(void) {
  queue_lookup();
  OK(embq_lookup_check(staged.lookup, NULL, stream));
}

static void expect_result(float value) {
  OK(embq_lookup_check(staged.lookup, NULL, stream));
  must_be_right(*unstage(&staged) == value);
}

/* The simulator runs queued work when memory is freed, which tells the host nothing. */
static void let_the_gpu_run(void) {
  void *memory;
  must(cudaMalloc(&memory, 1));
  must(cudaFree(memory));
}

static pthread_t other_thread;
static atomic_bool other_has_ended;

static void *run_other(void *gpu_and_work) {
  target = info_of(table.handle).device;
  (*(moment **)gpu_and_work)();
  other_has_ended = true;
  return NULL;
}

/* It goes on once `work` has ended, or is surely waiting for a lock that this thread holds. */
static void start_other(moment *work) {
  static moment *kept;
  kept = work;
  cr_assert(pthread_create(&other_thread, NULL, run_other, &kept) == 0);
  for (int waits = 0; !other_has_ended && (left_out.lock || waits < 200); waits++)
    (void)usleep(1000);
}

HOST_BUG(refresh_does_not_wait_for_a_queued_lookup, "a missing wait") {
  set_up(OLD_ROW);
  queue_lookup();
  let_the_gpu_run();
  left_out.wait_for_lookups = planted;
  refresh();
  expect_result(OLD_ROW);
}

HOST_BUG(refresh_does_not_wait_for_a_replay, "a missing wait") {
  set_up(OLD_ROW);
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  queue_lookup();
  must(cudaStreamEndCapture(stream, &graph));
  must(cudaGraphInstantiate(&executable, graph, 0));
  must(cudaGraphLaunch(executable, stream));
  let_the_gpu_run();
  left_out.wait_for_replays = planted;
  refresh();
  expect_result(OLD_ROW);
}

static void refresh_in_another_thread(void) {
  let_the_gpu_run();
  start_other(refresh);
}

HOST_BUG(refresh_overtakes_a_lookup_that_is_half_queued, "a wrong result") {
  set_up(OLD_ROW);
  left_out.lock = planted ? &table.handle->lookup_lock : NULL;
  after_resolving = refresh_in_another_thread;
  queue_lookup();
  cr_assert(pthread_join(other_thread, NULL) == 0);
  expect_result(OLD_ROW);
}

HOST_BUG(refresh_fills_a_slot_that_has_its_old_tag, "a wrong result") {
  set_up(OLD_ROW);
  left_out.clearing = planted;
  around_filling = look_up;
  refresh();
  expect_result(OLD_ROW);
}

HOST_BUG(refresh_tags_a_slot_before_it_is_filled, "a wrong result") {
  set_up(NEW_ROW);
  left_out.filling_first = planted;
  around_filling = look_up;
  refresh();
  expect_result(NEW_ROW);
}

static void update(void) {
  OK(update_rows(table.handle, NUMBERS(NEW_ROW), (float[DIM]){UPDATED_VALUE}, NULL));
}

static void update_in_another_thread(void) {
  start_other(update);
}

HOST_BUG(update_misses_a_row_that_is_filled_but_has_no_tag_yet, "a wrong result") {
  set_up(NEW_ROW);
  left_out.lock = planted ? &table.handle->long_call_lock : NULL;
  around_filling = update_in_another_thread;
  refresh();
  cr_assert(pthread_join(other_thread, NULL) == 0);
  queue_lookup();
  expect_result(UPDATED_VALUE);
}
