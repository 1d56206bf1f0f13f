/* The state of perf_lookup, on which other workloads build. */
#ifndef EMBQ_PERF_LOOKUP_WORKLOAD_H
#define EMBQ_PERF_LOOKUP_WORKLOAD_H

#include "perf/models/batches.h"

typedef struct perf_lookup_state {
  perf_model model;
  perf_placement placement;
  perf_batches batches;
  embq_feature *features;
  embq_lookup *lookup;
  embq_lookup *all_on_gpu;
  embq_batch batch;
  int64_t next_batch; /* the gather moves it on too, so that neither warms rows for the other */
} perf_lookup_state;

int64_t perf_take_batch(perf_lookup_state *state);

#endif
