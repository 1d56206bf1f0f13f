/* What the lookup kernels are told about a plan, made once at set-up. */
#ifndef EMBQ_CUDA_LOOKUP_POOL_UNITS_H
#define EMBQ_CUDA_LOOKUP_POOL_UNITS_H

#include "cuda/lookup/pool_schedule.h"

typedef struct embq_descriptors {
  void *items; /* embq_pool_unit for a pooled plan, else embq_cuda_feature */
  int32_t count;
  int64_t bytes;
} embq_descriptors;

/* How many units a feature with that many lanes has. */
int32_t embq_count_units(int32_t lanes);

/* For a plan with pooling, and for one without. The caller frees descriptors->items, which are in
 * host memory. */
embq_status embq_describe_units(const embq_lookup_plan *plan, const embq_pool_schedule *schedule,
                                embq_descriptors *descriptors);
embq_status embq_describe_features(const embq_lookup_plan *plan, embq_descriptors *descriptors);

#endif
