/* A table stays whole if it can. Otherwise it is cut by columns first and by rows last, since each
 * row shard sends a whole result. */
#include "host/plan/packing.h"

#include "host/base/memory.h"
#include "host/plan/sharding.h"

#include <stdlib.h>

/* One more shard must lower the peak load to this share of the best so far. */
#define WORTHWHILE 0.9

typedef struct way {
  embq_placement placement;
  int64_t count;
} way;

embq_status embq_packing_open(embq_packing *packing, const embq_plan *plan) {
  const int32_t ranks = plan->options.ranks;
  packing->plan = plan;
  EMBQ_TRY_ALLOC(packing->owners, embq_alloc_array(ranks, sizeof *packing->owners));
  EMBQ_TRY_ALLOC(packing->order, embq_alloc_array(ranks, sizeof *packing->order));
  EMBQ_TRY_ALLOC(packing->rooms, embq_alloc_array(ranks, sizeof *packing->rooms));
  EMBQ_TRY_ALLOC(packing->keys, embq_alloc_array(ranks, sizeof *packing->keys));
  EMBQ_TRY_ALLOC(packing->ranks, embq_alloc_array(ranks, sizeof *packing->ranks));
  EMBQ_TRY_ALLOC(packing->sizes, embq_alloc_array(ranks, sizeof *packing->sizes));
  return EMBQ_OK;
}

void embq_packing_close(embq_packing *packing) {
  free(packing->owners);
  free(packing->order);
  free(packing->rooms);
  free(packing->keys);
  free(packing->ranks);
  free(packing->sizes);
}

static int32_t ranks_of(const embq_packing *packing) {
  return packing->plan->options.group_ranks;
}

/* What the fullest rank has left. */
static double least_room(const embq_packing *packing) {
  return packing->least_room - embq_memory_of(&packing->common) - packing->promised;
}

/* What a shard must leave, if its table adds `everywhere` to each rank. */
static double reserved(const embq_packing *packing, double everywhere) {
  return embq_larger(packing->headroom,
                     embq_memory_of(&packing->common) + packing->promised + everywhere);
}

static bool stays_within_limits(const embq_packing *packing, int32_t rank, const embq_cost *shard) {
  const embq_cost *own = &packing->owners[rank];
  const embq_cost sum = {.host = own->host + shard->host,
                         .requests = own->requests + shard->requests,
                         .results = own->results + shard->results,
                         .unencoded = own->unencoded + shard->unencoded};
  return embq_is_within_limits(packing->plan, &packing->common, &sum);
}

double embq_packing_time(const embq_packing *packing) {
  const embq_cost *common = &packing->common;
  embq_cost most = {0};
  for (const embq_cost *own = packing->owners; own < packing->owners + ranks_of(packing); own++) {
    most.fetched = embq_larger(most.fetched, common->fetched + own->fetched);
    most.sent = embq_larger(most.sent, common->sent + own->sent);
    most.received = embq_larger(most.received, common->received + own->received);
  }
  return embq_load_of(&most);
}

static void update_rank(embq_packing *packing, int32_t rank, double added_memory) {
  const double room = packing->rooms[rank] -= added_memory;
  packing->least_room = room < packing->least_room ? room : packing->least_room;
  packing->keys[rank] = packing->policy.by_room ? -room : embq_load_of(&packing->owners[rank]);
}

static bool comes_before(const embq_packing *packing, int32_t a, int32_t b) {
  return packing->keys[a] != packing->keys[b] ? packing->keys[a] < packing->keys[b] : a < b;
}

static int compare_ranks(const void *left, const void *right, void *packing) {
  return comes_before(packing, *(const int32_t *)left, *(const int32_t *)right) ? -1 : 1;
}

static void sort_ranks(embq_packing *packing) {
  qsort_r(packing->order, (size_t)ranks_of(packing), sizeof *packing->order, compare_ranks,
          packing);
}

/* Where the rank lies, or would lie, among the first `count` of the order. */
static int32_t find_place(const embq_packing *packing, int32_t rank, int32_t count) {
  int32_t low = 0;
  while (low < count) {
    const int32_t middle = (low + count) / 2;
    if (comes_before(packing, packing->order[middle], rank))
      low = middle + 1;
    else
      count = middle;
  }
  return low;
}

/* Counts a shard's cost to its owner, and keeps the order. */
static void give_shard(embq_packing *packing, int32_t rank, const embq_cost *cost, bool reorders) {
  int32_t *order = packing->order;
  const int32_t others = ranks_of(packing) - 1;
  int32_t at = reorders ? find_place(packing, rank, others) : others;
  memmove(order + at, order + at + 1, (size_t)(others - at) * sizeof *order);
  embq_add_cost(&packing->owners[rank], cost);
  update_rank(packing, rank, embq_memory_of(cost));
  if (!reorders)
    return;
  at = find_place(packing, rank, others);
  memmove(order + at + 1, order + at, (size_t)(others - at) * sizeof *order);
  order[at] = rank;
}

double embq_most_fetched(const embq_lineup *lineup, const embq_policy *policy) {
  const double common = lineup->common.fetched;
  return policy->read_slack > 0
             ? policy->read_slack * (lineup->fetched / lineup->plan->options.group_ranks + common) -
                   common
             : INFINITY;
}

void embq_packing_begin(embq_packing *packing, const embq_lineup *lineup, const embq_policy *policy,
                        const double *shares, double budget, double growth) {
  const int32_t ranks = ranks_of(packing);
  packing->policy = *policy;
  packing->common = lineup->common;
  packing->promised = lineup->promised;
  packing->headroom = embq_memory_of(&packing->common) + growth * packing->promised;
  packing->was_starved = false;
  packing->least_room = INFINITY;
  packing->most_load =
      policy->slack * (lineup->load / ranks + packing->common.fetched) - packing->common.fetched;
  packing->most_fetched = embq_most_fetched(lineup, policy);
  bool is_sorted = true;
  for (int32_t rank = 0; rank < ranks; rank++) {
    packing->order[rank] = rank;
    packing->owners[rank] = lineup->given_owners[rank];
    packing->rooms[rank] = budget * shares[rank];
    update_rank(packing, rank, embq_memory_of(&packing->owners[rank]));
    is_sorted &= rank == 0 || comes_before(packing, rank - 1, rank);
  }
  if (!is_sorted)
    sort_ranks(packing);
}

static embq_shard_cost cost_of_part(const embq_packing *packing, const embq_open_table *open,
                                    int64_t rows, int64_t columns) {
  const embq_planned_table *table = open->table;
  return rows == table->rows && columns == table->shape.dim
             ? open->whole
             : embq_cost_of_shard(packing->plan, table, rows, columns);
}

static embq_region even_region(const embq_planned_table *table, way cut, int64_t shard) {
  const embq_sharding even = {.kind = cut.placement == EMBQ_PLACE_COLUMN ? EMBQ_SHARD_COLUMN
                                                                         : EMBQ_SHARD_ROW,
                              .count = cut.count};
  return embq_shard_region(&even, table->rows, table->shape.dim, shard);
}

static embq_shard_cost cost_of_largest(const embq_packing *packing, const embq_open_table *open,
                                       way cut) {
  if (cut.count == 1)
    return open->whole;
  const embq_region largest = even_region(open->table, cut, 0);
  return cost_of_part(packing, open, largest.rows, largest.columns);
}

/* Picks ranks for even shards, and gives the busiest one's load, or -1 if there is no room. */
static double try_even(embq_packing *packing, const embq_open_table *open, way cut) {
  const embq_shard_cost cost = cost_of_largest(packing, open, cut);
  const double everywhere = (double)cut.count * cost.common.buffer;
  packing->was_starved |= least_room(packing) < everywhere;
  if (least_room(packing) < everywhere || cost.owner.requests >= EMBQ_IMPOSSIBLE)
    return -1;
  const double needed = reserved(packing, everywhere) + embq_memory_of(&cost.owner);
  double peak = 0;
  int64_t found = 0;
  for (int32_t at = 0; at < ranks_of(packing) && found < cut.count; at++) {
    const int32_t rank = packing->order[at];
    if (packing->rooms[rank] < needed || !stays_within_limits(packing, rank, &cost.owner))
      continue;
    packing->ranks[found++] = rank;
    peak = embq_larger(peak, embq_load_of(&packing->owners[rank]));
  }
  packing->placement = cut.placement;
  packing->count = found;
  return found == cut.count ? peak + embq_load_of(&cost.owner) : -1;
}

static void size_evenly(embq_packing *packing, const embq_planned_table *table, way cut) {
  for (int64_t shard = 0; shard < cut.count; shard++) {
    const embq_region region = even_region(table, cut, shard);
    packing->sizes[shard] = cut.placement == EMBQ_PLACE_COLUMN ? region.columns : region.rows;
  }
}

/* Fills up to `most` ranks in turn with as many rows as they have room for. */
static bool try_uneven(embq_packing *packing, const embq_planned_table *table, int64_t most) {
  const embq_shard_cost empty = embq_cost_of_shard(packing->plan, table, 0, table->shape.dim);
  const double stride = (double)embq_planned_stride(packing->plan, table->shape);
  const double everywhere = (double)most * empty.common.buffer;
  if (least_room(packing) < everywhere)
    return false;
  const double needed = reserved(packing, everywhere) + embq_memory_of(&empty.owner);
  int64_t left = table->rows;
  packing->placement = EMBQ_PLACE_ROW;
  packing->count = 0;
  for (int32_t at = 0; at < ranks_of(packing) && packing->count < most && left; at++) {
    const int32_t rank = packing->order[at];
    const double fit = (packing->rooms[rank] - needed) / stride;
    if (fit < 1 || !stays_within_limits(packing, rank, &empty.owner))
      continue;
    packing->ranks[packing->count] = rank;
    left -= packing->sizes[packing->count++] =
        embq_min(left, fit < INT32_MAX ? (int64_t)fit : INT32_MAX);
  }
  return left == 0 && packing->count > 1;
}

/* 2, 3, 4, 6, 9 and so on, up to `most`; then 0. */
static int64_t next_count(int64_t count, int64_t most) {
  return count >= most ? 0 : embq_min(most, count + embq_max(1, count / 2));
}

static way next_way(const embq_packing *packing, const embq_planned_table *table, way cut) {
  const int64_t ranks = ranks_of(packing);
  const embq_cutting cutting = packing->policy.cutting;
  if (cutting == EMBQ_CUT_TO_FILL)
    return (way){0};
  if (cut.placement != EMBQ_PLACE_ROW) {
    const int64_t least_bits =
        (int64_t)EMBQ_FETCH_BYTES * (cutting == EMBQ_CUT_THIN_SLICES ? 2 : 8);
    const int64_t slices = embq_splits_by_column(table->shape.encoding)
                               ? (int64_t)table->shape.dim * table->shape.encoding.bits / least_bits
                               : 1;
    cut = (way){EMBQ_PLACE_COLUMN, next_count(cut.count, embq_min(ranks, slices))};
    if (cut.count > 0)
      return cut;
    cut.count = 1;
  }
  return (way){EMBQ_PLACE_ROW, next_count(cut.count, embq_min(ranks, table->rows))};
}

/* The least cut whose shards have few enough reads. */
static way first_way(const embq_packing *packing, const embq_open_table *open) {
  way cut = {EMBQ_PLACE_TABLE, 1};
  for (; cut.count > 0 && cut.placement != EMBQ_PLACE_ROW;
       cut = next_way(packing, open->table, cut))
    if (cost_of_largest(packing, open, cut).owner.fetched <= packing->most_fetched)
      return cut;
  const double most = (double)embq_min(ranks_of(packing), open->table->rows);
  const double count = fmin(ceil(open->whole.owner.fetched / packing->most_fetched), most);
  return count > 1 ? (way){EMBQ_PLACE_ROW, (int64_t)count} : (way){EMBQ_PLACE_TABLE, 1};
}

static way best_way(embq_packing *packing, const embq_open_table *open) {
  way best = {0};
  double best_peak = 0;
  for (way cut = first_way(packing, open); cut.count > 0;
       cut = next_way(packing, open->table, cut)) {
    const bool is_for_balance = best.count > 0;
    if (is_for_balance &&
        (best_peak <= packing->most_load || packing->policy.by_room ||
         (cut.placement == EMBQ_PLACE_ROW && !packing->policy.cuts_rows_for_balance)))
      break;
    const double peak = try_even(packing, open, cut);
    if (peak >= 0 && (!is_for_balance || peak < WORTHWHILE * best_peak)) {
      best = cut;
      best_peak = peak;
    }
  }
  return best;
}

static bool choose(embq_packing *packing, const embq_open_table *open) {
  const embq_planned_table *table = open->table;
  const int64_t ranks = ranks_of(packing);
  way cut = {table->placement, table->placement == EMBQ_PLACE_ROW ? ranks
                               : table->placement == EMBQ_PLACE_COLUMN
                                   ? embq_min(ranks, table->shape.dim)
                                   : 1};
  if (table->placement == EMBQ_PLACE_AUTO)
    cut = packing->policy.cutting == EMBQ_CUT_ALWAYS && ranks > 1 ? (way){EMBQ_PLACE_ROW, ranks}
                                                                  : best_way(packing, open);
  if (cut.count > 0 && try_even(packing, open, cut) >= 0) {
    size_evenly(packing, table, cut);
    return true;
  }
  if ((table->placement != EMBQ_PLACE_AUTO && table->placement != EMBQ_PLACE_ROW) ||
      table->hot_share > 0)
    return false;
  for (int64_t most = 1; (most = next_count(most, ranks));)
    if (try_uneven(packing, table, most))
      return true;
  return false;
}

bool embq_packing_place(embq_packing *packing, const embq_open_table *open) {
  enum { MOST_MOVES = 1024 }; /* past which one sort is quicker */
  const embq_planned_table *table = open->table;
  packing->promised -= open->whole.common.buffer;
  if (!choose(packing, open))
    return false;
  const bool by_column = packing->placement == EMBQ_PLACE_COLUMN;
  embq_shard_cost cost = {0};
  for (int64_t shard = 0; shard < packing->count; shard++) {
    const int64_t size = packing->sizes[shard];
    if (shard > 0 && size == 0)
      cost = embq_cost_of_idle_shard(packing->plan, table);
    else if (shard == 0 || size != packing->sizes[shard - 1])
      cost = cost_of_part(packing, open, by_column ? table->rows : size,
                          by_column ? size : table->shape.dim);
    embq_add_cost(&packing->common, &cost.common);
    give_shard(packing, packing->ranks[shard], &cost.owner, packing->count <= MOST_MOVES);
  }
  if (packing->count > MOST_MOVES)
    sort_ranks(packing);
  return true;
}
