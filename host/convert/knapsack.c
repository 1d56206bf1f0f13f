/* A search through the groups, the widest first. It keeps the partial choices that no other beats
 * in both size and error. Past a cap it keeps those with the best bound: what they would come to if
 * the remaining groups could take fractions of offers. The cap makes the cost linear. */
#include "host/convert/knapsack.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"

#include <math.h>
#include <stdlib.h>

enum { STATES_IN_ALL = 1 << 17, LEAST_STATES = 8 };

/* From one corner of a group's convex hull to the next. */
typedef struct upgrade {
  int64_t bytes;
  double gain;
  int64_t group;
} upgrade;

/* Both figures count from every group's first offer. */
typedef struct state {
  int64_t bytes;
  double gain;
  double bound; /* on the gain that it can end with */
  int32_t parent;
  int32_t offer;
} state;

typedef struct search {
  embq_offer_group **order;
  int64_t count;
  int64_t spare_bytes;
  upgrade *upgrades; /* the most gain for a byte first */
  int64_t upgrade_count;
  int64_t (*places)[EMBQ_MOST_OFFERS]; /* each group's upgrades, from 1; then 0 */
  upgrade *tree;                       /* a Fenwick tree, from 1, of the upgrades that remain */
  int64_t width;
  state *layers; /* `width` states before each group, and after the last */
  state *next;
  double best_dropped;
} search;

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

void embq_keep_useful_offers(embq_offer_group *group) {
  embq_offer_group useful = {0};
  for (;;) {
    const embq_offer *best = NULL;
    for (const embq_offer *offer = group->offers; offer < group->offers + group->count; offer++)
      if ((useful.count == 0 || offer->error < useful.offers[useful.count - 1].error) &&
          (!best || offer->bytes < best->bytes ||
           (offer->bytes == best->bytes && offer->error < best->error)))
        best = offer;
    if (!best)
      break;
    useful.offers[useful.count++] = *best;
  }
  *group = useful;
}

static int64_t span_of(const embq_offer_group *group) {
  return group->offers[group->count - 1].bytes - group->offers->bytes;
}

static int widest_first(const void *left, const void *right) {
  const embq_offer_group *a = *(embq_offer_group *const *)left;
  const embq_offer_group *b = *(embq_offer_group *const *)right;
  return span_of(a) != span_of(b) ? COMPARE(span_of(b), span_of(a)) : COMPARE(a, b);
}

static double slope_of(upgrade step) {
  return step.gain / (double)step.bytes;
}

static int steepest_first(const void *left, const void *right) {
  const upgrade *a = left;
  const upgrade *b = right;
  return slope_of(*a) != slope_of(*b) ? COMPARE(slope_of(*b), slope_of(*a))
                                      : COMPARE(a->group, b->group);
}

static void list_upgrades(search *work, int64_t index) {
  const embq_offer_group *group = work->order[index];
  for (int from = 0, corner = 0; from + 1 < group->count; from = corner) {
    upgrade *best = &work->upgrades[work->upgrade_count++];
    for (int to = from + 1; to < group->count; to++) {
      const upgrade step = {group->offers[to].bytes - group->offers[from].bytes,
                            group->offers[from].error - group->offers[to].error, index};
      if (to == from + 1 || slope_of(step) >= slope_of(*best)) {
        *best = step;
        corner = to;
      }
    }
  }
}

static void add_to_tree(search *work, int64_t place, int sign) {
  const upgrade step = work->upgrades[place - 1];
  for (; place <= work->upgrade_count; place += place & -place) {
    work->tree[place].bytes += sign * step.bytes;
    work->tree[place].gain += sign * step.gain;
  }
}

/* What the remaining upgrades gain within `bytes`, the last of them in part. */
static double most_gain(const search *work, int64_t bytes) {
  double gain = 0;
  int64_t taken = 0;
  for (int64_t step = INT64_C(1) << (63 - __builtin_clzll(work->upgrade_count | 1)); step;
       step /= 2) {
    if (taken + step <= work->upgrade_count && work->tree[taken + step].bytes <= bytes) {
      taken += step;
      bytes -= work->tree[taken].bytes;
      gain += work->tree[taken].gain;
    }
  }
  return taken < work->upgrade_count ? gain + (double)bytes * slope_of(work->upgrades[taken])
                                     : gain;
}

static int smallest_first(const void *left, const void *right) {
  const state *a = left;
  const state *b = right;
  if (a->bytes != b->bytes || a->gain != b->gain)
    return a->bytes != b->bytes ? COMPARE(a->bytes, b->bytes) : COMPARE(b->gain, a->gain);
  return COMPARE(a->parent, b->parent);
}

static int best_bound_first(const void *left, const void *right) {
  const state *a = left;
  const state *b = right;
  return a->bound != b->bound ? COMPARE(b->bound, a->bound) : COMPARE(a->bytes, b->bytes);
}

/* Makes the layer after a group from the `count` states before it, and gives its size. */
static int64_t advance(search *work, int64_t index, int64_t count) {
  const embq_offer_group *group = work->order[index];
  state *layer = work->layers + index * work->width;
  for (const int64_t *place = work->places[index]; *place; place++)
    add_to_tree(work, *place, -1);
  int64_t made = 0;
  for (int32_t parent = 0; parent < count; parent++) {
    for (int32_t offer = 0; offer < group->count; offer++) {
      const int64_t added = group->offers[offer].bytes - group->offers->bytes;
      if (added <= work->spare_bytes - layer[parent].bytes)
        work->next[made++] =
            (state){layer[parent].bytes + added,
                    layer[parent].gain + (group->offers->error - group->offers[offer].error), 0,
                    parent, offer};
    }
  }
  qsort(work->next, (size_t)made, sizeof *work->next, smallest_first);
  int64_t kept = 0;
  for (state *next = work->next; next < work->next + made; next++) {
    if (kept == 0 || next->gain > work->next[kept - 1].gain) {
      next->bound = next->gain + most_gain(work, work->spare_bytes - next->bytes);
      work->next[kept++] = *next;
    }
  }
  if (kept > work->width) {
    qsort(work->next, (size_t)kept, sizeof *work->next, best_bound_first);
    kept = work->width;
    work->best_dropped = fmax(work->best_dropped, work->next[kept].bound);
  }
  for (int64_t at = 0; at < kept; at++)
    layer[work->width + at] = work->next[at];
  return kept;
}

static embq_status prepare(search *work, embq_offer_group *groups) {
  const int64_t count = work->count;
  work->width = embq_max(LEAST_STATES, STATES_IN_ALL / embq_max(count, 16));
  EMBQ_TRY_ALLOC(work->order, embq_alloc_array(count, sizeof(embq_offer_group *)));
  EMBQ_TRY_ALLOC(work->upgrades,
                 embq_alloc_array(count * EMBQ_MOST_OFFERS, sizeof *work->upgrades));
  EMBQ_TRY_ALLOC(work->tree, embq_alloc_array(count * EMBQ_MOST_OFFERS, sizeof *work->tree));
  EMBQ_TRY_ALLOC(work->places, embq_alloc_array(count, sizeof *work->places));
  EMBQ_TRY_ALLOC(work->layers, embq_alloc_array((count + 1) * work->width, sizeof *work->layers));
  EMBQ_TRY_ALLOC(work->next, embq_alloc_array(EMBQ_MOST_OFFERS * work->width, sizeof *work->next));
  for (int64_t index = 0; index < count; index++) {
    work->order[index] = &groups[index];
    work->spare_bytes -= groups[index].offers->bytes;
  }
  qsort(work->order, (size_t)count, sizeof(embq_offer_group *), widest_first);
  for (int64_t index = 0; index < count; index++)
    list_upgrades(work, index);
  qsort(work->upgrades, (size_t)work->upgrade_count, sizeof *work->upgrades, steepest_first);
  for (int64_t place = 1; place <= work->upgrade_count; place++) {
    int64_t *own = work->places[work->upgrades[place - 1].group];
    while (*own)
      own++;
    *own = place;
    add_to_tree(work, place, 1);
  }
  return EMBQ_OK;
}

static double find_best(search *work) {
  int64_t states = 1;
  for (int64_t index = 0; index < work->count; index++)
    states = advance(work, index, states);
  const state *last = work->layers + work->count * work->width;
  const state *best = last;
  for (const state *other = last; other < last + states; other++)
    best = other->gain > best->gain ? other : best;
  double floor = -fmax(0, work->best_dropped - best->gain);
  for (int64_t index = work->count - 1; index >= 0; index--) {
    work->order[index]->chosen = best->offer;
    floor += work->order[index]->offers[best->offer].error;
    best = &work->layers[index * work->width + best->parent];
  }
  return fmax(0, floor);
}

embq_status embq_choose_offers(embq_offer_group *groups, int64_t count, int64_t bytes,
                               double *floor) {
  search work = {.count = count, .spare_bytes = bytes};
  const embq_status status = prepare(&work, groups);
  if (status == EMBQ_OK)
    *floor = find_best(&work);
  free(work.order);
  free(work.upgrades);
  free(work.tree);
  free(work.places);
  free(work.layers);
  free(work.next);
  return status;
}
