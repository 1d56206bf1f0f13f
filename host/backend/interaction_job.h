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

#endif
