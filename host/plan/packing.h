/* One greedy try at placing tables on the ranks of a group. */
#ifndef EMBQ_PLAN_PACKING_H
#define EMBQ_PLAN_PACKING_H

#include "host/plan/lineup.h"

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
  /* If it is set, a table is cut until no shard puts a rank this far over the mean of reads. */
  double read_slack;
} embq_policy;

/* A zeroed one is closed. */
typedef struct embq_packing {
  const embq_plan *plan;
  embq_policy policy;
  double *rooms;     /* what each rank's budget leaves, after its own shards */
  double least_room; /* of those */
  embq_cost common;
  embq_cost *owners;
  double promised; /* buffers that every rank will need for the tables yet to be placed */
  /* Each cut adds buffers to every rank, so a rank that is filled to the brim stops all later cuts.
   * Shards therefore leave room for this much in common. */
  double headroom;
  bool was_starved; /* a cut was passed over for lack of that */
  double most_load;
  double most_fetched;
  int32_t *order; /* the ranks, the most deserving first */
  double *keys;   /* for each rank; less is more deserving */
  /* The latest choice. */
  embq_placement placement;
  int64_t count;
  int32_t *ranks;
  int64_t *sizes;
} embq_packing;

embq_status embq_packing_open(embq_packing *packing, const embq_plan *plan);
void embq_packing_close(embq_packing *packing);

/* The reads that the policy lets one shard have. */
double embq_most_fetched(const embq_lineup *lineup, const embq_policy *policy);

/* Rank `r` may fill `budget * shares[r]`. `growth` is a guess at how many times cutting will
 * multiply the buffers of the lineup's rest. */
void embq_packing_begin(embq_packing *packing, const embq_lineup *lineup, const embq_policy *policy,
                        const double *shares, double budget, double growth);

/* Chooses a place for one of those, and counts its cost. It returns whether there is one. */
bool embq_packing_place(embq_packing *packing, const embq_open_table *open);

/* In proportion to the time of the slowest rank's reads, and then of the busiest link. */
double embq_packing_time(const embq_packing *packing);

static inline double embq_packed_memory(const embq_packing *packing, int32_t rank) {
  return embq_memory_of(&packing->common) + embq_memory_of(&packing->owners[rank]);
}

#endif
