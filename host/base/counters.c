#include "host/base/counters.h"

#include "embq/counters.h"
#include "host/base/sized_struct.h"

#include <stdatomic.h>

static _Atomic int64_t totals[EMBQ_COUNTER_COUNT];

void embq_count(embq_counter counter, int64_t bytes) {
  atomic_fetch_add_explicit(&totals[counter], bytes, memory_order_relaxed);
}

embq_status embq_get_counters(embq_counters *counters) {
  const embq_counters ours = {.bytes_read = totals[EMBQ_BYTES_READ],
                              .bytes_written = totals[EMBQ_BYTES_WRITTEN],
                              .bytes_allocated = totals[EMBQ_BYTES_ALLOCATED],
                              .bytes_copied = totals[EMBQ_BYTES_COPIED],
                              .bytes_skipped = totals[EMBQ_BYTES_SKIPPED]};
  return embq_struct_write(counters, &ours, sizeof ours, "counters");
}
