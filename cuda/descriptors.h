/* What the lookup kernels are told about a plan, made once at set-up. */
#ifndef EMBQ_CUDA_DESCRIPTORS_H
#define EMBQ_CUDA_DESCRIPTORS_H

#include "cuda/kernels/launchers.h"

typedef struct embq_descriptors {
  void *items; /* embq_pool_unit for a pooled plan, else embq_cuda_feature */
  int32_t count;
  int64_t bytes;
} embq_descriptors;

/* The caller frees descriptors->items, which are in host memory. */
embq_status embq_describe_plan(const embq_lookup_plan *plan, embq_descriptors *descriptors);

#endif
