/* A prepared lookup's insides. */
#ifndef EMBQ_RUNTIME_LOOKUP_H
#define EMBQ_RUNTIME_LOOKUP_H

#include "host/runtime/batch.h"
#include "host/runtime/hold.h"

struct embq_lookup {
  embq_lookup_plan plan; /* in a sharded one, its tables have only their shapes */
  embq_batch_rules rules;
  embq_feature *features; /* each holds a reference to its table */
  embq_hold hold;
  void *state; /* the backend's */
  struct embq_sharded_lookup *sharded;
};

#endif
