/* A replicated table sends nothing, so tables are replicated while they fit, those with the most
 * lookups for each byte first. The rest are packed. The last replicas may leave no room to balance
 * the rest, so fewer are tried too, under several policies, and the quickest plan wins. */
#include "host/plan/planner.h"
#include "host/base/interrupt.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/text.h"
#include "host/plan/packing.h"

#include <inttypes.h>
#include <stdlib.h>

static const embq_policy policies[] = {{.slack = 1.25},
                                       {.slack = 1.25, .cuts_rows_for_balance = true},
                                       {.slack = 1.25, .cutting = EMBQ_CUT_THIN_SLICES},
                                       {.slack = 1e9},
                                       {.slack = 1e9, .by_room = true},
                                       {.slack = 1e9, .cutting = EMBQ_CUT_TO_FILL, .by_room = true},
                                       {.slack = 1e9, .cutting = EMBQ_CUT_ALWAYS, .by_room = true}};
enum { POLICIES = EMBQ_COUNT_OF(policies) };

typedef struct ranked_table {
  embq_planned_table *table;
  double key; /* the greatest comes first */
} ranked_table;

typedef struct attempt {
  int64_t replicas; /* of the candidates */
  int policy;
  double growth; /* see embq_packing_begin */
} attempt;

typedef struct planner {
  embq_plan *plan;
  embq_packing packing;
  ranked_table *candidates; /* for replicating */
  int64_t candidate_count;
  int64_t *standing;        /* each table's place among them, or INT64_MAX */
  ranked_table *by_size[2]; /* the tables with no place yet: for balance, and for room */
  int64_t open_count;
  embq_planned_table **rest;
  const embq_planned_table *misfit; /* what the latest attempt had no room for */
  bool is_interrupted;
} planner;

static int greatest_first(const void *left, const void *right) {
  const ranked_table *a = left;
  const ranked_table *b = right;
  if (a->key != b->key)
    return a->key > b->key ? -1 : 1;
  return (a->table > b->table) - (a->table < b->table);
}

static bool is_open(const embq_planned_table *table) {
  return table->shard_count == 0;
}

/* The buffers of a small table's shard would take more than its copies. */
static bool is_cheaper_replicated(const embq_plan *plan, const embq_planned_table *table) {
  const embq_shard_cost whole = embq_cost_of_shard(plan, table, table->rows, table->shape.dim);
  const embq_cost replica = embq_cost_of_replica(plan, table, false);
  const double ranks = plan->options.ranks;
  return ranks * embq_memory_of(&replica) <=
         ranks * whole.common.buffer + embq_memory_of(&whole.owner);
}

static void rank_tables(planner *work) {
  const embq_plan *plan = work->plan;
  embq_cost total = {.table = 1, .read = 1};
  for (int64_t index = 0; index < plan->count; index++) {
    const embq_cost cost = embq_cost_of_replica(plan, &plan->tables[index], false);
    embq_add_cost(&total, &cost);
  }
  for (int64_t index = 0; index < plan->count; index++) {
    embq_planned_table *table = &plan->tables[index];
    const embq_cost cost = embq_cost_of_replica(plan, table, false);
    work->standing[index] = INT64_MAX;
    if (!is_open(table))
      continue;
    work->by_size[0][work->open_count] =
        (ranked_table){table, fmax(cost.table / total.table, cost.read / total.read)};
    work->by_size[1][work->open_count++] = (ranked_table){table, cost.table};
    if (table->placement == EMBQ_PLACE_AUTO)
      work->candidates[work->candidate_count++] =
          (ranked_table){table, table->ids_per_bag * (double)table->features / cost.table};
  }
  for (int order = 0; order < 2; order++)
    qsort(work->by_size[order], (size_t)work->open_count, sizeof(ranked_table), greatest_first);
  qsort(work->candidates, (size_t)work->candidate_count, sizeof(ranked_table), greatest_first);
  for (int64_t place = 0; place < work->candidate_count; place++)
    work->standing[work->candidates[place].table - plan->tables] = place;
}

static embq_status prepare(planner *work) {
  embq_plan *plan = work->plan;
  for (embq_planned_table *table = plan->tables; table < plan->tables + plan->count; table++)
    if (table->placement == EMBQ_PLACE_REPLICATE ||
        (table->placement == EMBQ_PLACE_AUTO && is_cheaper_replicated(plan, table)))
      EMBQ_TRY(embq_plan_cut(table, EMBQ_PLACE_REPLICATE, 1, NULL, NULL));
  EMBQ_TRY(embq_packing_open(&work->packing, plan));
  EMBQ_TRY_ALLOC(work->candidates, embq_alloc_array(plan->count, sizeof(ranked_table)));
  EMBQ_TRY_ALLOC(work->by_size[0], embq_alloc_array(plan->count, sizeof(ranked_table)));
  EMBQ_TRY_ALLOC(work->by_size[1], embq_alloc_array(plan->count, sizeof(ranked_table)));
  EMBQ_TRY_ALLOC(work->standing, embq_alloc_array(plan->count, sizeof *work->standing));
  EMBQ_TRY_ALLOC(work->rest, embq_alloc_array(plan->count, sizeof(embq_planned_table *)));
  rank_tables(work);
  return EMBQ_OK;
}

/* Counts all that the attempt does not pack, and gives how many tables it does. */
static int64_t begin(planner *work, attempt tried) {
  const embq_plan *plan = work->plan;
  embq_packing *packing = &work->packing;
  packing->policy = policies[tried.policy];
  int64_t count = 0;
  const ranked_table *order = work->by_size[packing->policy.by_room];
  for (int64_t index = 0; index < work->open_count; index++)
    if (work->standing[order[index].table - plan->tables] >= tried.replicas)
      work->rest[count++] = order[index].table;
  bool any_sharded = count > 0;
  for (int64_t index = 0; index < plan->count; index++)
    any_sharded |= plan->tables[index].placement > EMBQ_PLACE_REPLICATE;
  packing->common = (embq_cost){0};
  memset(packing->owners, 0, (size_t)plan->options.ranks * sizeof *packing->owners);
  for (int64_t index = 0; index < plan->count; index++) {
    embq_planned_table table = plan->tables[index];
    if (work->standing[index] < tried.replicas)
      table.placement = EMBQ_PLACE_REPLICATE;
    embq_add_table_cost(plan, &table, any_sharded, &packing->common, packing->owners);
  }
  embq_packing_begin(packing, work->rest, count, tried.growth);
  return count;
}

/* From then on nothing fits, so every search soon ends. */
static bool is_interrupted(planner *work) {
  return work->is_interrupted = work->is_interrupted || embq_check_interrupt() != EMBQ_OK;
}

static bool packs(planner *work, attempt tried) {
  if (is_interrupted(work))
    return false;
  const int64_t count = begin(work, tried);
  int32_t fullest;
  for (int64_t index = 0; index < count; index++)
    if (is_interrupted(work) ||
        !embq_packing_place(&work->packing, work->misfit = work->rest[index]))
      return false;
  work->misfit = NULL;
  return embq_packing_least_room(&work->packing, &fullest) >= 0;
}

/* Finds the attempt's growth. */
static bool fits(planner *work, attempt *tried) {
  enum { GUESSES = 10 };
  tried->growth = 1;
  for (int guess = 0; guess < GUESSES; guess++, tried->growth *= 1.4) {
    if (packs(work, *tried))
      return true;
    if (!work->packing.was_starved || policies[tried->policy].cutting == EMBQ_CUT_ALWAYS)
      break;
  }
  return false;
}

static bool fits_somehow(planner *work, int64_t replicas) {
  for (attempt tried = {replicas, 0, 0}; tried.policy < POLICIES; tried.policy++)
    if ((tried.policy == 0 || policies[tried.policy].by_room) && fits(work, &tried))
      return true;
  return false;
}

static bool has_any_plan(planner *work) {
  return fits_somehow(work, work->candidate_count) || fits_somehow(work, 0);
}

static int64_t most_replicas(planner *work) {
  int64_t low = 0;
  for (int64_t high = work->candidate_count, middle = high; low < high;
       middle = high - (high - low) / 2) {
    if (fits_somehow(work, middle))
      low = middle;
    else
      high = middle - 1;
  }
  return low;
}

static attempt quickest(planner *work) {
  const int64_t most = most_replicas(work);
  attempt best = {0};
  double best_time = INFINITY;
  for (int64_t fewer = 0; fewer <= most; fewer = embq_max(1, 2 * fewer)) {
    for (attempt tried = {most - fewer, 0, 0}; tried.policy < POLICIES; tried.policy++) {
      if (fits(work, &tried) && embq_packing_time(&work->packing) < best_time) {
        best = tried;
        best_time = embq_packing_time(&work->packing);
      }
    }
    if (most == work->candidate_count)
      break;
  }
  return best;
}

static embq_status record(planner *work, attempt best) {
  if (work->is_interrupted)
    return EMBQ_ERROR_CANCELLED;
  const embq_packing *packing = &work->packing;
  const int64_t count = begin(work, best);
  for (int64_t index = 0; index < count; index++) {
    (void)embq_packing_place(&work->packing, work->rest[index]);
    EMBQ_TRY(embq_plan_cut(work->rest[index], packing->placement, packing->count, packing->ranks,
                           packing->sizes));
  }
  for (int64_t index = 0; index < best.replicas; index++)
    EMBQ_TRY(embq_plan_cut(work->candidates[index].table, EMBQ_PLACE_REPLICATE, 1, NULL, NULL));
  return embq_sum_costs(work->plan);
}

/* To within a thousandth, and never too little. */
static double lacking_memory(planner *work) {
  double too_little = 0;
  double enough = 0;
  do
    too_little = enough, work->packing.extra_memory = enough = fmax(4 * enough, 1024);
  while (enough < 0x1p70 && !has_any_plan(work));
  while (enough - too_little > fmax(1, enough / 1000)) {
    work->packing.extra_memory = floor((too_little + enough) / 2);
    *(has_any_plan(work) ? &enough : &too_little) = work->packing.extra_memory;
  }
  return enough;
}

/* Says what the roomiest policy fails on, if it is not the buffers that every rank needs. */
static embq_status explain_misfit(planner *work) {
  const double lacking = lacking_memory(work);
  work->packing.extra_memory = 0;
  attempt roomy = {0, 0, 1};
  while (!policies[roomy.policy].by_room)
    roomy.policy++;
  int32_t fullest;
  (void)begin(work, roomy);
  const bool is_full_at_once = embq_packing_least_room(&work->packing, &fullest) < 0;
  const double shared = embq_memory_of(&work->packing.common) + work->packing.promised;
  const bool has_own = work->packing.owners[fullest].shards > 0;
  (void)packs(work, roomy);
  const embq_planned_table *table = work->misfit;
  if (table && lacking >= 0x1p69)
    return EMBQ_FAIL_ARGUMENT("table '%s' needs more shards by row, since one has at most %d rows",
                              table->name, INT32_MAX);
  const int64_t bytes = embq_whole_bytes(lacking);
  embq_set_error("with %" PRId64 " bytes (%s) more on each rank, everything would", bytes,
                 embq_size_to_text(bytes).text);
  if (is_full_at_once && !has_own)
    embq_prefix_error("the replicas and the batch's buffers, of %s, do not fit on rank %d",
                      embq_size_to_text(embq_whole_bytes(shared)).text, fullest);
  else if (table && !is_full_at_once)
    embq_prefix_error("table '%s', of %s, does not fit", table->name,
                      embq_size_to_text(work->plan->table_bytes(table->shape, table->rows)).text);
  else
    embq_prefix_error("what is placed on rank %d does not fit", fullest);
  return EMBQ_ERROR_MEMORY;
}

embq_status embq_run_planner(embq_plan *plan) {
  planner work = {.plan = plan};
  embq_status status = prepare(&work);
  if (status == EMBQ_OK)
    status = has_any_plan(&work) ? record(&work, quickest(&work)) : explain_misfit(&work);
  if (work.is_interrupted)
    status = EMBQ_FAIL(EMBQ_ERROR_CANCELLED, "interrupted");
  embq_packing_close(&work.packing);
  free(work.candidates);
  free(work.by_size[0]);
  free(work.by_size[1]);
  free(work.standing);
  free(work.rest);
  return status;
}
