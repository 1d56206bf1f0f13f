/* Polling for something until a deadline, or until the caller is interrupted. */
#ifndef EMBQ_THREADS_DEADLINE_H
#define EMBQ_THREADS_DEADLINE_H

#include "host/base/progress.h"

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

typedef struct embq_deadline {
  double start;
  double seconds;
  bool has_spoken;
  embq_tracker *tracker; /* the call's, which may also cancel and listen; or NULL */
} embq_deadline;

embq_deadline embq_deadline_after(int64_t milliseconds);

static inline embq_deadline embq_no_deadline(void) {
  return embq_deadline_after(INT64_MAX);
}

/* Pauses between two polls, for a small share of the time waited so far. It returns false once the
 * deadline has passed. */
bool embq_pause(const embq_deadline *deadline);

/* Call it between polls too. It fails if the caller is interrupted, and after a second it says,
 * once, "waiting for " and the text. A wait that is still young is left alone, so that an
 * interrupted rank can tell the others. */
embq_status embq_mind_wait(embq_deadline *deadline, const char *format, ...) EMBQ_PRINTF(2);

/* Until when a timed wait of pthreads may block, before it is minded again. */
struct timespec embq_next_question_time(void);

#endif
