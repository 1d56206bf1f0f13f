/* Searching for the quickest plan that fits.
 *
 * Which plans are *candidates* does not depend on how much memory the ranks have, only on its
 * proportions. The memory decides which of them fit. So more memory only adds choices, where a
 * greedy packing into it could do worse by bad luck. */
#ifndef EMBQ_PLAN_SEARCH_H
#define EMBQ_PLAN_SEARCH_H

#include "host/plan/hot_shares.h"
#include "host/plan/packing.h"

/* All that it takes to make a candidate again. */
typedef struct embq_candidate {
  int32_t group_ranks;
  int hot_level;
  int64_t replicas;
  bool follows_memory; /* its ranks' budgets are in proportion to their memory, and not equal */
  int policy;
  double budget; /* of the rank that has the most */
  double growth; /* see embq_packing_begin */
} embq_candidate;

/* A zeroed one is closed. It keeps the plan's group_ranks and hot shares at those it is trying. */
typedef struct embq_search {
  embq_plan *plan;
  embq_plan_options asked;
  const struct embq_effort *effort;
  embq_hot_steps steps;
  embq_lineup lineup;
  embq_packing packing;
  double extra_memory; /* lent to each rank */
  double *memory;      /* the least that each rank of a group has in any group */
  double *shares;
  embq_candidate tried;
  bool is_interrupted;

  bool seeks_room; /* rather than speed */
  embq_candidate best;
  double best_score; /* its time, or the memory that it lacks */
} embq_search;

embq_status embq_search_open(embq_search *search, embq_plan *plan);
void embq_search_close(embq_search *search);

/* It returns whether any fits, and then sets `best`. */
bool embq_find_quickest(embq_search *search);

/* Sets `best` to the one that comes closest. Gives the extra memory for each rank with which some
 * would fit, or INFINITY. */
double embq_find_lacking_memory(embq_search *search);

/* Begins a candidate's packing. Gives the tables that are left to place. */
embq_open_table *const *embq_begin_candidate(embq_search *search, embq_candidate candidate);

/* The candidate with no spare replicas that packs for room, into the memory that there is. */
embq_candidate embq_roomy_candidate(embq_search *search, embq_candidate like);

#endif
