/* Polling for something until a deadline. */
#ifndef EMBQ_BASE_DEADLINE_H
#define EMBQ_BASE_DEADLINE_H

#include <stdbool.h>
#include <stdint.h>

typedef struct embq_deadline {
  double start;
  double seconds;
} embq_deadline;

embq_deadline embq_deadline_after(int64_t milliseconds);

/* Pauses between two polls, for a small share of the time waited so far. It returns false once the
 * deadline has passed. */
bool embq_pause(const embq_deadline *deadline);

#endif
