/* Choosing which tables move to host memory, and what share of their rows stays hot.
 *
 * A *step* halves one table's share. Steps are taken in order of the misses that they add for each
 * byte of the GPU that they free. A *level* is enough further steps to free a set part of it. */
#ifndef EMBQ_PLAN_HOT_SHARES_H
#define EMBQ_PLAN_HOT_SHARES_H

#include "host/plan/costs.h"

/* A zeroed one is closed. */
typedef struct embq_hot_steps {
  embq_plan *plan;
  struct embq_hot_step *items;
  int64_t count;
  int64_t taken;
  double all_bytes; /* of the tables on the GPU, before any step */
  double bytes;     /* and now */
  double host_room; /* that a group has left */
  bool lacked_room; /* there, for some step */
} embq_hot_steps;

/* There are none unless the plan has host memory. */
embq_status embq_hot_steps_open(embq_hot_steps *steps, embq_plan *plan);
void embq_hot_steps_close(embq_hot_steps *steps);

/* Takes them all back, for the plan's groups as they now are. */
void embq_first_hot_level(embq_hot_steps *steps);

/* Takes steps until the tables have `kept` of their bytes. It returns whether it could take any. */
bool embq_next_hot_level(embq_hot_steps *steps, double kept);

#endif
