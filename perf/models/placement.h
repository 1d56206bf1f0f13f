/* A model's tables on one rank: whole, or as a plan shards them. */
#ifndef EMBQ_PERF_MODELS_PLACEMENT_H
#define EMBQ_PERF_MODELS_PLACEMENT_H

#include "host/base/name_index.h"
#include "perf/models/model.h"

/* A table or a shard that this rank holds. */
typedef struct perf_part {
  int64_t table;
  int64_t first_row;
  embq_view stored;     /* U8: its rows as they lie in memory */
  int32_t served_ranks; /* 1, or for a shard as many as a group has */
} perf_part;

/* A zeroed one is empty. Its tables are the trial's. */
typedef struct perf_placement {
  const embq_plan *plan; /* NULL unless the case is sharded */
  embq_plan *made_plan;
  int32_t group_ranks;
  embq_name_index planned_names;
  embq_table **tables;
  perf_part *parts;
  int64_t part_count;
  int64_t part_capacity;
} perf_placement;

embq_status perf_place(perf_placement *placement, const perf_model *model);
void perf_placement_free(perf_placement *placement);

#endif
