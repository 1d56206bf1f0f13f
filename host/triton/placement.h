/* The plan of a model that is served by several ranks. */
#ifndef EMBQ_TRITON_PLACEMENT_H
#define EMBQ_TRITON_PLACEMENT_H

#include "host/triton/features.h"

typedef struct triton_cluster {
  const embq_device *devices;
  int32_t ranks;
  int64_t max_samples;
  bool keeps_rows_on_host;
} triton_cluster;

/* It gives NULL for one rank, which needs no plan. */
embq_status triton_read_plan(embq_plan **plan, const char *json, const triton_cluster *cluster);

embq_status triton_make_plan(embq_plan **plan, const triton_features *features,
                             const embq_checkpoint *checkpoint, embq_placement placement,
                             const triton_cluster *cluster);

#endif
