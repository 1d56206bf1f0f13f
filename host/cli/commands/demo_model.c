#include "host/cli/commands/demo_model.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/random.h"
#include "host/base/sizes.h"

#include <stdio.h>
#include <stdlib.h>

static embq_status make_table(demo_table *table, int index, int64_t rows, embq_random *random) {
  (void)snprintf(table->name, sizeof table->name, "table_%d", index);
  table->ids_per_bag = mlperf_ids_per_bag[index];
  float *values;
  EMBQ_TRY_ALLOC(values, embq_alloc_array(rows * MLPERF_DIM, sizeof *values));
  for (int64_t at = 0; at < rows * MLPERF_DIM; at++)
    values[at] = 0.05F * embq_random_bell(random);
  table->values = embq_matrix(values, EMBQ_DTYPE_F32, rows, MLPERF_DIM, embq_cpu());
  return EMBQ_OK;
}

static embq_status make_batch(demo_model *model, embq_random *random) {
  int64_t id_count = 0;
  for (int index = 0; index < MLPERF_TABLES; index++)
    id_count += mlperf_ids_per_bag[index] * model->samples;
  int32_t *ids;
  EMBQ_TRY_ALLOC(ids, embq_alloc_array(id_count, sizeof *ids));
  model->indices = embq_vector(ids, EMBQ_DTYPE_I32, id_count, embq_cpu());
  const int64_t bags = MLPERF_TABLES * model->samples;
  int32_t *offsets;
  EMBQ_TRY_ALLOC(offsets, embq_alloc_array(bags + 1, sizeof *offsets));
  model->offsets = embq_vector(offsets, EMBQ_DTYPE_I32, bags + 1, embq_cpu());
  for (int64_t bag = 0; bag < bags; bag++) {
    const demo_table *table = &model->tables[bag / model->samples];
    offsets[bag + 1] = offsets[bag] + (int32_t)table->ids_per_bag;
    for (int32_t at = offsets[bag]; at < offsets[bag + 1]; at++)
      ids[at] = (int32_t)embq_random_below(random, table->values.rows);
  }
  return EMBQ_OK;
}

embq_status demo_model_make(demo_model *model, int64_t most_rows, int64_t samples) {
  *model = (demo_model){.samples = samples};
  embq_random random = {1};
  for (int index = 0; index < MLPERF_TABLES; index++) {
    const int64_t rows = embq_min(mlperf_rows[index], most_rows);
    EMBQ_TRY(make_table(&model->tables[index], index, rows, &random));
    model->rows += rows;
  }
  return make_batch(model, &random);
}

void demo_model_free(demo_model *model) {
  for (int index = 0; index < MLPERF_TABLES; index++)
    free(model->tables[index].values.data);
  free(model->indices.data);
  free(model->offsets.data);
  *model = (demo_model){0};
}
