/* One greedy try at placing tables on ranks. */
#ifndef EMBQ_PLAN_PACKING_H
#define EMBQ_PLAN_PACKING_H

#include "host/plan/costs.h"

/* How a table is cut if it cannot stay whole. */
typedef enum embq_cutting {
  EMBQ_CUT_WIDE_SLICES, /* by columns while a slice is worth a fetch, and then by rows */
  EMBQ_CUT_THIN_SLICES, /* down to a quarter of that, which wastes reads to save traffic */
  EMBQ_CUT_TO_FILL,     /* by rows, as many as each rank has room for */
  EMBQ_CUT_ALWAYS       /* by rows over all ranks, even if it could stay whole */
} embq_cutting;

typedef struct embq_policy {
  /* A table is cut if it would put a rank this far over the mean load. */
  double slack;
  embq_cutting cutting;
  bool cuts_rows_for_balance; /* that multiplies the traffic, so it may not pay */
  bool by_room;               /* it fills the emptiest ranks first, and ignores load */
} embq_policy;

/* A zeroed one is closed. */
typedef struct embq_packing {
  const embq_plan *plan;
  embq_policy policy;
  double extra_memory; /* lent to each rank, to learn how much is lacking */
  embq_cost common;
  embq_cost *owners;
  double promised; /* buffers that every rank will need for the tables yet to be placed */
  /* Each cut adds buffers to every rank, so a rank that is filled to the brim stops all later cuts.
   * Shards therefore leave room for this much in common. */
  double headroom;
  bool was_starved; /* a cut was passed over for lack of that */
  double most_load;
  int32_t *order;  /* the ranks, the most deserving first */
  int32_t *places; /* each rank's in that order, before a sort */
  double *keys;    /* for each rank; less is more deserving */
  /* The latest choice. */
  embq_placement placement;
  int64_t count;
  int32_t *ranks;
  int64_t *sizes;
} embq_packing;

embq_status embq_packing_open(embq_packing *packing, const embq_plan *plan);
void embq_packing_close(embq_packing *packing);

/* Call it once `common` and `owners` hold all that is already placed. `tables` are the rest, and
 * `growth` is a guess at how many times cutting will multiply their buffers. */
void embq_packing_begin(embq_packing *packing, embq_planned_table *const *tables, int64_t count,
                        double growth);

/* Chooses a place for one of those, and counts its cost. It returns whether there is one. */
bool embq_packing_place(embq_packing *packing, const embq_planned_table *table);

/* What the fullest rank has left, which is negative if it is too full. */
double embq_packing_least_room(const embq_packing *packing, int32_t *rank);

/* In proportion to the time of the slowest rank's reads, and then of the busiest link. */
double embq_packing_time(const embq_packing *packing);

#endif
