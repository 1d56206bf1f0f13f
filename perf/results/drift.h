/* What the limits' samples say about the machine. A limit does the same work in every build, so if
 * its time has changed between two runs, the machine has. */
#ifndef EMBQ_PERF_DRIFT_H
#define EMBQ_PERF_DRIFT_H

#include "perf/results/results.h"

/* The new time over the base one. */
typedef struct perf_drift {
  double own; /* of a case's limit */
  double run; /* the median of all those */
} perf_drift;

/* False if either lacks a limit, or if theirs read different bytes. */
bool perf_limits_match(const perf_result *base, const perf_result *next);

embq_status perf_find_run_drift(const perf_results *base, const perf_results *next, double *drift);
perf_drift perf_drift_of(const perf_result *base, const perf_result *next, double run_drift);

/* Whether they took turns, so that both met the same machine. */
bool perf_were_alternated(const perf_results *base, const perf_results *next);

/* A case may feel a busy machine more than its limit does, so both drifts count in full. */
double perf_explained_slowdown(perf_drift drift);
double perf_explained_gain(perf_drift drift);

/* The gain that both agree on, under which a slowdown could hide. It is at most 1. */
double perf_certain_gain(perf_drift drift);

#endif
