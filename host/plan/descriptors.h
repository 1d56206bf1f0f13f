/* Building and checking arrays of descriptors. */
#ifndef EMBQ_PLAN_DESCRIPTORS_H
#define EMBQ_PLAN_DESCRIPTORS_H

#include "embq/descriptor.h"

/* A zeroed array, for embq_descriptors_free. */
embq_status embq_descriptors_alloc(int64_t capacity, embq_descriptor **descriptors);

/* These two give a descriptor of such an array memory that is freed with it, once each. */
embq_status embq_descriptors_set_name(embq_descriptor *descriptors, int64_t index,
                                      const char *name);
embq_status embq_descriptors_add_shards(embq_descriptor *descriptors, int64_t index, int64_t count,
                                        embq_shard_descriptor **shards);

/* Checks kinds, formats and references. The tables' constructors check the geometry. */
embq_status embq_check_descriptors(const embq_descriptor *descriptors, int64_t count);

#endif
