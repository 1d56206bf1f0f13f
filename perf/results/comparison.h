/* Judging one run against another. docs/benchmarks.md gives the rule. */
#ifndef EMBQ_PERF_COMPARISON_H
#define EMBQ_PERF_COMPARISON_H

#include "host/base/notes.h"
#include "host/cli/command.h"
#include "perf/results/drift.h"

/* The worst first. */
typedef enum perf_verdict {
  PERF_MISSING,
  PERF_SLOWER,
  PERF_DRIFTED,
  PERF_NOISY,
  PERF_TOO_FEW_SAMPLES,
  PERF_SAME,
  PERF_FASTER,
  PERF_ADDED,
  PERF_VERDICTS
} perf_verdict;

extern const char *const perf_verdict_names[PERF_VERDICTS];

typedef struct perf_change {
  const char *name;
  const perf_result *base; /* either may be NULL, and then the figures are not set */
  const perf_result *next;
  double ratio; /* of the medians, the new over the base */
  double p;     /* of a change in that direction, corrected for the number of cases */
  perf_verdict verdict;
  perf_drift drift;
} perf_change;

/* It borrows the results. A zeroed one is empty. */
typedef struct perf_comparison {
  const perf_results *base;
  const perf_results *next;
  perf_change *changes; /* the worst first */
  int64_t count;
  int64_t verdicts[PERF_VERDICTS]; /* how many there are of each */
  embq_notes notes;                /* the last is the outcome */
} perf_comparison;

typedef struct perf_rule {
  double threshold; /* as a fraction */
  bool is_strict;   /* a slower median that noise can explain gets no verdict */
} perf_rule;

embq_status perf_get_rule(cli_call *call, perf_rule *rule);

/* The caller frees it, also after a failure. */
embq_status perf_comparison_make(perf_comparison *comparison, const perf_results *base,
                                 const perf_results *next, perf_rule rule);
void perf_comparison_free(perf_comparison *comparison);

static inline int64_t perf_count_regressions(const perf_comparison *comparison) {
  return comparison->verdicts[PERF_MISSING] + comparison->verdicts[PERF_SLOWER];
}

static inline int64_t perf_count_undecided(const perf_comparison *comparison) {
  return comparison->verdicts[PERF_DRIFTED] + comparison->verdicts[PERF_NOISY] +
         comparison->verdicts[PERF_TOO_FEW_SAMPLES];
}

#endif
