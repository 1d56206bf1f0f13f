/* A prepared lookup's insides. */
#ifndef EMBQ_LOOKUP_LOOKUP_H
#define EMBQ_LOOKUP_LOOKUP_H

#include "host/lookup/batch.h"
#include "host/table/lock_set.h"

struct embq_lookup {
  embq_lookup_spec spec; /* in a sharded one, its tables have only their shapes */
  embq_batch_rules rules;
  embq_feature *features; /* each holds a reference to its table */
  embq_lock_set locks;
  void *state; /* the backend's */
  struct embq_sharded_lookup *sharded;
};

#endif
