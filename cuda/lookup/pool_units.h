/* What the lookup kernels are told about a lookup, made once at set-up. */
#ifndef EMBQ_CUDA_LOOKUP_POOL_UNITS_H
#define EMBQ_CUDA_LOOKUP_POOL_UNITS_H

#include "cuda/lookup/pool_schedule.h"

typedef struct embq_kernel_arguments {
  void *items; /* embq_pool_unit for a pooled lookup, else embq_cuda_feature */
  int32_t count;
  int64_t bytes;
} embq_kernel_arguments;

/* How many units a feature with that many lanes has. */
int32_t embq_count_units(int32_t lanes);

/* For a lookup with pooling, and for one without. The caller frees arguments->items, which are in
 * host memory. */
embq_status embq_list_pool_units(const embq_lookup_spec *spec, const embq_pool_schedule *schedule,
                                 embq_kernel_arguments *arguments);
embq_status embq_list_gather_features(const embq_lookup_spec *spec,
                                      embq_kernel_arguments *arguments);

#endif
