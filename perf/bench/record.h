/* A run's results as JSON. docs/benchmarks.md describes it. */
#ifndef EMBQ_PERF_RECORD_H
#define EMBQ_PERF_RECORD_H

#include "host/file/json.h"
#include "perf/bench/machine.h"
#include "perf/bench/measure.h"

/* These two give NULL when memory runs out. */

/* Everything but the cases. */
json_t *perf_record_run(const perf_rig *rig, const perf_machine *machines);

/* `samples_ns` holds each rank's samples in turn, first of the operation and then of its limit.
 * Each of those lists has `room` places. */
json_t *perf_record_case(const perf_case *timed, const perf_timing *timing,
                         const double *samples_ns, int64_t room, int32_t ranks);

#endif
