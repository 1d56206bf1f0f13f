/* What one of Triton's threads needs to serve a model: its own lookups and buffers on every rank.
 */
#ifndef EMBQ_TRITON_INSTANCE_H
#define EMBQ_TRITON_INSTANCE_H

#include "host/triton/response.h"
#include "host/triton/tables.h"

typedef struct triton_instance {
  TRITONBACKEND_ModelInstance *handle; /* the caller sets these two, and zeroes the rest */
  triton_tables *tables;

  triton_rank *ranks;
  triton_crew crew;
  embq_nccl_id nccl_id;
  int *sizes; /* of the lookup that each group runs next */
  triton_request *requests;
  int64_t *request_words;
  triton_outputs outputs;
} triton_instance;

/* The caller frees it, also after a failure. */
embq_status triton_instance_create(triton_instance *instance);

/* It gives false, and frees nothing, if a rank's thread is stuck. */
bool triton_instance_free(triton_instance *instance);

/* Runs the prepared ranks, and gives the version that they saw. A failure is the model's. */
embq_status triton_instance_run(triton_instance *instance, int64_t *version);

#endif
