/* What the lookup kernels are told about a lookup, made once at set-up. */
#ifndef EMBQ_CUDA_LOOKUP_POOL_UNITS_H
#define EMBQ_CUDA_LOOKUP_POOL_UNITS_H

#include "cuda/kernels/lookup/lookup_launchers.h"

/* The caller frees `items`, which are in host memory. */
typedef struct embq_kernel_arguments {
  void *items; /* embq_pool_unit for a pooled lookup, else embq_cuda_feature */
  int32_t count;
  int64_t bytes;
} embq_kernel_arguments;

/* How many units a feature with that many lanes has. */
int32_t embq_count_units(int32_t lanes);

void embq_write_units(const embq_lookup_spec *spec, int32_t feature, embq_pool_unit *units);

/* For a lookup with no pooling. */
embq_status embq_list_gather_features(const embq_lookup_spec *spec,
                                      embq_kernel_arguments *arguments);

#endif
