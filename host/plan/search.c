/* The candidates are, for each size of group, level of hot rows, number of replicas and policy: a
 * packing with room to spare, and a chain of ever tighter ones. */
#include "host/plan/search.h"

#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/plan/groups.h"

#include <stdlib.h>

/* Candidates are passed over if they cannot be this much quicker than the best so far. It is why
 * more memory can give a slower plan at all. */
#define NOT_WORTH_FINDING 1.045

static const embq_policy policies[] = {{.slack = 1.25},
                                       {.slack = 1.25, .read_slack = 1.4},
                                       {.slack = 1e9, .by_room = true},
                                       {.slack = 1e9, .cutting = EMBQ_CUT_TO_FILL, .by_room = true},
                                       {.slack = 1e9, .cutting = EMBQ_CUT_ALWAYS, .by_room = true},
                                       {.slack = 1.25, .cutting = EMBQ_CUT_THIN_SLICES},
                                       {.slack = 1.25, .cuts_rows_for_balance = true},
                                       {.slack = 1e9},
                                       {.slack = 1.25, .read_slack = 1.1},
                                       {.slack = 1.25, .read_slack = 1.25},
                                       {.slack = 1.25, .read_slack = 1.7},
                                       {.slack = 1.25, .read_slack = 2.5}};
enum { ROOMY_POLICY = 2 };

/* Many tables balance well under any policy, and each packing takes longer. */
typedef struct embq_effort {
  int64_t most_tables;
  int policies;
  int links; /* in a chain */
  int halvings;
  int tight_halvings; /* in one that packs for room, with no spare replicas */
  int guesses;        /* at the growth of buffers */
  double time_step;   /* between the bounds of two numbers of replicas */
  double hot_step;
  bool packs_replicas_for_room;
} effort;

static const effort efforts[] = {{64, EMBQ_COUNT_OF(policies), 16, 3, 10, 10, 1, 0.75, true},
                                 {1000, 8, 8, 2, 8, 6, 1.02, 0.6, true},
                                 {INT64_MAX, 6, 4, 2, 7, 4, 1.04, 0.4, false}};

embq_status embq_search_open(embq_search *search, embq_plan *plan) {
  search->plan = plan;
  search->asked = plan->options;
  for (search->effort = efforts; plan->count > search->effort->most_tables;)
    search->effort++;
  EMBQ_TRY_ALLOC(search->memory, embq_alloc_array(plan->options.ranks, sizeof *search->memory));
  EMBQ_TRY_ALLOC(search->shares, embq_alloc_array(plan->options.ranks, sizeof *search->shares));
  EMBQ_TRY(embq_hot_steps_open(&search->steps, plan));
  EMBQ_TRY(embq_lineup_open(&search->lineup, plan));
  return embq_packing_open(&search->packing, plan);
}

void embq_search_close(embq_search *search) {
  embq_hot_steps_close(&search->steps);
  embq_lineup_close(&search->lineup);
  embq_packing_close(&search->packing);
  free(search->memory);
  free(search->shares);
}

typedef struct memory_range {
  double least;
  double mean;
  double most;
} memory_range;

static memory_range set_group(embq_search *search, int32_t ranks) {
  embq_plan *plan = search->plan;
  plan->options.group_ranks = search->tried.group_ranks = ranks;
  memory_range range = {INFINITY, 0, 0};
  for (int32_t rank = 0; rank < ranks; rank++) {
    double least = 0x1p80;
    for (int32_t twin = rank; plan->memory && twin < plan->options.ranks; twin += ranks)
      least = fmin(least, (double)plan->memory[twin] + search->extra_memory);
    search->memory[rank] = least;
    range = (memory_range){fmin(range.least, least), range.mean + least / ranks,
                           fmax(range.most, least)};
  }
  embq_first_hot_level(&search->steps);
  return range;
}

/* Gives their mean. */
static double set_shares(embq_search *search, memory_range range, bool follows_memory) {
  search->tried.follows_memory = follows_memory;
  for (int32_t rank = 0; rank < search->tried.group_ranks; rank++)
    search->shares[rank] = follows_memory ? search->memory[rank] / range.most : 1;
  return follows_memory ? range.mean / range.most : 1;
}

static embq_open_table *const *begin_packing(embq_search *search) {
  const embq_candidate *tried = &search->tried;
  const embq_policy *policy = &policies[tried->policy];
  embq_packing_begin(&search->packing, &search->lineup, policy, search->shares, tried->budget,
                     tried->growth);
  return search->lineup.rest[policy->by_room ? EMBQ_FOR_ROOM : EMBQ_FOR_BALANCE];
}

/* From then on nothing packs, so every search soon ends. */
static bool is_interrupted(embq_search *search) {
  return search->is_interrupted = search->is_interrupted || embq_check_interrupt() != EMBQ_OK;
}

static bool packs(embq_search *search) {
  enum { TABLES_BETWEEN_QUESTIONS = 16 };
  if (is_interrupted(search))
    return false;
  embq_packing *packing = &search->packing;
  embq_open_table *const *rest = begin_packing(search);
  for (int64_t index = 0; index < search->lineup.rest_count; index++)
    if (!embq_packing_place(packing, rest[index]) ||
        ((index + 1) % TABLES_BETWEEN_QUESTIONS == 0 && is_interrupted(search)))
      return false;
  for (int32_t rank = 0; rank < search->tried.group_ranks; rank++)
    if (!embq_is_within_limits(search->plan, &packing->common, &packing->owners[rank]))
      return false;
  return true;
}

/* Keeps the latest packing if it is the best. Gives the least budget that holds it. */
static double weigh_packing(embq_search *search) {
  double budget = 0;
  double lacking = -INFINITY;
  for (int32_t rank = 0; rank < search->tried.group_ranks; rank++) {
    const double memory = embq_packed_memory(&search->packing, rank);
    budget = embq_larger(budget, memory / search->shares[rank]);
    lacking = embq_larger(lacking, memory - search->memory[rank]);
  }
  const double score = search->seeks_room ? lacking
                       : lacking <= 0     ? embq_packing_time(&search->packing)
                                          : INFINITY;
  if (score < search->best_score) {
    search->best = search->tried;
    search->best_score = score;
  }
  return budget;
}

/* Gives the budget that it takes, or 0 if it finds no packing within that one. */
static double try_budget(embq_search *search, double budget) {
  embq_candidate *tried = &search->tried;
  const embq_policy *policy = &policies[tried->policy];
  const int guesses = policy->cutting == EMBQ_CUT_ALWAYS ? 1
                      : policy->by_room                  ? search->effort->guesses
                                                         : 2;
  tried->budget = budget;
  tried->growth = 1;
  for (int guess = 0; guess < guesses; guess++, tried->growth *= policy->by_room ? 1.4 : 3) {
    if (packs(search))
      return weigh_packing(search);
    if (!search->packing.was_starved)
      break;
  }
  return 0;
}

/* What a candidate may lack, and still matter. */
static double allowance(const embq_search *search) {
  return search->seeks_room ? search->best_score : 0;
}

static bool may_be_quicker(const embq_search *search) {
  return search->seeks_room ||
         search->lineup.bounds[search->tried.replicas].time * NOT_WORTH_FINDING <
             search->best_score;
}

/* Lowers the budget in equal ratios towards `floor`, which is too little, and then bisects below
 * the least that did. It goes on past a failure, since a greedy packing can fail by bad luck. */
static void follow_chain(embq_search *search, double floor, double least_share) {
  const embq_candidate *tried = &search->tried;
  const bool is_tight = policies[tried->policy].by_room && tried->replicas == 0;
  const int halvings = is_tight ? search->effort->tight_halvings : search->effort->halvings;
  const double plenty = 4 * floor * tried->group_ranks * tried->group_ranks / least_share;
  double enough = try_budget(search, plenty);
  if (enough == 0 || search->lineup.rest_count == 0)
    return;
  const int links = search->effort->links * (is_tight ? 3 : 1);
  const double ratio = pow(floor / enough, 1.0 / links);
  double budget = enough;
  for (int link = 1; link < links && may_be_quicker(search); link++) {
    const double taken = (budget *= ratio) < enough ? try_budget(search, budget) : 0;
    enough = taken > 0 ? fmin(taken, budget) : enough;
  }
  floor = embq_larger(floor, enough * ratio * ratio);
  for (int left = halvings; left > 0 && enough > floor * 1.0002 && may_be_quicker(search); left--) {
    budget = sqrt(floor * enough);
    const double taken = try_budget(search, budget);
    *(taken > 0 ? &enough : &floor) = taken > 0 ? fmin(taken, budget) : budget;
  }
}

static bool is_worth_trying(const embq_search *search, const embq_policy *policy) {
  const embq_lineup *lineup = &search->lineup;
  if (policy == policies)
    return true;
  if (lineup->rest_count == 0)
    return false;
  if (policy->by_room)
    return search->tried.replicas == 0 ||
           (search->effort->packs_replicas_for_room && policy->cutting != EMBQ_CUT_ALWAYS);
  return policy->read_slack == 0 || lineup->most_fetched > embq_most_fetched(lineup, policy);
}

static void try_replicas(embq_search *search, memory_range range, int64_t replicas) {
  embq_candidate *tried = &search->tried;
  const double floor = search->lineup.bounds[replicas].memory;
  tried->replicas = replicas;
  if (floor > range.mean * (1 + 1e-9) + allowance(search) || !may_be_quicker(search))
    return;
  embq_choose_replicas(&search->lineup, replicas);
  for (int follows = 0; follows <= (range.least < range.most); follows++) {
    const double mean_share = set_shares(search, range, follows);
    for (tried->policy = 0; tried->policy < search->effort->policies; tried->policy++)
      if (may_be_quicker(search) && is_worth_trying(search, &policies[tried->policy]))
        follow_chain(search, floor / mean_share, follows ? range.least / range.most : 1);
  }
}

static void try_lineup(embq_search *search, memory_range range) {
  const embq_lineup *lineup = &search->lineup;
  if (search->seeks_room)
    try_replicas(search, range, 0);
  double least_time = 0;
  for (int64_t replicas = lineup->candidate_count; replicas >= search->seeks_room; replicas--) {
    if (replicas > 0 && lineup->bounds[replicas].time < least_time)
      continue;
    least_time = lineup->bounds[replicas].time * search->effort->time_step;
    try_replicas(search, range, replicas);
  }
}

/* The least time of a level, which each further one only raises. */
static double least_time(const embq_lineup *lineup) {
  return lineup->bounds[lineup->candidate_count].time;
}

static void try_all(embq_search *search, bool seeks_room) {
  search->seeks_room = seeks_room;
  search->best_score = INFINITY;
  for (int32_t ranks = 0; (ranks = embq_next_group_size(&search->asked, ranks));) {
    const memory_range range = set_group(search, ranks);
    search->tried.hot_level = 0;
    do {
      embq_line_up(&search->lineup);
      try_lineup(search, range);
      search->tried.hot_level++;
    } while ((seeks_room || least_time(&search->lineup) * NOT_WORTH_FINDING < search->best_score) &&
             !is_interrupted(search) &&
             embq_next_hot_level(&search->steps, search->effort->hot_step));
  }
}

bool embq_find_quickest(embq_search *search) {
  try_all(search, false);
  return search->best_score < INFINITY;
}

/* Lending changes the proportions of unequal memories, and so the candidates. */
double embq_find_lacking_memory(embq_search *search) {
  const int64_t *memory = search->plan->memory;
  bool are_equal = true;
  for (int32_t rank = 1; memory && rank < search->asked.ranks; rank++)
    are_equal &= memory[rank] == *memory;
  double lent = 0;
  do {
    try_all(search, true);
    lent = search->extra_memory +=
        ceil(embq_larger(search->best_score, 0) * (are_equal ? 1 : 1.001));
  } while (!are_equal && search->best_score > 0 && lent < INFINITY);
  search->extra_memory = 0;
  return lent;
}

embq_open_table *const *embq_begin_candidate(embq_search *search, embq_candidate candidate) {
  const memory_range range = set_group(search, candidate.group_ranks);
  for (int level = 0; level < candidate.hot_level; level++)
    (void)embq_next_hot_level(&search->steps, search->effort->hot_step);
  embq_line_up(&search->lineup);
  embq_choose_replicas(&search->lineup, candidate.replicas);
  (void)set_shares(search, range, candidate.follows_memory);
  search->tried = candidate;
  return begin_packing(search);
}

embq_candidate embq_roomy_candidate(embq_search *search, embq_candidate like) {
  return (embq_candidate){like.group_ranks,
                          like.hot_level,
                          .follows_memory = true,
                          ROOMY_POLICY,
                          set_group(search, like.group_ranks).most,
                          1};
}
