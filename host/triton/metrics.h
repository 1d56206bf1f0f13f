/* The Prometheus metrics that embq adds to Triton's. */
#ifndef EMBQ_TRITON_METRICS_H
#define EMBQ_TRITON_METRICS_H

#include "host/triton/features.h"
#include "host/triton/reporting.h"

/* The last two have a further label, and so several metrics for each model. */
typedef enum triton_family {
  TRITON_UNKNOWN_KEYS,
  TRITON_REFRESH_FAILURES,
  TRITON_CHECKPOINT_VERSION,
  TRITON_CHECKPOINT_AGE,
  TRITON_CHECKPOINT_TIME,
  TRITON_HOT_HITS,
  TRITON_HOT_MISSES,
  TRITON_HOT_HIT_RATE,
  TRITON_FAULTS,
  TRITON_TABLE_IDS,
  TRITON_FAMILIES
} triton_family;

/* Why a request failed. */
typedef enum triton_fault {
  TRITON_MALFORMED,
  TRITON_OVERSIZED,
  TRITON_BAD_ID,
  TRITON_OVERFLOW,
  TRITON_INTERNAL_FAULT,
  TRITON_FAULT_KINDS
} triton_fault;

/* A backend's models share them, since a reloaded model has the labels of the one that it replaces.
 * Triton makes a backend for each copy of this library. Those count references apart, so with equal
 * labels one would free the other's metrics. `folder` is a label that keeps them unequal. */
typedef struct triton_families {
  const char *folder;
  TRITONSERVER_MetricFamily *items[TRITON_FAMILIES];
} triton_families;

/* A zeroed one is empty. */
typedef struct triton_metrics {
  TRITONSERVER_Metric **items;
  int64_t count;
} triton_metrics;

/* The caller frees what these two make, also after a failure. */
embq_status triton_families_create(triton_families *families);
embq_status triton_metrics_create(triton_metrics *metrics, const triton_families *families,
                                  const char *model, uint64_t version,
                                  const triton_features *features);

void triton_families_free(triton_families *families);
void triton_metrics_free(triton_metrics *metrics);

/* `member` is the kind of fault or the feature, and 0 for the other families. */
void triton_count(const triton_metrics *metrics, triton_family family, int64_t member,
                  int64_t amount);

void triton_set_gauge(const triton_metrics *metrics, triton_family family, double value);

#endif
