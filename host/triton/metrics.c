#include "host/triton/metrics.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static const struct {
  triton_metric_kind kind;
  const char *name;
  const char *help;
  const char *label;
} families_known[TRITON_FAMILIES] = {
    [TRITON_UNKNOWN_KEYS] = {TRITON_COUNTER, "embq_unknown_keys_total",
                             "Keys that were not in their table, and pruned ids", NULL},
    [TRITON_REFRESH_FAILURES] = {TRITON_COUNTER, "embq_refresh_failures_total",
                                 "Saves of the checkpoint that could not be served", NULL},
    [TRITON_CHECKPOINT_VERSION] = {TRITON_GAUGE, "embq_checkpoint_version",
                                   "The checkpoint's version that is being served", NULL},
    [TRITON_CHECKPOINT_AGE] = {TRITON_GAUGE, "embq_checkpoint_age_seconds",
                               "How long ago that version was saved", NULL},
    [TRITON_CHECKPOINT_TIME] = {TRITON_GAUGE, "embq_checkpoint_timestamp_seconds",
                                "The Unix time at which that version was saved", NULL},
    [TRITON_HOT_HITS] = {TRITON_COUNTER, "embq_hot_hits_total", "Ids whose rows were hot", NULL},
    [TRITON_HOT_MISSES] = {TRITON_COUNTER, "embq_hot_misses_total",
                           "Ids whose rows a GPU read from the host", NULL},
    [TRITON_HOT_HIT_RATE] = {TRITON_GAUGE, "embq_hot_hit_rate",
                             "The share of hits between the last two refreshes that met any ids",
                             NULL},
    [TRITON_FAULTS] = {TRITON_COUNTER, "embq_faults_total", "Requests that failed", "kind"},
    [TRITON_TABLE_IDS] = {TRITON_COUNTER, "embq_ids_total", "Ids in the requests that succeeded",
                          "table"}};

static const char *const fault_names[TRITON_FAULT_KINDS] = {"malformed", "oversized", "bad_id",
                                                            "overflow", "internal"};

embq_status triton_families_create(triton_families *families) {
  for (int index = 0; index < TRITON_FAMILIES; index++)
    TRY_TRITON(TRITONSERVER_MetricFamilyNew(&families->items[index], families_known[index].kind,
                                            families_known[index].name,
                                            families_known[index].help));
  return EMBQ_OK;
}

void triton_families_free(triton_families *families) {
  for (int index = 0; index < TRITON_FAMILIES && families->items[index]; index++)
    triton_log_if_failed(TRITONSERVER_MetricFamilyDelete(families->items[index]));
}

static int64_t place_of(triton_family family, int64_t member) {
  return (family == TRITON_TABLE_IDS ? TRITON_FAULTS + TRITON_FAULT_KINDS : family) + member;
}

/* The first two labels are those of Triton's own metrics. */
static embq_status add(triton_metrics *metrics, const triton_families *families,
                       triton_family family, const char *const own[3]) {
  const char *const keys[] = {"model", "version", "backend", families_known[family].label};
  const char *const values[] = {own[0], own[1], families->folder, own[2]};
  const int count = keys[3] ? 4 : 3;
  TRITONSERVER_Parameter *labels[4];
  for (int index = 0; index < count; index++)
    labels[index] = TRITONSERVER_ParameterNew(keys[index], TRITON_STRING, values[index]);
  const embq_status status = triton_adopt_error(
      TRITONSERVER_MetricNew(&metrics->items[metrics->count], families->items[family],
                             (const TRITONSERVER_Parameter **)labels, (uint64_t)count));
  metrics->count += status == EMBQ_OK;
  for (int index = 0; index < count; index++)
    TRITONSERVER_ParameterDelete(labels[index]);
  return status;
}

embq_status triton_metrics_create(triton_metrics *metrics, const triton_families *families,
                                  const char *model, uint64_t version,
                                  const triton_features *features) {
  char number[24];
  (void)snprintf(number, sizeof number, "%" PRIu64, version);
  TRY_CALLOC(metrics->items, place_of(TRITON_TABLE_IDS, features->count));
  for (triton_family family = 0; family < TRITON_FAULTS; family++)
    TRY(add(metrics, families, family, (const char *[]){model, number, NULL}));
  for (int kind = 0; kind < TRITON_FAULT_KINDS; kind++)
    TRY(add(metrics, families, TRITON_FAULTS, (const char *[]){model, number, fault_names[kind]}));
  for (int64_t index = 0; index < features->count; index++)
    TRY(add(metrics, families, TRITON_TABLE_IDS,
            (const char *[]){model, number, features->items[index].table}));
  triton_set_gauge(metrics, TRITON_HOT_HIT_RATE, NAN); /* 0 would set off an alert */
  return EMBQ_OK;
}

void triton_metrics_free(triton_metrics *metrics) {
  while (metrics->count > 0)
    triton_log_if_failed(TRITONSERVER_MetricDelete(metrics->items[--metrics->count]));
  free(metrics->items);
}

void triton_count(const triton_metrics *metrics, triton_family family, int64_t member,
                  int64_t amount) {
  if (amount > 0)
    triton_log_if_failed(
        TRITONSERVER_MetricIncrement(metrics->items[place_of(family, member)], (double)amount));
}

void triton_set_gauge(const triton_metrics *metrics, triton_family family, double value) {
  triton_log_if_failed(TRITONSERVER_MetricSet(metrics->items[family], value));
}
