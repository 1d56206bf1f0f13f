/* A model's batches on the device, for the lookup and for the gather of the same rows. */
#ifndef EMBQ_PERF_MODELS_BATCHES_H
#define EMBQ_PERF_MODELS_BATCHES_H

#include "perf/bench/gather.h"
#include "perf/models/placement.h"

/* Each matrix has a row for each batch. Everything is the trial's. */
typedef struct perf_batches {
  embq_view ids;
  embq_view offsets;
  embq_view weights;
  perf_gather *gathers;
  int64_t gathered_bytes; /* by the first */
  perf_bags bags;         /* on the CPU, with room for any feature */
} perf_batches;

embq_status perf_batches_make(perf_batches *batches, const perf_model *model,
                              const perf_placement *placement);

/* Sets the inputs of `batch`. */
void perf_batches_select(const perf_batches *batches, int64_t index, embq_batch *batch);

#endif
