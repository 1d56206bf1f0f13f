/* A prepared lookup is a list of stages, which is made once. A stage is given a job, does its part,
 * and hands that job or another to the stages after it; then it may work on what they wrote.
 *
 *   on one device:  check values, uneven batches, resolve, pool
 *   sharded:        uneven batches, resolve, exchange, pool what this rank owns
 *
 * Only a lookup of which a table has a mapping or hot rows resolves. */
#ifndef EMBQ_LOOKUP_STAGES_H
#define EMBQ_LOOKUP_STAGES_H

#include "host/comm/communicator.h"
#include "host/lookup/batch.h"
#include "host/plan/plan.h"
#include "host/table/lock_set.h"

typedef struct embq_stage embq_stage;

/* What one run's stages share. */
typedef struct embq_run {
  const embq_lookup *lookup;
  const embq_scope *scope;
  const embq_checked_batch *batch; /* the caller's */
  embq_fault_report *seen;
} embq_run;

/* All but `run` may be NULL. */
typedef struct embq_stage_kind {
  /* Other ranks wait for it, so it runs with no bags even if the batch is refused. */
  bool is_collective;
  /* May refuse a batch, before any stage has run. */
  embq_status (*check)(const embq_stage *stage, const embq_checked_batch *batch);
  /* On a GPU it neither allocates nor waits. The tables are locked. */
  embq_status (*run)(const embq_stage *stage, const embq_run *run, const embq_lookup_job *job);
  /* Waits for the scope's stream, where the backend's own wait might never end. */
  embq_status (*wait)(const embq_stage *stage, const embq_scope *scope);
  /* Returns false if the GPU is stuck, and then nothing more of the lookup can be freed. */
  bool (*free)(const embq_stage *stage, const embq_scope *scope);
} embq_stage_kind;

struct embq_stage {
  const embq_stage_kind *kind; /* NULL ends the list */
  void *state;
};

enum { EMBQ_MAX_STAGES = 6 };

struct embq_lookup {
  _Atomic int64_t borrowers; /* optimizers, which keep it past its owner's embq_lookup_free */
  bool is_step;              /* it is an optimizer's list of stages */
  embq_lookup_spec spec;     /* in a sharded one, its tables have only their shapes */
  embq_batch_rules rules;
  embq_feature *features;          /* each holds a reference to its table */
  embq_resolved_feature *resolved; /* the same for the resolve stage, if there is one */
  embq_lock_set locks;
  embq_communicator *communicator; /* a sharded one's, which its exchange stage holds */
  embq_plan *plan;
  int64_t most_samples; /* that a sharded one was made for */
  /* The backend's, for the features that are looked up in the caller's own batch. It keeps the
   * faults of every stage. */
  void *state;
  embq_stage stages[EMBQ_MAX_STAGES + 1];
};

static inline embq_lookup *embq_lookup_retain(embq_lookup *lookup) {
  lookup->borrowers++;
  return lookup;
}

/* Puts the feature and its table before the thread's message. */
void embq_prefix_feature(const embq_lookup *lookup, int32_t feature);

void embq_add_stage(embq_lookup *lookup, const embq_stage_kind *kind, void *state);

/* Makes lookup->state for those features, which outlive it. */
embq_status embq_create_backend_state(embq_lookup *lookup, const embq_lookup_spec *spec,
                                      const embq_scope *scope);

/* Runs `first` and the stages after it. */
static inline embq_status embq_run_stages(const embq_stage *first, const embq_run *run,
                                          const embq_lookup_job *job) {
  return first->kind ? first->kind->run(first, run, job) : EMBQ_OK;
}

/* Runs them all, with the tables locked. */
embq_status embq_run_locked(const embq_lookup *lookup, embq_scope *scope,
                            const embq_checked_batch *batch, embq_fault_report *seen);

/* Refuses to go on while a feature's table has no values. */
extern const embq_stage_kind embq_values_stage;

/* Both give an uneven batch's features their places. The second afterwards expands their results.
 */
extern const embq_stage_kind embq_placing_stage;
extern const embq_stage_kind embq_uneven_stage;

/* These two are last. The first pools with lookup->state. The second has a state of its own, which
 * it frees, and is given only ids that have been checked. */
extern const embq_stage_kind embq_pool_stage;
extern const embq_stage_kind embq_owned_pool_stage;

#endif
