/* The stage that shards a lookup: it sends ids to the ranks that own their rows, hands the ids that
 * arrive here to the next stage, and brings the results back. */
#ifndef EMBQ_LOOKUP_EXCHANGE_STAGE_H
#define EMBQ_LOOKUP_EXCHANGE_STAGE_H

#include "host/comm/communicator.h"
#include "host/lookup/exchange_buffers.h"
#include "host/lookup/stages.h"

/* The stage's state. It frees all of this, however much has been set. */
typedef struct embq_exchange {
  embq_communicator *communicator;
  embq_exchange_spec spec;
  embq_routed_feature *features; /* only while it is set up do they have their plans and shards */
  embq_lookup_spec replicas;     /* what lookup->state serves */
  embq_exchange_buffers buffers; /* with no memory if every table is replicated */
  void *side_stream;
  void *events[EMBQ_EXCHANGE_EVENTS];
} embq_exchange;

extern const embq_stage_kind embq_exchange_stage;

/* NULL unless the lookup is sharded. */
const embq_exchange_spec *embq_exchange_spec_of(const embq_lookup *lookup);

/* Refuses weights for which the messages have no room. */
embq_status embq_check_weighted(const embq_exchange_spec *spec, const embq_checked_batch *batch);

#endif
