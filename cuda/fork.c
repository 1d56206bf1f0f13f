#include "cuda/fork.h"

#include "host/base/error.h"

#include <pthread.h>
#include <stdatomic.h>

static atomic_bool started;
static bool left_behind; /* written only while the child has one thread */

static void enter_child(void) {
  left_behind = started;
}

static void watch_forks(void) {
  (void)pthread_atfork(NULL, NULL, enter_child);
}

void embq_cuda_set_started(bool is_started) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  started = is_started;
}

bool embq_cuda_was_left_behind(void) {
  return left_behind;
}

embq_status embq_cuda_check_process(void) {
  if (left_behind)
    return EMBQ_FAIL(EMBQ_ERROR_DEVICE, "this process was forked after CUDA had started, and so "
                                        "can use only the CPU; " EMBQ_FORK_ADVICE);
  return EMBQ_OK;
}
