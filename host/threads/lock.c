#include "host/threads/lock.h"

#include "host/threads/deadline.h"
#include "host/threads/forks.h"

#include <errno.h>
#include <sched.h>

/* Marks a lock that one of this process's threads is setting up. */
#define BEING_SET_UP (UINT32_C(1) << 31)

static bool is_set_up(const embq_lock *lock) {
  return lock->set_up_in == embq_fork_depth + 1;
}

/* The threads that held it in the parent are not here to release it. */
static void set_up(embq_lock *lock) {
  const uint32_t ours = embq_fork_depth + 1;
  for (uint32_t seen; (seen = lock->set_up_in) != ours; (void)sched_yield()) {
    if (seen != (ours | BEING_SET_UP) &&
        atomic_compare_exchange_strong(&lock->set_up_in, &seen, ours | BEING_SET_UP)) {
      lock->inner = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
      lock->patient_writers = 0;
      lock->set_up_in = ours;
      return;
    }
  }
}

/* A writer loses its place in the queue between two tries, so readers also look for one. */
static int try_for_a_while(embq_lock *lock, embq_purpose purpose, const embq_deadline *wait) {
  const struct timespec until = embq_next_question_time();
  if (purpose == EMBQ_TO_WRITE)
    return pthread_rwlock_timedwrlock(&lock->inner, &until);
  if (lock->patient_writers == 0)
    return pthread_rwlock_timedrdlock(&lock->inner, &until);
  (void)embq_pause(wait);
  return ETIMEDOUT;
}

static embq_status wait_for(embq_lock *lock, embq_purpose purpose, const char *kind,
                            const char *name) {
  embq_deadline wait = embq_no_deadline();
  int outcome = try_for_a_while(lock, purpose, &wait);
  const int32_t is_patient = outcome == ETIMEDOUT && purpose == EMBQ_TO_WRITE;
  const char *quote = *name ? "'" : "";
  embq_status status = EMBQ_OK;
  lock->patient_writers += is_patient;
  while (outcome == ETIMEDOUT && status == EMBQ_OK) {
    status = embq_mind_wait(&wait, "another thread to finish with the %s%s%s%s%s", kind,
                            *name ? " " : "", quote, name, quote);
    outcome = status == EMBQ_OK ? try_for_a_while(lock, purpose, &wait) : outcome;
  }
  lock->patient_writers -= is_patient;
  if (status == EMBQ_OK && outcome != 0)
    return EMBQ_FAIL_ARGUMENT("the %s is being changed by the call that this one was made from",
                              kind);
  return status;
}

embq_status embq_lock_acquire(embq_lock *lock, embq_purpose purpose, const char *kind,
                              const char *name) {
  if (!is_set_up(lock))
    set_up(lock);
  const bool has_it = purpose == EMBQ_TO_WRITE ? pthread_rwlock_trywrlock(&lock->inner) == 0
                                               : lock->patient_writers == 0 &&
                                                     pthread_rwlock_tryrdlock(&lock->inner) == 0;
  return has_it ? EMBQ_OK : wait_for(lock, purpose, kind, name);
}

void embq_lock_briefly(embq_lock *lock, embq_purpose purpose) {
  if (!is_set_up(lock))
    set_up(lock);
  if (purpose == EMBQ_TO_WRITE)
    pthread_rwlock_wrlock(&lock->inner);
  else
    pthread_rwlock_rdlock(&lock->inner);
}

void embq_lock_release(embq_lock *lock) {
  if (is_set_up(lock)) /* not if its holder has forked, and is the child */
    pthread_rwlock_unlock(&lock->inner);
}
