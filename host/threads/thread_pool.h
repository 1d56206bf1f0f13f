/* The process's one pool of workers: started on first need, asleep when idle, safe across fork. */
#ifndef EMBQ_THREADS_THREAD_POOL_H
#define EMBQ_THREADS_THREAD_POOL_H

#include "embq/status.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

typedef void embq_range_task(void *context, int64_t begin, int64_t end);

/* Calls `task` on ranges that tile [0, count), and returns when all are done. A range has at least
 * `grain` items, the last aside. The caller works too, and works alone if the pool is busy or no
 * thread can be started. A loaded OpenMP runtime's threads stand in for workers. It fails only
 * if it is interrupted, and then some ranges have been left out. */
embq_status embq_parallel_for(int64_t count, int64_t grain, embq_range_task *task, void *context);

/* Starts a thread that blocks signals, so that the program's reach its own threads. */
bool embq_start_thread(pthread_t *thread, void *(*body)(void *), void *argument);

/* How many CPUs the process may run on. */
int32_t embq_available_cpus(void);

#endif
