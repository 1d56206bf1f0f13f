/* Running batches through a lookup's stages, and reporting their faults. */
#ifndef EMBQ_LOOKUP_LOOKUP_RUN_H
#define EMBQ_LOOKUP_LOOKUP_RUN_H

#include "host/lookup/stages.h"

/* For a batch that has been refused with `status`, which it passes through. It first serves any
 * other ranks, which wait for this one. */
embq_status embq_refuse_batch(const embq_lookup *lookup, embq_status status, void *stream);

#endif
