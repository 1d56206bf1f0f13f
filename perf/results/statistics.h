/* Statistics that assume no shape of distribution, since timings have long tails. */
#ifndef EMBQ_PERF_STATISTICS_H
#define EMBQ_PERF_STATISTICS_H

#include <stdint.h>

typedef struct perf_samples {
  double *ns; /* in rising order */
  int64_t count;
} perf_samples;

/* The functions below need at least one sample. */

double perf_quantile(const perf_samples *samples, double fraction);

static inline double perf_median(const perf_samples *samples) {
  return perf_quantile(samples, 0.5);
}

/* Half the distance between the quartiles, over the median. */
double perf_spread(const perf_samples *samples);

/* The one-sided Mann-Whitney test: the chance that `slower` ranks this far above `faster` times
 * `factor`, if both come from one distribution. */
double perf_p_of_slower_by(const perf_samples *slower, const perf_samples *faster, double factor);

static inline double perf_p_of_slower(const perf_samples *slower, const perf_samples *faster) {
  return perf_p_of_slower_by(slower, faster, 1);
}

/* The least that it can give for samples of these sizes. */
double perf_least_p(int64_t count, int64_t other_count);

/* Holm's correction, in place, for testing all these at once. */
void perf_correct_for_many(double **p_values, int64_t count);

#endif
