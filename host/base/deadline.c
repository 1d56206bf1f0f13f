#include "host/base/deadline.h"

#include "host/base/clock.h"

#include <math.h>
#include <sched.h>
#include <time.h>

/* The shortest sleep is about 50 microseconds, which would slow a lookup down. */
#define SPIN_SECONDS 2e-3
#define LONGEST_SLEEP_SECONDS 10e-3

embq_deadline embq_deadline_after(int64_t milliseconds) {
  return (embq_deadline){embq_seconds(), (double)milliseconds / 1e3};
}

bool embq_pause(const embq_deadline *deadline) {
  const double waited = embq_seconds() - deadline->start;
  if (waited >= deadline->seconds)
    return false;
  if (waited < SPIN_SECONDS)
    (void)sched_yield();
  else
    (void)nanosleep(&(struct timespec){0, (long)(1e9 * fmin(waited / 64, LONGEST_SLEEP_SECONDS))},
                    NULL);
  return true;
}
