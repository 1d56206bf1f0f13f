/* A mutex with its condition, and the clock that Triton's statistics use. */
#ifndef EMBQ_TRITON_MONITOR_H
#define EMBQ_TRITON_MONITOR_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

typedef struct triton_monitor {
  pthread_mutex_t lock;
  pthread_cond_t changed;
} triton_monitor;

#define TRITON_MONITOR ((triton_monitor){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER})
#define TRITON_NEVER INT64_MAX

enum { TRITON_SECOND_NS = 1000000000, TRITON_MILLISECOND_NS = 1000000 };

static inline int64_t triton_now_ns(void) {
  struct timespec now;
  (void)clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * TRITON_SECOND_NS + now.tv_nsec;
}

static inline int64_t triton_deadline_after(int64_t milliseconds) {
  return triton_now_ns() + milliseconds * TRITON_MILLISECOND_NS;
}

static inline void triton_lock(triton_monitor *monitor) {
  pthread_mutex_lock(&monitor->lock);
}

static inline void triton_unlock(triton_monitor *monitor) {
  pthread_mutex_unlock(&monitor->lock);
}

static inline void triton_notify_and_unlock(triton_monitor *monitor) {
  pthread_cond_broadcast(&monitor->changed);
  pthread_mutex_unlock(&monitor->lock);
}

/* With the lock held. It gives false at the deadline. */
static inline bool triton_wait(triton_monitor *monitor, int64_t deadline_ns) {
  const struct timespec until = {deadline_ns / TRITON_SECOND_NS, deadline_ns % TRITON_SECOND_NS};
  return pthread_cond_clockwait(&monitor->changed, &monitor->lock, CLOCK_MONOTONIC, &until) == 0;
}

#endif
