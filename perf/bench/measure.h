/* Timing cases. Every rank calls this at once, with the same cases. */
#ifndef EMBQ_PERF_MEASURE_H
#define EMBQ_PERF_MEASURE_H

#include "perf/bench/workload.h"

enum { PERF_OPERATION, PERF_LIMIT, PERF_SIDES };

/* One rank's. A zeroed one, given room for its samples, has none yet. */
typedef struct perf_timing {
  const char *limit_name;
  int64_t rows;
  int64_t limit_bytes;
  double hit_rate;
  int64_t calls[PERF_SIDES];      /* that a sample is the mean of */
  double *samples_ns[PERF_SIDES]; /* for one call */
  int64_t sample_count;
} perf_timing;

/* Sets the case up afresh, checks it if this is the first time, and adds `samples` samples. With
 * rig->only_checks it is made small, goes through every step once, and adds none. */
embq_status perf_measure(const perf_rig *rig, const perf_case *timed, int64_t samples,
                         perf_timing *timing);

#endif
