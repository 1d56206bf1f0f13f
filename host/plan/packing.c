/* A table stays whole if it can. Otherwise it is cut by columns first and by rows last, since each
 * row shard sends a whole result. */
#include "host/plan/packing.h"

#include "host/base/memory.h"
#include "host/plan/sharding.h"

#include <stdlib.h>

/* Roughly how many times faster a GPU reads its memory than it sends. */
#define LINK_SLOWDOWN 10.0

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
  EMBQ_TRY_ALLOC(packing->places, embq_alloc_array(ranks, sizeof *packing->places));
  EMBQ_TRY_ALLOC(packing->keys, embq_alloc_array(ranks, sizeof *packing->keys));
  EMBQ_TRY_ALLOC(packing->ranks, embq_alloc_array(ranks, sizeof *packing->ranks));
  EMBQ_TRY_ALLOC(packing->sizes, embq_alloc_array(ranks, sizeof *packing->sizes));
  return EMBQ_OK;
}

void embq_packing_close(embq_packing *packing) {
  free(packing->owners);
  free(packing->order);
  free(packing->places);
  free(packing->keys);
  free(packing->ranks);
  free(packing->sizes);
}

static double larger(double a, double b) {
  return a > b ? a : b;
}

static double load_of(const embq_cost *cost) {
  return cost->fetched + LINK_SLOWDOWN * larger(0, larger(cost->sent, cost->received));
}

static double own_room(const embq_packing *packing, int32_t rank) {
  const double memory = packing->plan->memory ? (double)packing->plan->memory[rank] : 0x1p100;
  return memory + packing->extra_memory - embq_memory_of(&packing->owners[rank]);
}

static double room_of(const embq_packing *packing, int32_t rank) {
  return own_room(packing, rank) - embq_memory_of(&packing->common) - packing->promised;
}

/* For a shard of a table that adds `everywhere` to each rank. */
static double room_for_shard(const embq_packing *packing, int32_t rank, double everywhere) {
  return own_room(packing, rank) - larger(packing->headroom, embq_memory_of(&packing->common) +
                                                                 packing->promised + everywhere);
}

double embq_packing_least_room(const embq_packing *packing, int32_t *rank) {
  double least = own_room(packing, *rank = 0);
  for (int32_t other = 1; other < packing->plan->options.ranks; other++) {
    if (own_room(packing, other) < least)
      least = own_room(packing, *rank = other);
  }
  return room_of(packing, *rank);
}

double embq_packing_time(const embq_packing *packing) {
  embq_cost most = {0};
  for (int32_t rank = 0; rank < packing->plan->options.ranks; rank++) {
    embq_cost cost = packing->owners[rank];
    embq_add_cost(&cost, &packing->common);
    most.fetched = larger(most.fetched, cost.fetched);
    most.sent = larger(most.sent, larger(cost.sent, cost.received));
  }
  return load_of(&most);
}

static void update_key(embq_packing *packing, int32_t rank) {
  packing->keys[rank] =
      packing->policy.by_room ? -own_room(packing, rank) : load_of(&packing->owners[rank]);
}

static int by_key_then_place(const void *left, const void *right, void *context) {
  const embq_packing *packing = context;
  const int32_t a = *(const int32_t *)left;
  const int32_t b = *(const int32_t *)right;
  if (packing->keys[a] != packing->keys[b])
    return packing->keys[a] < packing->keys[b] ? -1 : 1;
  return packing->places[a] - packing->places[b];
}

static void sort_ranks_anew(embq_packing *packing) {
  const int32_t ranks = packing->plan->options.ranks;
  for (int32_t at = 0; at < ranks; at++)
    packing->places[packing->order[at]] = at;
  qsort_r(packing->order, (size_t)ranks, sizeof *packing->order, by_key_then_place, packing);
}

/* Mostly few keys change at a time, and an insertion sort is the quickest. Where many have, it
 * would be quadratic. */
static void sort_ranks(embq_packing *packing) {
  int64_t moves_left = INT64_C(64) * packing->plan->options.ranks;
  for (int32_t next = 1; next < packing->plan->options.ranks; next++) {
    const int32_t rank = packing->order[next];
    int32_t at = next;
    for (; at > 0 && packing->keys[packing->order[at - 1]] > packing->keys[rank]; at--)
      packing->order[at] = packing->order[at - 1];
    packing->order[at] = rank;
    moves_left -= next - at;
    if (moves_left < 0) {
      sort_ranks_anew(packing);
      return;
    }
  }
}

static embq_shard_cost cost_of_whole(const embq_packing *packing, const embq_planned_table *table) {
  return embq_cost_of_shard(packing->plan, table, table->rows, table->shape.dim);
}

void embq_packing_begin(embq_packing *packing, embq_planned_table *const *tables, int64_t count,
                        double growth) {
  const int32_t ranks = packing->plan->options.ranks;
  double load = 0;
  packing->promised = 0;
  for (int64_t index = 0; index < count; index++) {
    const embq_shard_cost cost = cost_of_whole(packing, tables[index]);
    packing->promised += cost.common.buffer;
    load += load_of(&cost.owner);
  }
  packing->headroom = embq_memory_of(&packing->common) + growth * packing->promised;
  packing->was_starved = false;
  for (int32_t rank = 0; rank < ranks; rank++) {
    packing->order[rank] = rank;
    load += load_of(&packing->owners[rank]);
    update_key(packing, rank);
  }
  packing->most_load =
      packing->policy.slack * (load / ranks + packing->common.fetched) - packing->common.fetched;
  sort_ranks(packing);
}

static embq_region even_region(const embq_planned_table *table, way cut, int64_t shard) {
  const embq_sharding even = {.kind = cut.placement == EMBQ_PLACE_COLUMN ? EMBQ_SHARD_COLUMN
                                                                         : EMBQ_SHARD_ROW,
                              .count = cut.count};
  return embq_shard_region(&even, table->rows, table->shape.dim, shard);
}

/* Picks ranks for even shards, and gives the busiest one's load, or -1 if there is no room. */
static double try_even(embq_packing *packing, const embq_planned_table *table, way cut,
                       double least_room) {
  const embq_region largest = even_region(table, cut, 0);
  const embq_shard_cost cost =
      embq_cost_of_shard(packing->plan, table, largest.rows, largest.columns);
  const double everywhere = (double)cut.count * cost.common.buffer;
  packing->was_starved |= least_room < everywhere;
  if (least_room < everywhere || largest.rows > INT32_MAX)
    return -1;
  double peak = 0;
  int64_t found = 0;
  for (int32_t at = 0; at < packing->plan->options.ranks && found < cut.count; at++) {
    const int32_t rank = packing->order[at];
    if (room_for_shard(packing, rank, everywhere) < embq_memory_of(&cost.owner))
      continue;
    const embq_region region = even_region(table, cut, found);
    packing->sizes[found] = cut.placement == EMBQ_PLACE_COLUMN ? region.columns : region.rows;
    packing->ranks[found++] = rank;
    peak = larger(peak, load_of(&packing->owners[rank]));
  }
  packing->placement = cut.placement;
  packing->count = found;
  return found == cut.count ? peak + load_of(&cost.owner) : -1;
}

/* Fills up to `most` ranks in turn with as many rows as they have room for. */
static bool try_uneven(embq_packing *packing, const embq_planned_table *table, int64_t most,
                       double least_room) {
  const embq_shard_cost empty = embq_cost_of_shard(packing->plan, table, 0, table->shape.dim);
  const double stride = (double)packing->plan->table_bytes(table->shape, 1) - empty.owner.table;
  const double everywhere = (double)most * empty.common.buffer;
  if (least_room < everywhere)
    return false;
  int64_t left = table->rows;
  packing->placement = EMBQ_PLACE_ROW;
  packing->count = 0;
  for (int32_t at = 0; at < packing->plan->options.ranks && packing->count < most && left; at++) {
    const int32_t rank = packing->order[at];
    const double fit =
        (room_for_shard(packing, rank, everywhere) - embq_memory_of(&empty.owner)) / stride;
    if (fit < 1)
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
  const int64_t ranks = packing->plan->options.ranks;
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

static way best_way(embq_packing *packing, const embq_planned_table *table, double least_room) {
  way best = {0};
  double best_peak = 0;
  for (way cut = {EMBQ_PLACE_TABLE, 1}; cut.count > 0; cut = next_way(packing, table, cut)) {
    const bool is_for_balance = best.count > 0;
    if (is_for_balance &&
        (best_peak <= packing->most_load || packing->policy.by_room ||
         (cut.placement == EMBQ_PLACE_ROW && !packing->policy.cuts_rows_for_balance)))
      break;
    const double peak = try_even(packing, table, cut, least_room);
    if (peak >= 0 && (!is_for_balance || peak < WORTHWHILE * best_peak)) {
      best = cut;
      best_peak = peak;
    }
  }
  return best;
}

static bool choose(embq_packing *packing, const embq_planned_table *table) {
  const int64_t ranks = packing->plan->options.ranks;
  int32_t fullest;
  const double least_room = embq_packing_least_room(packing, &fullest);
  way cut = {table->placement, table->placement == EMBQ_PLACE_ROW ? ranks
                               : table->placement == EMBQ_PLACE_COLUMN
                                   ? embq_min(ranks, table->shape.dim)
                                   : 1};
  if (table->placement == EMBQ_PLACE_AUTO)
    cut = packing->policy.cutting == EMBQ_CUT_ALWAYS && ranks > 1
              ? (way){EMBQ_PLACE_ROW, ranks}
              : best_way(packing, table, least_room);
  if (cut.count > 0 && try_even(packing, table, cut, least_room) >= 0)
    return true;
  if (table->placement != EMBQ_PLACE_AUTO && table->placement != EMBQ_PLACE_ROW)
    return false;
  for (int64_t most = 1; (most = next_count(most, ranks));)
    if (try_uneven(packing, table, most, least_room))
      return true;
  return false;
}

bool embq_packing_place(embq_packing *packing, const embq_planned_table *table) {
  packing->promised -= cost_of_whole(packing, table).common.buffer;
  if (!choose(packing, table))
    return false;
  const bool by_column = packing->placement == EMBQ_PLACE_COLUMN;
  embq_shard_cost cost = {0};
  for (int64_t shard = 0; shard < packing->count; shard++) {
    const int64_t size = packing->sizes[shard];
    if (shard == 0 || size != packing->sizes[shard - 1])
      cost = embq_cost_of_shard(packing->plan, table, by_column ? table->rows : size,
                                by_column ? size : table->shape.dim);
    embq_add_cost(&packing->common, &cost.common);
    embq_add_cost(&packing->owners[packing->ranks[shard]], &cost.owner);
    update_key(packing, packing->ranks[shard]);
  }
  sort_ranks(packing);
  return true;
}
