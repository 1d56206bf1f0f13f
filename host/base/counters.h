/* Adding to the counters of embq/counters.h. */
#ifndef EMBQ_BASE_COUNTERS_H
#define EMBQ_BASE_COUNTERS_H

#include <stdint.h>

typedef enum embq_counter {
  EMBQ_BYTES_READ,
  EMBQ_BYTES_WRITTEN,
  EMBQ_BYTES_ALLOCATED,
  EMBQ_BYTES_COPIED,
  EMBQ_BYTES_SKIPPED,
  EMBQ_COUNTER_COUNT
} embq_counter;

void embq_count(embq_counter counter, int64_t bytes);

#endif
