#include "perf/results/statistics.h"

#include "tests/support/expect.h"

#include <math.h>

#define SAMPLES(...) (&(perf_samples){(double[]){__VA_ARGS__}, sizeof((double[]){__VA_ARGS__}) / 8})

Test(statistics, quantiles_interpolate) {
  cr_assert(perf_median(SAMPLES(7)) == 7 && perf_spread(SAMPLES(7)) == 0);
  cr_assert(perf_median(SAMPLES(1, 2, 4, 100)) == 3);
  cr_assert(perf_spread(SAMPLES(1, 90, 100, 110, 5000)) == 0.1);
}

/* The set bits of `choice` are the places of the first side's samples among all. */
static int split(unsigned choice, int places, perf_samples *first, perf_samples *second) {
  int exceptions = 0;
  first->count = second->count = 0;
  for (int place = 0; place < places; place++) {
    perf_samples *side = choice >> place & 1 ? first : second;
    side->ns[side->count++] = place + 1;
    exceptions += side == second ? (int)first->count : 0;
  }
  return exceptions;
}

Test(statistics, the_p_value_is_the_share_of_all_orders_that_are_as_extreme) {
  enum { PLACES = 11, FIRST = 4, ORDERS = 330 };
  perf_samples first = {(double[PLACES]){0}, 0};
  perf_samples second = {(double[PLACES]){0}, 0};
  int orders[FIRST * (PLACES - FIRST) + 1] = {0};
  for (unsigned choice = 0; choice < 1U << PLACES; choice++)
    if (__builtin_popcount(choice) == FIRST)
      orders[split(choice, PLACES, &first, &second)]++;
  for (int exceptions = 1; exceptions < EMBQ_COUNT_OF(orders); exceptions++)
    orders[exceptions] += orders[exceptions - 1];
  for (unsigned choice = 0; choice < 1U << PLACES; choice++) {
    if (__builtin_popcount(choice) != FIRST)
      continue;
    const double expected = (double)orders[split(choice, PLACES, &first, &second)] / ORDERS;
    cr_assert(fabs(perf_p_of_slower(&first, &second) - expected) < 1e-12);
  }
  cr_assert(fabs(perf_least_p(FIRST, PLACES - FIRST) * ORDERS - 1) < 1e-12);
}

Test(statistics, equal_samples_are_no_evidence) {
  cr_assert(perf_p_of_slower(SAMPLES(5, 5, 5, 5, 5), SAMPLES(5, 5, 5, 5, 5)) >= 0.5);
}

static double p_of_shift(int count, double shift) {
  perf_samples faster = {temporary(8 * (int64_t)count), count};
  perf_samples slower = {temporary(8 * (int64_t)count), count};
  for (int index = 0; index < count; index++)
    slower.ns[index] = (faster.ns[index] = 100 + index) + shift;
  return perf_p_of_slower(&slower, &faster);
}

Test(statistics, large_samples_are_approximated) {
  /* 40 * 41 / 2 = 820 exceptions in 2,500 pairs: z = (1250 - 820.5) / 145.06 = 2.961. */
  cr_assert(fabs(p_of_shift(50, 9.5) - 0.001534) < 1e-5);
  cr_assert(fabs(p_of_shift(30, 100) / perf_least_p(30, 30) - 1) < 1e-9);
  cr_assert(p_of_shift(30, -100) > 0.999999 && p_of_shift(31, -100) > 0.999999);
}

Test(statistics, holms_correction_steps_down) {
  double p[] = {0.04, 0.01, 0.03, 0.6, 0.005};
  perf_correct_for_many((double *[]){p, p + 1, p + 2, p + 3, p + 4}, 5);
  const double expected[] = {0.09, 0.04, 0.09, 0.6, 0.025};
  for (int index = 0; index < 5; index++)
    cr_assert(fabs(p[index] - expected[index]) < 1e-12);
}
