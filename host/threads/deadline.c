#include "host/threads/deadline.h"

#include "host/base/clock.h"
#include "host/base/escape.h"
#include "host/base/interrupt.h"

#include <math.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>

/* The shortest sleep is about 50 microseconds, which would slow a lookup down. */
#define SPIN_SECONDS 2e-3
#define LONGEST_SLEEP_SECONDS 10e-3
#define YOUNG_SECONDS 0.25
#define QUIET_SECONDS 1.0

embq_deadline embq_deadline_after(int64_t milliseconds) {
  return (embq_deadline){embq_seconds(), .seconds = (double)milliseconds / 1e3};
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

static void speak(const embq_deadline *deadline, const char *format, va_list arguments) {
  char line[EMBQ_MESSAGE_BYTES];
  (void)snprintf(line, sizeof line, "waiting for %.2000s",
                 embq_escape_line(format, arguments).text);
  if (!embq_note_wait(line) && deadline->tracker)
    embq_tracker_note(deadline->tracker, "%s", line);
}

embq_status embq_mind_wait(embq_deadline *deadline, const char *format, ...) {
  const double waited = embq_seconds() - deadline->start;
  if (waited < YOUNG_SECONDS)
    return EMBQ_OK;
  EMBQ_TRY(deadline->tracker ? embq_tracker_advance(deadline->tracker, 0) : embq_check_interrupt());
  if (waited >= QUIET_SECONDS && !deadline->has_spoken) {
    deadline->has_spoken = true;
    va_list arguments;
    va_start(arguments, format);
    speak(deadline, format, arguments);
    va_end(arguments);
  }
  return EMBQ_OK;
}

struct timespec embq_next_question_time(void) {
  enum { WAIT_NANOSECONDS = 50000000, SECOND = 1000000000 };
  struct timespec now;
  (void)clock_gettime(CLOCK_REALTIME, &now);
  now.tv_nsec += WAIT_NANOSECONDS;
  return (struct timespec){now.tv_sec + now.tv_nsec / SECOND, now.tv_nsec % SECOND};
}
