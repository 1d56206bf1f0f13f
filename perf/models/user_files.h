/* A user's own checkpoint, features, batch and plan, read once for all of a process's ranks. */
#ifndef EMBQ_PERF_MODELS_USER_FILES_H
#define EMBQ_PERF_MODELS_USER_FILES_H

#include "host/cli/commands/requests.h"
#include "perf/bench/case.h"

typedef struct perf_user_feature {
  const embq_stored_table *table;
  embq_feature lookup;        /* with no table */
  embq_view parts[CLI_PARTS]; /* its own offsets, and the ids and weights that they point into */
  embq_buffer buffers[CLI_PARTS];
  bool has_warned; /* of its unknown keys; only rank 0 does */
} perf_user_feature;

/* A zeroed one is closed. */
typedef struct perf_user {
  cli_requests requests;
  perf_user_feature *features;
  int64_t feature_count;
  int64_t samples;  /* the most bags that any has; the others are filled with empty ones */
  embq_plan *plan;  /* NULL unless one is given */
  perf_case *cases; /* one for each lookup that the features need */
  int64_t case_count;
} perf_user;

/* `ranks` is 0 for a process that runs alone. */
embq_status perf_user_open(perf_user *user, cli_call *call, int32_t ranks);
void perf_user_close(perf_user *user);

static inline int64_t perf_first_id(const perf_user_feature *feature) {
  return cli_offset_at(&feature->parts[CLI_OFFSETS], 0);
}

static inline int64_t perf_count_ids(const perf_user_feature *feature) {
  const embq_view *offsets = &feature->parts[CLI_OFFSETS];
  return cli_offset_at(offsets, offsets->rows - 1) - perf_first_id(feature);
}

#endif
