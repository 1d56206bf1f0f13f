#include "host/convert/knapsack.h"
#include "host/base/random.h"
#include "tests/support/expect.h"

#include <math.h>

static embq_offer_group *made_up_groups(embq_random *random, int64_t count) {
  embq_offer_group *groups = temporary(count * (int64_t)sizeof *groups);
  for (embq_offer_group *group = groups; group < groups + count; group++) {
    const int64_t rows = 1 + embq_random_below(random, INT64_C(1) << embq_random_below(random, 20));
    for (int offers = 1 + (int)embq_random_below(random, 7); group->count < offers;
         group->count++) {
      const int64_t bits = 1 + embq_random_below(random, 12);
      const double error = (double)(rows * embq_random_below(random, 9)) / (double)(1 << bits);
      group->offers[group->count] = (embq_offer){rows * bits, error, group->count};
    }
  }
  return groups;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as there are groups */
static double least_error(const embq_offer_group *groups, int64_t count, int64_t bytes) {
  double least = count == 0 ? 0 : INFINITY;
  for (int at = 0; count > 0 && at < groups->count; at++)
    if (groups->offers[at].bytes <= bytes)
      least = fmin(least, groups->offers[at].error +
                              least_error(groups + 1, count - 1, bytes - groups->offers[at].bytes));
  return least;
}

/* Chooses within a random budget that can be met, and gives the error. */
static double choose(embq_random *random, embq_offer_group *groups, int64_t count, int64_t *budget,
                     double *floor) {
  int64_t least = 0;
  int64_t most = 0;
  for (embq_offer_group *group = groups; group < groups + count; group++) {
    embq_keep_useful_offers(group);
    least += group->offers->bytes;
    most += group->offers[group->count - 1].bytes;
  }
  *budget = least + embq_random_below(random, most - least + 2);
  OK(embq_choose_offers(groups, count, *budget, floor));
  int64_t bytes = 0;
  double error = 0;
  for (const embq_offer_group *group = groups; group < groups + count; group++) {
    bytes += group->offers[group->chosen].bytes;
    error += group->offers[group->chosen].error;
  }
  cr_assert(bytes <= *budget);
  return error;
}

Test(knapsack, a_few_groups_get_the_best_of_all_choices) {
  for (uint64_t seed = 0; seed < 300; seed++) {
    embq_random random = {seed};
    const int64_t count = embq_random_below(&random, 9);
    const embq_offer_group *all = made_up_groups(&random, count);
    const size_t bytes = (size_t)count * sizeof *all;
    int64_t budget;
    double floor;
    const double error =
        choose(&random, memcpy(temporary((int64_t)bytes), all, bytes), count, &budget, &floor);
    cr_assert(error == least_error(all, count, budget) && floor == error, "seed %d", (int)seed);
    forget_temporaries();
  }
}

Test(knapsack, many_groups_come_close_to_the_floor) {
  for (int64_t count = 30; count <= 30000; count *= 10) {
    embq_random random = {(uint64_t)count};
    int64_t budget;
    double floor;
    const double error = choose(&random, made_up_groups(&random, count), count, &budget, &floor);
    cr_assert(floor <= error * (1 + 1e-9) && error <= floor * 1.001, "%d groups: %f over %f",
              (int)count, error, floor);
  }
}
