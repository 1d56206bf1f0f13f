#include "host/threads/thread_pool.h"
#include "tests/support/expect.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ITEMS = 1000, HANG_SECONDS = 120 };

static void mark(void *context, int64_t begin, int64_t end) {
  for (int64_t item = begin; item < end; item++)
    ((int *)context)[item]++;
}

static bool visits_each_item_once(int64_t count, int64_t grain) {
  int visits[ITEMS] = {0};
  embq_parallel_for(count, grain, mark, visits);
  bool right = true;
  for (int item = 0; item < ITEMS; item++)
    right &= visits[item] == (item < count);
  return right;
}

/* It returns only if another thread is in it at the same time. */
static void meet(void *context, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  atomic_int *arrived = context;
  for (++*arrived; *arrived < 2;)
    sched_yield();
}

static bool works_in_parallel(void) {
  atomic_int arrived = 0;
  embq_parallel_for(2, 1, meet, &arrived);
  return arrived == 2;
}

Test(thread_pool, ranges_tile_the_items) {
  for (int threads = 1; threads <= 9; threads += 2) {
    OK(embq_set_num_threads(threads));
    cr_assert(embq_get_num_threads() == threads);
    for (int64_t count = 0; count <= ITEMS; count = 3 * count + 1)
      cr_assert(visits_each_item_once(count, 0) && visits_each_item_once(count, 7));
  }
  OK(embq_set_num_threads(0));
  cr_assert(embq_get_num_threads() == embq_available_cpus());
  REFUSED(embq_set_num_threads(-1), "-1");
}

Test(thread_pool, it_works_on_both_sides_of_a_fork) {
  if (getenv("EMBQ_UNDER_QEMU"))
    cr_skip_test("qemu itself aborts when a forked child starts a thread");
  alarm(HANG_SECONDS);
  OK(embq_set_num_threads(2));
  cr_assert(works_in_parallel());
  const pid_t child = fork();
  if (child == 0) {
    alarm(HANG_SECONDS);
    _exit(works_in_parallel() ? 0 : 1);
  }
  int status;
  cr_assert(waitpid(child, &status, 0) == child && status == 0);
  cr_assert(works_in_parallel());
}

static void *call_often(void *right) {
  for (int call = 0; call < 500; call++)
    *(bool *)right &= visits_each_item_once(ITEMS, 10);
  return NULL;
}

Test(thread_pool, callers_may_overlap) {
  OK(embq_set_num_threads(3));
  pthread_t threads[3];
  bool right[3] = {true, true, true};
  for (int index = 0; index < 3; index++)
    cr_assert(pthread_create(&threads[index], NULL, call_often, &right[index]) == 0);
  for (int index = 0; index < 3; index++)
    cr_assert(pthread_join(threads[index], NULL) == 0 && right[index]);
}
