/* Checking a batch against a prepared lookup. */
#ifndef EMBQ_LOOKUP_BATCH_H
#define EMBQ_LOOKUP_BATCH_H

#include "host/backend/lookup_job.h"

/* What a lookup asks of its batches. */
typedef struct embq_batch_rules {
  const embq_lookup_spec *spec;
  embq_device device;
  int64_t workspace_bytes;
  int64_t weightless_feature; /* the first that refuses weights, or -1 */
} embq_batch_rules;

/* It reads no element of the batch, which may lie on a GPU. */
embq_status embq_check_batch(const embq_batch_rules *rules, const embq_batch *batch,
                             embq_lookup_job *job);

embq_status embq_check_batch_size(const embq_lookup_spec *spec, int64_t samples, int64_t ids);

#endif
