/* For one size of group: the order in which tables are replicated, the order in which the rest are
 * packed, and the best that any packing could then do. */
#ifndef EMBQ_PLAN_LINEUP_H
#define EMBQ_PLAN_LINEUP_H

#include "host/plan/costs.h"

/* A table with no place yet. */
typedef struct embq_open_table {
  embq_planned_table *table;
  embq_shard_cost whole;
  embq_cost replica;
  int64_t standing; /* it is replicated if more candidates than this are */
  double key;       /* of the latest sort */
} embq_open_table;

typedef struct embq_bound {
  double time;
  double memory; /* of the mean rank */
} embq_bound;

typedef enum embq_order { EMBQ_FOR_BALANCE, EMBQ_FOR_ROOM, EMBQ_ORDERS } embq_order;

/* A zeroed one is closed. */
typedef struct embq_lineup {
  const embq_plan *plan;
  embq_open_table *tables;
  int64_t count;
  embq_open_table **orders[EMBQ_ORDERS];
  embq_open_table **candidates; /* for replicating */
  int64_t candidate_count;
  embq_bound *bounds; /* for each number of those that are replicated */
  embq_cost given_common;
  embq_cost *given_owners; /* of the shards that the caller placed */
  bool has_given_shards;

  /* For the number of replicas that was chosen last. */
  embq_open_table **rest[EMBQ_ORDERS];
  int64_t rest_count;
  embq_cost common; /* of all but those */
  double promised;  /* the buffers that they need on every rank if none is cut */
  double load;      /* of all owners together */
  double fetched;   /* likewise */
  double most_fetched;
} embq_lineup;

embq_status embq_lineup_open(embq_lineup *lineup, const embq_plan *plan);
void embq_lineup_close(embq_lineup *lineup);

/* For the plan's groups and hot rows as they now are. */
void embq_line_up(embq_lineup *lineup);

void embq_choose_replicas(embq_lineup *lineup, int64_t replicas);

#endif
