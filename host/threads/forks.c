#include "host/threads/forks.h"

#include "host/base/interrupt.h"

#include <pthread.h>
#include <unistd.h>

/* A steady flow of updates must not keep a fork waiting. */
#define OPEN_GATE PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP

uint32_t embq_fork_depth;

static pthread_rwlock_t gate = OPEN_GATE; /* shared by changes, and a fork's alone */
static _Thread_local int open_changes;

/* One more than each descriptor. Past this many at once, they are shared as any other is. */
enum { MOST_KEPT_FILES = 256 };
static _Atomic int kept_files[MOST_KEPT_FILES];

static void replace_kept(int old, int new) {
  for (int index = 0; index < MOST_KEPT_FILES; index++)
    if (atomic_compare_exchange_strong(&kept_files[index], &(int){old}, new))
      return;
}

void embq_keep_from_children(int descriptor) {
  replace_kept(0, descriptor + 1);
}

void embq_share_with_children(int descriptor) {
  replace_kept(descriptor + 1, 0);
}

static void before_fork(void) {
  pthread_rwlock_wrlock(&gate);
}

static void in_parent(void) {
  pthread_rwlock_unlock(&gate);
}

static void in_child(void) {
  gate = (pthread_rwlock_t)OPEN_GATE;
  embq_fork_depth++;
  for (int index = 0; index < MOST_KEPT_FILES; index++)
    if (kept_files[index])
      (void)close(atomic_exchange(&kept_files[index], 0) - 1);
}

__attribute__((constructor)) static void watch_forks(void) {
  (void)pthread_atfork(before_fork, in_parent, in_child);
}

void embq_begin_change(void) {
  embq_hold_interrupts();
  if (open_changes++ == 0)
    pthread_rwlock_rdlock(&gate);
}

void embq_end_change(void) {
  if (--open_changes == 0)
    pthread_rwlock_unlock(&gate);
  embq_resume_interrupts();
}
