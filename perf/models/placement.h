/* A model's tables on one rank: whole, or as a plan shards them. */
#ifndef EMBQ_PERF_MODELS_PLACEMENT_H
#define EMBQ_PERF_MODELS_PLACEMENT_H

#include "perf/models/model.h"

/* A table or a shard that this rank holds. */
typedef struct perf_part {
  int64_t table;
  int64_t first_row;
  embq_view stored; /* U8: its rows as they lie in memory */
  bool serves_all_ranks;
} perf_part;

/* A zeroed one is empty. The caller frees the plan and the parts; the rest is the trial's. */
typedef struct perf_placement {
  embq_plan *plan; /* NULL unless the case is sharded */
  embq_table **tables;
  perf_part *parts;
  int64_t part_count;
  int64_t part_capacity;
} perf_placement;

embq_status perf_place(perf_placement *placement, const perf_model *model);

#endif
