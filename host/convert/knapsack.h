/* The multiple-choice knapsack: one offer from each group, for the least error within a size. */
#ifndef EMBQ_CONVERT_KNAPSACK_H
#define EMBQ_CONVERT_KNAPSACK_H

#include "host/format/formats.h"

#include <stdint.h>

enum { EMBQ_MOST_OFFERS = EMBQ_FORMAT_COUNT + 1 };

typedef struct embq_offer {
  int64_t bytes;
  double error;
  int label;
} embq_offer;

typedef struct embq_offer_group {
  embq_offer offers[EMBQ_MOST_OFFERS];
  int count; /* at least 1 */
  int chosen;
} embq_offer_group;

/* Drops each offer that is no better than a smaller or earlier one, and puts the smallest first. */
void embq_keep_useful_offers(embq_offer_group *group);

/* Sets each `chosen`, of groups that have been through that and whose first offers fit together. No
 * choice has less error than *floor, which is this one's unless the search was cut short. */
embq_status embq_choose_offers(embq_offer_group *groups, int64_t count, int64_t bytes,
                               double *floor);

#endif
