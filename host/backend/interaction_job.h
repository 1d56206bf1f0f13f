/* A checked dot interaction, as the runtime hands it to a backend. */
#ifndef EMBQ_BACKEND_INTERACTION_JOB_H
#define EMBQ_BACKEND_INTERACTION_JOB_H

#include "embq/view.h"

typedef struct embq_interaction_job {
  embq_view dense;
  embq_view pooled;
  embq_view output;
  uint8_t *workspace;
  int32_t vectors; /* the dense one and the features' */
} embq_interaction_job;

typedef struct embq_interaction_ops {
  embq_status (*create)(void **state); /* it may set *state even if it fails */
  void (*free)(void *state);
  int64_t (*workspace_size)(int32_t vectors, int64_t vector_bytes, int64_t samples);
  embq_status (*run)(void *state, const embq_interaction_job *job, void *stream);
} embq_interaction_ops;

#endif
