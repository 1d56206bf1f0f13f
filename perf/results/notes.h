/* Sentences that go below a table of results. */
#ifndef EMBQ_PERF_NOTES_H
#define EMBQ_PERF_NOTES_H

#include "host/base/error.h"

#include <stdint.h>

/* A zeroed one is empty. */
typedef struct perf_notes {
  char **lines; /* not yet escaped */
  int64_t count;
  int64_t capacity;
} perf_notes;

embq_status perf_note(perf_notes *notes, const char *format, ...) EMBQ_PRINTF(2);
void perf_notes_free(perf_notes *notes);

#endif
