/* A small model with the shape of MLPerf's DLRM-DCNv2, random weights, and one batch for it. */
#ifndef EMBQ_CLI_COMMANDS_DEMO_MODEL_H
#define EMBQ_CLI_COMMANDS_DEMO_MODEL_H

#include "embq/view.h"
#include "host/cli/mlperf.h"

typedef struct demo_table {
  char name[24];
  embq_view values;
  int64_t ids_per_bag;
} demo_table;

/* A zeroed one is empty. */
typedef struct demo_model {
  demo_table tables[MLPERF_TABLES];
  int64_t rows; /* in all */
  int64_t samples;
  embq_view indices;
  embq_view offsets;
} demo_model;

/* Tables are cut down to `most_rows`. The same arguments always give the same model. */
embq_status demo_model_make(demo_model *model, int64_t most_rows, int64_t samples);
void demo_model_free(demo_model *model);

#endif
