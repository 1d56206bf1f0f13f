/* A source of SAMPLE that a callback reads, and a watcher that cancels. */
#ifndef EMBQ_TESTS_SUPPORT_SOURCES_H
#define EMBQ_TESTS_SUPPORT_SOURCES_H

#include "tests/support/tables.h"

#define CONVERTING(...) (&(const embq_convert_options){sizeof(embq_convert_options), __VA_ARGS__})

/* "w", which is also called "tied"; "q", the same as int2 rows; and the vector "bias". */
embq_status create_sample_source(embq_source **source);

typedef struct watched {
  int64_t steps_left; /* it cancels at the next step once this is 0 */
  int64_t done;
  int64_t total;
  char notes[1024];
} watched;

const embq_progress *watching(watched *seen);

#endif
