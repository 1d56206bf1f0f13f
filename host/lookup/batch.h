/* Checking a batch against a prepared lookup. */
#ifndef EMBQ_LOOKUP_BATCH_H
#define EMBQ_LOOKUP_BATCH_H

#include "host/backend/backend.h"

/* What a lookup asks of its batches. */
typedef struct embq_batch_rules {
  const embq_lookup_spec *spec;
  embq_device device;
  const char *output_name; /* for messages */
  int64_t workspace_bytes; /* the backend's own, for an even batch and for an uneven one */
  int64_t uneven_workspace_bytes;
  int64_t weightless_feature; /* the first that refuses weights, or -1 */
  bool resolves;              /* since a table has a mapping */
} embq_batch_rules;

/* A zeroed one has no bags. */
typedef struct embq_checked_batch {
  embq_lookup_job job;         /* if it is expanded, its output is in the workspace */
  embq_view sizes;             /* an uneven batch's, on the CPU */
  embq_view first_bags;        /* on the CPU, if it has them */
  embq_expand_job expansion;   /* it has no samples unless there are inverse indices */
  embq_resolve_job resolution; /* its part of the workspace, if the lookup resolves */
} embq_checked_batch;

/* Of the batch's elements it reads only the sizes and first bags, since the others may lie on a
 * GPU. */
embq_status embq_check_batch(const embq_batch_rules *rules, const embq_batch *batch,
                             embq_checked_batch *checked);

embq_status embq_check_batch_size(const embq_lookup_spec *spec, int64_t samples, int64_t ids);

/* For an even batch with no first bags. */
int64_t embq_even_workspace(const embq_batch_rules *rules, int64_t samples, int64_t ids);

embq_status embq_measure_workspace(const embq_batch_rules *rules, const embq_batch *batch,
                                   int64_t *bytes);

static inline int64_t embq_entry_at(const embq_view *list, int64_t feature) {
  return embq_index_at(list->data, list->dtype == EMBQ_DTYPE_I64, feature);
}

static inline int64_t embq_bags_in(const embq_checked_batch *batch, int64_t feature) {
  return batch->sizes.data ? embq_entry_at(&batch->sizes, feature) : batch->job.samples;
}

#endif
