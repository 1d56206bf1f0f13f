/* The multiple-choice knapsack: one offer from each group, for the least error within a size. */
#ifndef EMBQ_CONVERT_KNAPSACK_H
#define EMBQ_CONVERT_KNAPSACK_H

#include "embq/status.h"

#include <stdint.h>

enum { CLI_MOST_OFFERS = 8 };

typedef struct cli_offer {
  int64_t bytes;
  double error;
  int label;
} cli_offer;

typedef struct cli_offer_group {
  cli_offer offers[CLI_MOST_OFFERS];
  int count; /* at least 1 */
  int chosen;
} cli_offer_group;

/* Drops each offer that is no better than a smaller or earlier one, and puts the smallest first. */
void cli_keep_useful_offers(cli_offer_group *group);

/* Sets each `chosen`, of groups that have been through that and whose first offers fit together. No
 * choice has less error than *floor, which is this one's unless the search was cut short. */
embq_status cli_choose_offers(cli_offer_group *groups, int64_t count, int64_t bytes, double *floor);

#endif
