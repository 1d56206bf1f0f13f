#include "perf/results/statistics.h"

#include <math.h>
#include <stdlib.h>

/* Past this many pairs the normal approximation takes over. */
enum { MOST_EXACT_PAIRS = 900 };

double perf_quantile(const perf_samples *samples, double fraction) {
  const double place = fraction * (double)(samples->count - 1);
  const double below = samples->ns[(int64_t)place];
  return below + (place - floor(place)) * (samples->ns[(int64_t)ceil(place)] - below);
}

double perf_spread(const perf_samples *samples) {
  return (perf_quantile(samples, 0.75) - perf_quantile(samples, 0.25)) / 2 / perf_median(samples);
}

double perf_least_p(int64_t count, int64_t other_count) {
  double p = 1;
  for (int64_t taken = 1; taken <= count; taken++)
    p *= (double)taken / (double)(other_count + taken);
  return p;
}

/* The pairs in which `slower` is the faster one, with a tie as half. */
static double count_exceptions(const perf_samples *slower, const perf_samples *faster,
                               double factor) {
  double exceptions = 0;
  for (int64_t index = 0, below = 0, not_above = 0; index < faster->count; index++) {
    while (below < slower->count && slower->ns[below] < factor * faster->ns[index])
      below++;
    while (not_above < slower->count && slower->ns[not_above] <= factor * faster->ns[index])
      not_above++;
    exceptions += (double)(below + not_above) / 2;
  }
  return exceptions;
}

/* The orders with each number of exceptions are a Gaussian binomial's coefficients. */
static double chance_of_at_most(int64_t exceptions, int64_t count, int64_t other_count) {
  double orders[MOST_EXACT_PAIRS + 1] = {1};
  for (int64_t taken = 1; taken <= count; taken++) {
    for (int64_t at = exceptions; at >= other_count + taken; at--)
      orders[at] -= orders[at - other_count - taken];
    for (int64_t at = taken; at <= exceptions; at++)
      orders[at] += orders[at - taken];
  }
  double sum = 0;
  for (int64_t at = 0; at <= exceptions; at++)
    sum += orders[at];
  return fmin(1, sum * perf_least_p(count, other_count));
}

/* Ties are not corrected for, which errs towards finding nothing. */
double perf_p_of_slower_by(const perf_samples *slower, const perf_samples *faster, double factor) {
  const double exceptions = ceil(count_exceptions(slower, faster, factor));
  const double pairs = (double)slower->count * (double)faster->count;
  if (pairs <= MOST_EXACT_PAIRS)
    return chance_of_at_most((int64_t)exceptions, slower->count, faster->count);
  const double deviation = sqrt(pairs * (double)(slower->count + faster->count + 1) / 12);
  return erfc((pairs / 2 - exceptions - 0.5) / deviation / sqrt(2)) / 2;
}

static int by_value(const void *a, const void *b) {
  const double first = **(double *const *)a;
  const double second = **(double *const *)b;
  return (first > second) - (first < second);
}

void perf_correct_for_many(double **p_values, int64_t count) {
  qsort(p_values, (size_t)count, sizeof *p_values, by_value);
  double highest = 0;
  for (int64_t index = 0; index < count; index++) {
    highest = fmax(highest, fmin(1, *p_values[index] * (double)(count - index)));
    *p_values[index] = highest;
  }
}
