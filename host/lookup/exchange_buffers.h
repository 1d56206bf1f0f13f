/* Where a sharded lookup's messages lie on one rank, and what its backend is told of them. Every
 * rank works out every owner's buffers alike, so a sender knows where its ids will land. */
#ifndef EMBQ_LOOKUP_EXCHANGE_BUFFERS_H
#define EMBQ_LOOKUP_EXCHANGE_BUFFERS_H

#include "host/device/scope.h"
#include "host/plan/plan.h"

/* A feature whose ids take routes. */
typedef struct embq_routed_feature {
  const embq_planned_table *planned; /* NULL for a feature that takes none */
  const embq_storage *shards;        /* for each of the plan's; only this rank's are set */
  int64_t capacity;                  /* in ids */
  int32_t bags;
} embq_routed_feature;

typedef struct embq_exchange_spec {
  const embq_lookup_spec *lookup;
  const embq_routed_feature *features;
  embq_wire wire;
  int32_t first_rank; /* of its group, within which the next two count */
  int32_t rank;
  int32_t ranks;
  int32_t samples; /* the most bags of any feature */
  bool weighted;
} embq_exchange_spec;

typedef struct embq_message_list {
  embq_message *items;
  int64_t count;
} embq_message_list;

/* A zeroed one is empty. */
typedef struct embq_exchange_buffers {
  uint8_t *memory; /* one block on the device */
  embq_exchange_job job;
  embq_lookup_spec owned; /* a feature for each rank's slot of each shard that this rank holds */
  embq_lookup_job owned_job;
  embq_locate_job locating; /* with no spans unless one of those shards has hot rows */
  embq_view received_marks; /* a row for each rank, if this one owns any shard and has peers */
  embq_view returned_marks;
  embq_message_list requests;
  embq_message_list results;
} embq_exchange_buffers;

/* Allocates and fills it on the scope's device. The caller frees it even if that fails. */
embq_status embq_exchange_buffers_create(embq_exchange_buffers *buffers,
                                         const embq_exchange_spec *spec, const embq_scope *scope);

/* In one of a feature's bags: its own hint, or else as many as it has room for. */
double embq_expected_ids(const embq_exchange_spec *spec, int64_t feature);

/* All but `memory`. */
void embq_exchange_buffers_free(embq_exchange_buffers *buffers);

#endif
