/* A lock for readers and writers, whose waits can be interrupted, and which a forked child finds
 * free whoever held it. What it guards must therefore change within embq_begin_change. */
#ifndef EMBQ_THREADS_LOCK_H
#define EMBQ_THREADS_LOCK_H

#include "embq/status.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

typedef enum embq_purpose { EMBQ_TO_READ, EMBQ_TO_WRITE } embq_purpose;

/* A zeroed one is free, and it needs no clean-up. Writers go before new readers. */
typedef struct embq_lock {
  pthread_rwlock_t inner;
  _Atomic uint32_t set_up_in; /* one more than that process's embq_fork_depth */
  _Atomic int32_t patient_writers;
} embq_lock;

/* `kind` and `name`, such as "table" and "users", say what a long wait is for. */
embq_status embq_lock_acquire(embq_lock *lock, embq_purpose purpose, const char *kind,
                              const char *name);

/* For one that is never held for long. */
void embq_lock_briefly(embq_lock *lock, embq_purpose purpose);

void embq_lock_release(embq_lock *lock);

#endif
