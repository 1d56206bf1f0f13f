/* A model's tables on each rank, and the thread that keeps them up with their checkpoint and
 * refreshes their hot rows. */
#ifndef EMBQ_TRITON_TABLES_H
#define EMBQ_TRITON_TABLES_H

#include "embq/follow.h"
#include "embq/hot.h"
#include "host/triton/crew.h"
#include "host/triton/gate.h"
#include "host/triton/health.h"
#include "host/triton/metrics.h"
#include "host/triton/settings.h"

typedef struct triton_follower {
  embq_follower *handle;
  embq_communicator *communicator; /* NULL for one rank */
  triton_gate *gate;
  embq_table **hot_tables; /* each once */
  int64_t hot_count;
} triton_follower;

typedef struct triton_tables {
  const triton_settings *settings; /* the caller sets these three, and zeroes the rest */
  const triton_metrics *metrics;
  triton_health *health;

  triton_follower *followers; /* for each rank */
  const char **names;
  char *manifest;
  triton_gate gate;
  triton_crew crew;
  double saved_at; /* the served version, in Unix time */

  triton_monitor monitor;
  pthread_t poller;
  bool is_polling;
} triton_tables;

/* The caller frees them, also after a failure. */
embq_status triton_tables_load(triton_tables *tables);

/* Starts the thread, unless it runs already. */
embq_status triton_tables_follow(triton_tables *tables);

/* A refresh may be waiting for a rank that is stuck. If there is such a rank and the thread does
 * not end soon, this gives false, and nothing that the tables use may be freed. */
bool triton_tables_free(triton_tables *tables, bool has_stuck_rank);

/* It holds still for a lookup that has passed the gate. */
static inline int64_t triton_tables_version(const triton_tables *tables) {
  return embq_follower_version(tables->followers->handle);
}

#endif
