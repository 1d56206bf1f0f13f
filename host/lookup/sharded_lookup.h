/* Setting up a sharded lookup from a plan. */
#ifndef EMBQ_LOOKUP_SHARDED_LOOKUP_H
#define EMBQ_LOOKUP_SHARDED_LOOKUP_H

#include "host/lookup/stages.h"

/* Collective. `status` is that of reading the features, which the other ranks must hear of. */
embq_status embq_sharded_create(embq_lookup *lookup, const embq_lookup_options *options,
                                embq_status status);

/* The dense table that is this rank's shard at that region of the plan. */
embq_status embq_find_own_shard(const embq_table *table, const embq_region *region,
                                embq_device device, embq_table **dense);

#endif
