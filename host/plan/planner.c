/* Recording the plan that the search finds, or saying why there is none. */
#include "host/plan/planner.h"

#include "embq/lookup.h"
#include "host/base/error.h"
#include "host/base/text.h"
#include "host/plan/messages.h"
#include "host/plan/search.h"

#include <inttypes.h>

#define TOO_LARGE                                                                                  \
  "a rank would take in 8 GiB of ids or send 4 GiB of results a batch, which no lookup can"

static embq_status refuse_rows(const embq_planned_table *table) {
  return EMBQ_FAIL_ARGUMENT("table '%s' needs more shards by row, since one has at most %d rows",
                            table->name, INT32_MAX);
}

/* A lookup's limits that no placement changes. Past its features, the tables need several. */
static embq_status check_batch(const embq_plan *plan) {
  const int64_t batch = plan->options.batch;
  int64_t features = 0;
  for (const embq_planned_table *table = plan->tables; table < plan->tables + plan->count;
       table++) {
    features += table->features;
    if (embq_table_capacity(table, batch) > EMBQ_MAX_ID_CAPACITY)
      return EMBQ_FAIL_ARGUMENT(
          "table '%s' has %" PRId64 " ids a batch, and a sharded lookup takes "
          "%" PRId64 "; use a smaller batch",
          table->name, embq_table_capacity(table, batch), EMBQ_MAX_ID_CAPACITY);
    for (int64_t shard = 0; shard < table->shard_count; shard++)
      if (table->regions[shard].rows > INT32_MAX)
        return refuse_rows(table);
  }
  if (features <= EMBQ_MAX_FEATURES && features * batch > EMBQ_MAX_BATCH_LENGTH)
    return EMBQ_FAIL_ARGUMENT("%" PRId64 " features of %" PRId64
                              " samples are more than a lookup's %d bags; use a smaller batch",
                              features, batch, EMBQ_MAX_BATCH_LENGTH);
  return EMBQ_OK;
}

static embq_status record(embq_search *search) {
  embq_plan *plan = search->plan;
  const embq_lineup *lineup = &search->lineup;
  embq_packing *packing = &search->packing;
  embq_open_table *const *rest = embq_begin_candidate(search, search->best);
  for (int64_t index = 0; index < lineup->rest_count; index++) {
    (void)embq_packing_place(packing, rest[index]);
    EMBQ_TRY(embq_plan_cut(rest[index]->table, packing->placement, packing->count, packing->ranks,
                           packing->sizes));
  }
  for (int64_t index = 0; index < lineup->count; index++)
    if (lineup->tables[index].table->shard_count == 0)
      EMBQ_TRY(embq_plan_cut(lineup->tables[index].table, EMBQ_PLACE_REPLICATE, 1, NULL, NULL));
  if (lineup->rest_count == 0 && !search->asked.group_ranks)
    plan->options.group_ranks = plan->options.ranks;
  return embq_sum_costs(plan);
}

/* The first table for which a begun packing has no room, or NULL. */
static const embq_planned_table *find_misfit(embq_search *search, embq_open_table *const *rest) {
  for (int64_t index = 0; index < search->lineup.rest_count; index++)
    if (!embq_packing_place(&search->packing, rest[index]))
      return rest[index]->table;
  return NULL;
}

/* For when no memory on the device would do. */
static embq_status explain_limit(embq_search *search) {
  const embq_plan *plan = search->plan;
  const embq_plan_options *asked = &search->asked;
  double host = 0;
  for (const embq_planned_table *table = plan->tables; table < plan->tables + plan->count;
       table++) {
    const int64_t most_shards = table->placement == EMBQ_PLACE_ROW ? plan->options.group_ranks : 1;
    if (table->placement > EMBQ_PLACE_REPLICATE && table->shard_count == 0 &&
        table->rows > most_shards * INT32_MAX)
      return refuse_rows(table);
    host += table->has_given_share ? embq_cost_of_replica(plan, table, false).host : 0;
  }
  search->plan->options.host_memory_bytes = INT64_MAX;
  if (host > 0 && embq_find_lacking_memory(search) < INFINITY)
    return EMBQ_FAIL(EMBQ_ERROR_MEMORY,
                     "the tables that have a hot_share, of %s in all, do not fit in each rank's %s "
                     "of host memory",
                     embq_size_to_text(embq_whole_bytes(host)).text,
                     embq_size_to_text(asked->host_memory_bytes).text);
  return EMBQ_FAIL_ARGUMENT(TOO_LARGE "; use a smaller batch, or spread its tables");
}

static bool fits_but_for_limits(embq_search *search) {
  if (search->plan->ignores_limits)
    return false;
  search->plan->ignores_limits = true;
  const bool fits = embq_find_quickest(search);
  search->plan->ignores_limits = false;
  return fits;
}

/* Says what the roomiest policy fails on, if it is not the buffers that every rank needs. */
static embq_status explain_misfit(embq_search *search) {
  const double lacking = embq_find_lacking_memory(search);
  if (lacking == INFINITY)
    return explain_limit(search);
  const embq_candidate closest = search->best;
  const bool is_host_short = search->steps.lacked_room; /* even in the largest group */
  if (fits_but_for_limits(search))
    return EMBQ_FAIL(EMBQ_ERROR_MEMORY,
                     "in this memory " TOO_LARGE
                     "; use a smaller batch, a narrower wire, or %" PRId64
                     " bytes (%s) more on each rank",
                     embq_whole_bytes(lacking), embq_size_to_text(embq_whole_bytes(lacking)).text);
  const embq_packing *packing = &search->packing;
  embq_open_table *const *rest =
      embq_begin_candidate(search, embq_roomy_candidate(search, closest));
  int32_t fullest = 0;
  while (packing->rooms[fullest] > packing->least_room)
    fullest++;
  const double shared = embq_memory_of(&packing->common) + packing->promised;
  const bool is_full_at_once = packing->least_room < shared;
  const bool has_own = packing->owners[fullest].shards > 0;
  const embq_planned_table *table = find_misfit(search, rest);
  const int64_t bytes = embq_whole_bytes(lacking);
  embq_set_error("with %" PRId64 " bytes (%s) more on each rank, everything would%s", bytes,
                 embq_size_to_text(bytes).text,
                 is_host_short ? "; the host memory is too small for some of the tables" : "");
  if (is_full_at_once && !has_own)
    embq_prefix_error("the replicas and the batch's buffers, of %s, do not fit on rank %d",
                      embq_size_to_text(embq_whole_bytes(shared)).text, fullest);
  else if (table && !is_full_at_once)
    embq_prefix_error("table '%s', of %s, does not fit", table->name,
                      embq_size_to_text(search->plan->table_bytes(table->shape, table->rows)).text);
  else
    embq_prefix_error("what is placed on rank %d does not fit", fullest);
  return EMBQ_ERROR_MEMORY;
}

embq_status embq_run_planner(embq_plan *plan) {
  if (!plan->ignores_limits)
    EMBQ_TRY(check_batch(plan));
  embq_search search = {0};
  embq_status status = embq_search_open(&search, plan);
  if (status == EMBQ_OK)
    status = embq_find_quickest(&search) ? record(&search) : explain_misfit(&search);
  if (search.is_interrupted)
    status = EMBQ_FAIL(EMBQ_ERROR_CANCELLED, "interrupted");
  embq_search_close(&search);
  return status;
}
