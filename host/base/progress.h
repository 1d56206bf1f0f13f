/* Telling a caller's embq_progress how far a call has come. */
#ifndef EMBQ_BASE_PROGRESS_H
#define EMBQ_BASE_PROGRESS_H

#include "embq/progress.h"
#include "host/base/error.h"

/* A zeroed one tells no one. */
typedef struct embq_tracker {
  embq_progress watcher;
  const char *activity;
  int64_t done;
  int64_t total;
} embq_tracker;

/* `theirs` may be NULL. */
embq_status embq_tracker_open(embq_tracker *tracker, const embq_progress *theirs);

void embq_tracker_begin(embq_tracker *tracker, const char *activity, int64_t total);

/* Counts bytes as done, and fails if the caller wants to stop. */
embq_status embq_tracker_advance(embq_tracker *tracker, int64_t bytes);

/* Control characters are escaped, since names come from files. */
void embq_tracker_note(const embq_tracker *tracker, const char *format, ...) EMBQ_PRINTF(2);

#endif
