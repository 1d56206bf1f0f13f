#include "perf/results/drift.h"

#include "host/base/clock.h"
#include "host/base/error.h"
#include "host/base/memory.h"

#include <math.h>
#include <stdlib.h>

bool perf_limits_match(const perf_result *base, const perf_result *next) {
  const bool both_know = base->limit_bytes > 0 && next->limit_bytes > 0;
  return base->limit.count && next->limit.count &&
         (!both_know || fabs(next->limit_bytes / base->limit_bytes - 1) < 0.01);
}

static double limit_ratio(const perf_result *base, const perf_result *next) {
  return perf_median(&next->limit) / perf_median(&base->limit);
}

embq_status perf_find_run_drift(const perf_results *base, const perf_results *next, double *drift) {
  double *ratios;
  EMBQ_TRY_ALLOC(ratios, embq_alloc_array(base->count, sizeof *ratios));
  int count = 0;
  for (const perf_result *old = base->cases; old < base->cases + base->count; old++) {
    const perf_result *match = perf_results_find(next, old->name);
    if (match && perf_limits_match(old, match))
      ratios[count++] = limit_ratio(old, match);
  }
  *drift = count ? embq_median(ratios, count) : 1;
  free(ratios);
  return EMBQ_OK;
}

perf_drift perf_drift_of(const perf_result *base, const perf_result *next, double run_drift) {
  return (perf_drift){perf_limits_match(base, next) ? limit_ratio(base, next) : run_drift,
                      run_drift};
}

bool perf_were_alternated(const perf_results *base, const perf_results *next) {
  return json_equal(json_object_get(base->document, "alternation"),
                    json_object_get(next->document, "alternation"));
}

double perf_explained_slowdown(perf_drift drift) {
  return fmax(1, drift.own) * fmax(1, drift.run);
}

double perf_explained_gain(perf_drift drift) {
  return fmin(1, drift.own) * fmin(1, drift.run);
}

double perf_certain_gain(perf_drift drift) {
  return fmin(1, fmax(drift.own, drift.run));
}
