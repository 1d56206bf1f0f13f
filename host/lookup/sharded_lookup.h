/* Setting up a sharded lookup from a plan. */
#ifndef EMBQ_LOOKUP_SHARDED_LOOKUP_H
#define EMBQ_LOOKUP_SHARDED_LOOKUP_H

#include "host/lookup/stages.h"

/* Collective. `status` is that of reading the features, which the other ranks must hear of. */
embq_status embq_sharded_create(embq_lookup *lookup, const embq_lookup_options *options,
                                embq_status status);

#endif
