/* What a lookup does otherwise when it is sharded. */
#ifndef EMBQ_LOOKUP_SHARDED_LOOKUP_H
#define EMBQ_LOOKUP_SHARDED_LOOKUP_H

#include "host/lookup/lookup.h"

/* Collective. `status` is that of reading the features, which the other ranks must hear of. */
embq_status embq_sharded_create(embq_lookup *lookup, const embq_lookup_options *options,
                                embq_status status);

/* The rest need a scope on the lookup's device. */

/* Returns false if the GPU is stuck, and then nothing of the lookup can be freed. */
bool embq_sharded_free(embq_lookup *lookup, const embq_scope *scope);

embq_status embq_sharded_check_batch(const embq_lookup *lookup, const embq_lookup_job *batch);

/* Collective. A rank with nothing to look up passes a zeroed batch. */
embq_status embq_sharded_run(const embq_lookup *lookup, const embq_scope *scope,
                             const embq_lookup_job *batch, embq_fault_report *seen);

/* Waits for the scope's stream until the communicator's timeout. */
embq_status embq_sharded_wait(const embq_lookup *lookup, const embq_scope *scope);

#endif
