/* An optimizer's insides. Its step is a list of stages, as a lookup is, and shares the first ones:
 *
 *   lock the tables, place the features, resolve, step */
#ifndef EMBQ_OPTIMIZER_OPTIMIZER_H
#define EMBQ_OPTIMIZER_OPTIMIZER_H

#include "embq/optimizer.h"
#include "host/base/address_index.h"
#include "host/lookup/exchange_stage.h"
#include "host/optimizer/allocations.h"

/* A shard that this rank holds, with its state. */
typedef struct embq_held_shard {
  embq_table *dense;
  embq_region place;
  int64_t number;            /* among the plan's shards of its table */
  embq_trained_shard *facts; /* the host's copy of what the backend is told */
  bool is_claimed;           /* it counts among the dense table's trainers */
} embq_held_shard;

typedef struct embq_trained_table {
  embq_table *table;
  const embq_planned_table *planned; /* NULL on one device */
  int32_t feature;                   /* its first */
  uint64_t seed;
  int64_t remainder_rows;
  embq_held_shard *shards; /* in order */
  int64_t shard_count;
} embq_trained_table;

/* How large a batch may be. */
typedef struct embq_room {
  int64_t samples;
  int64_t *bags; /* these two for each feature */
  int64_t *ids;
  int64_t all_ids;
} embq_room;

/* One exchange. Each message ends with room for a mark. */
typedef struct embq_step_exchange {
  embq_message_list messages;
  embq_arrival_job arrivals;
} embq_step_exchange;

/* All that depends on the room. */
typedef struct embq_step_buffers {
  embq_allocations memory;
  embq_step_job job;
  float *folded;
  /* The rest is for ranks. */
  embq_exchange_job requests;
  embq_lookup_job inbox;
  embq_step_exchange parcels;
} embq_step_buffers;

struct embq_optimizer {
  embq_lookup *lookup;
  embq_lookup stepping;               /* it borrows the lookup's features, and has its own faults */
  embq_lookup_spec no_features;       /* what that one's backend state is for */
  embq_optimizer_options options;     /* with its defaults filled in, and without its arrays */
  const embq_exchange_spec *sharding; /* the lookup's, or NULL */
  embq_lock_set locks;

  embq_trained_table *tables;
  int64_t table_count;
  int64_t *table_of_feature;
  embq_address_index table_index;
  bool lacks_state; /* since a load failed halfway */

  embq_allocations state;
  embq_allocations lasting; /* the device's other memory that does not depend on the room */
  embq_trained_shard *facts;
  embq_shard_class *classes;
  embq_step_job common; /* as much of a job as does not depend on the room */
  embq_step_exchange ranges;
  void *events[EMBQ_EXCHANGE_EVENTS];

  embq_room room;
  embq_step_buffers buffers;
  bool was_captured;
  embq_allocations *outgrown; /* buffers that a graph may still use */
  int64_t outgrown_count;
  int64_t outgrown_capacity;
};

static inline embq_trained_table *embq_table_of_feature(const embq_optimizer *optimizer,
                                                        int64_t feature) {
  return &optimizer->tables[optimizer->table_of_feature[feature]];
}

/* NULL if it does not train that table. */
static inline embq_trained_table *embq_trained_as(const embq_optimizer *optimizer,
                                                  const embq_table *table) {
  const int64_t index = embq_address_index_find(&optimizer->table_index, table);
  return index < 0 ? NULL : &optimizer->tables[index];
}

static inline bool embq_is_cut(const embq_trained_table *trained) {
  const embq_planned_table *planned = trained->planned;
  return planned && planned->placement == EMBQ_PLACE_COLUMN && planned->shard_count > 1;
}

static inline bool embq_keeps_sums(const embq_optimizer *optimizer) {
  return optimizer->options.kind == EMBQ_OPTIMIZER_ROWWISE_ADAGRAD;
}

#endif
