#include "host/base/sizes.h"
#include "host/threads/thread_pool.h"
#include "perf/bench/gather.h"

#include <stdatomic.h>

enum { LINE_BYTES = 64, MOST_AHEAD = 128, WAITING_BYTES = 16 << 10, LEAST_ROWS_PER_THREAD = 1024 };

enum { INTO_L2 = 2 }; /* which can wait for more lines at once than L1 */

typedef struct gather_call {
  const perf_gather *job;
  _Atomic uint64_t sum;
} gather_call;

#define INLINE static inline __attribute__((always_inline))

/* `lines` is `stride` in cache lines, rounded up. A row may reach into one more. */
INLINE uint64_t gather_lines(const uint8_t *rows, int64_t stride, int64_t lines,
                             const uint32_t *ids, int64_t count) {
  const int64_t ahead = embq_max(8, embq_min(MOST_AHEAD, WAITING_BYTES / (stride + LINE_BYTES)));
  uint64_t sum = 0;
  for (int64_t at = 0, fetched = 0; at < count; at++) {
    for (; fetched < embq_min(at + ahead, count); fetched++) {
      const uint8_t *row = rows + ids[fetched] * stride;
#pragma GCC unroll 8
      for (int64_t line = 0; line < lines; line++)
        __builtin_prefetch(row + line * LINE_BYTES, 0, INTO_L2);
      __builtin_prefetch(row + stride - 1, 0, INTO_L2);
    }
    const uint8_t *row = rows + ids[at] * stride;
#pragma GCC unroll 8
    for (int64_t line = 0; line < lines; line++)
      sum += row[line * LINE_BYTES];
    sum += row[stride - 1];
  }
  return sum;
}

/* With loops over lines, too few rows would be in flight for this to be a limit. */
static uint64_t gather_rows(const uint8_t *rows, int64_t stride, const uint32_t *ids,
                            int64_t count) {
  const int64_t lines = embq_ceil_div(stride, LINE_BYTES);
  switch (lines) {
#define UNROLLED_CASE(known)                                                                       \
  case known:                                                                                      \
    return gather_lines(rows, stride, known, ids, count);
    UNROLLED_CASE(1)
    UNROLLED_CASE(2)
    UNROLLED_CASE(3)
    UNROLLED_CASE(4)
    UNROLLED_CASE(5)
    UNROLLED_CASE(8)
  default:
    return gather_lines(rows, stride, lines, ids, count);
  }
}

static void gather_range(void *context, int64_t begin, int64_t end) {
  gather_call *call = context;
  const perf_gather *job = call->job;
  uint64_t sum = 0;
  for (int64_t index = 0; index < job->segment_count; index++) {
    const perf_segment *segment = &job->segments[index];
    const int64_t first = embq_max(job->segments->first_id + begin, segment->first_id);
    const int64_t last =
        embq_min(job->segments->first_id + end, segment->first_id + segment->id_count);
    if (first < last)
      sum += gather_rows(segment->rows, segment->stride_bytes, job->ids + first, last - first);
  }
  call->sum += sum;
}

uint64_t perf_gather_on_cpu(const perf_gather *job) {
  gather_call call = {job, 0};
  if (job->segment_count == 0)
    return 0;
  const perf_segment *last = &job->segments[job->segment_count - 1];
  (void)embq_parallel_for(last->first_id + last->id_count - job->segments->first_id,
                          LEAST_ROWS_PER_THREAD, gather_range, &call);
  return call.sum;
}
