/* One table, or MLPerf's 26, with seeded rows and ids. */
#include "host/base/memory.h"
#include "host/base/random.h"
#include "host/base/sizes.h"
#include "host/cli/mlperf.h"
#include "perf/models/model.h"
#include "perf/models/seed_rows.h"

#include <math.h>
#include <stdio.h>

#define ZIPF_EXPONENT 1.05
#define SCATTERING_PRIME INT64_C(2147483647) /* above any row count here */

enum { UNCACHED_IDS = 2 << 20, CACHED_IDS = 16 << 10, MOST_BATCHES = 1 << 16, COLD_BATCHES = 4 };

typedef struct made_up {
  perf_seed_rows seed;
  char names[MLPERF_TABLES][24];
  embq_plan_table tables[MLPERF_TABLES];
  perf_feature features[MLPERF_TABLES];
} made_up;

static embq_status make_part(const perf_model *model, int64_t table, const embq_region *region,
                             const embq_table_options *options, const embq_view *stored,
                             embq_table **part) {
  (void)table;
  const made_up *source = model->source;
  const embq_region period = {region->first_row % PERF_SEED_ROWS,
                              embq_min(region->rows, PERF_SEED_ROWS), region->first_column,
                              region->columns};
  embq_table *view;
  EMBQ_TRY(embq_table_view(&view, source->seed.table, &period));
  embq_table *head;
  const embq_status status = embq_table_to(&head, view, options, NULL);
  embq_table_free(head);
  embq_table_free(view);
  EMBQ_TRY(status);
  EMBQ_TRY(perf_repeat_rows(stored));
  return embq_table_open(part, region->rows, region->columns, options);
}

static double draw_fraction(embq_random *random) {
  return (double)(int64_t)(embq_random_bits(random) >> 11) * 0x1p-53;
}

/* The continuous power law, rounded down. Popular rows are scattered, as hashing leaves them. */
static void draw_zipf(embq_random *random, int64_t rows, int64_t *ids, int64_t count) {
  const double span = pow((double)rows + 1, 1 - ZIPF_EXPONENT) - 1;
  for (int64_t at = 0; at < count; at++) {
    const double place = pow(1 + span * draw_fraction(random), 1 / (1 - ZIPF_EXPONENT));
    ids[at] = (int64_t)place * SCATTERING_PRIME % rows;
  }
}

/* Lengths are even from 0 to twice the mean. Bags in opposite halves make up for each other, so
 * that every batch has as many ids. */
static void draw_offsets(embq_random *random, bool is_ragged, int64_t mean, int64_t samples,
                         int64_t *offsets) {
  int64_t *lengths = offsets + 1;
  for (int64_t bag = 0; bag < samples; bag++)
    lengths[bag] = mean;
  for (int64_t bag = 0; is_ragged && bag < samples / 2; bag++) {
    lengths[bag] = embq_random_below(random, 2 * mean + 1);
    lengths[bag + samples / 2] = 2 * mean - lengths[bag];
  }
  offsets[0] = 0;
  for (int64_t bag = 0; bag < samples; bag++)
    offsets[bag + 1] += offsets[bag];
}

static void fill_bags(const perf_model *model, int32_t rank, int64_t batch, int64_t feature,
                      const perf_bags *bags) {
  const perf_case *timed = &model->trial->timed;
  const embq_plan_table *table = &model->tables[feature];
  const int64_t count = model->features[feature].id_count;
  embq_random random = {model->trial->rig->seed};
  random.state = embq_random_bits(&random) ^ (uint64_t)((int64_t)rank << 40 | batch << 8 | feature);
  random.state = embq_random_bits(&random);
  draw_offsets(&random, timed->is_ragged, (int64_t)table->ids_per_bag, model->samples,
               bags->offsets);
  if (timed->is_zipf)
    draw_zipf(&random, table->rows, bags->ids, count);
  for (int64_t at = 0; at < count; at++) {
    if (!timed->is_zipf)
      bags->ids[at] = (int64_t)((embq_random_bits(&random) >> 32) * (uint64_t)table->rows >> 32);
    bags->rows[at] = bags->ids[at];
    bags->weights[at] = model->is_weighted ? 0.5F + (float)draw_fraction(&random) : 1;
  }
}

static embq_status read_row(const perf_model *model, int64_t table, int64_t id, float *values) {
  (void)table;
  const embq_view *decoded = &((const made_up *)model->source)->seed.decoded;
  memcpy(values, (const float *)decoded->data + id % PERF_SEED_ROWS * decoded->columns,
         (size_t)decoded->columns * sizeof *values);
  return EMBQ_OK;
}

/* The large tables are cut down to one length, and the small ones keep theirs. */
static int64_t longest_mlperf_table(int64_t all_rows) {
  int64_t fits = 1;
  for (int64_t step = INT64_C(1) << 26; step > 0; step /= 2) {
    int64_t rows = 0;
    for (int index = 0; index < MLPERF_TABLES; index++)
      rows += embq_min(mlperf_rows[index], fits + step);
    fits += rows <= all_rows ? step : 0;
  }
  return fits;
}

static embq_status count_rows(const perf_trial *trial, int32_t dim, int64_t *rows) {
  const embq_table_options options = {sizeof options, trial->timed.format,
                                      .device = trial->rig->device};
  size_t bytes[2];
  for (int count = 0; count < 2; count++)
    EMBQ_TRY(embq_table_memory_size(count, dim, &options, &bytes[count], NULL));
  *rows = embq_max(1, trial->timed.bytes / (int64_t)(bytes[1] - bytes[0]));
  return EMBQ_OK;
}

static int64_t count_batches(const perf_trial *trial, int64_t ids) {
  if (trial->timed.l2 != PERF_L2_UNSAID)
    return trial->timed.l2 == PERF_L2_WARM ? 1 : COLD_BATCHES;
  const int64_t wanted = trial->timed.is_cached ? CACHED_IDS : UNCACHED_IDS;
  return trial->rig->only_checks ? 2 : embq_min(MOST_BATCHES, 2 + wanted / ids);
}

embq_status perf_model_make_up(perf_model *model, perf_trial *trial) {
  const perf_case *timed = &trial->timed;
  const bool is_mlperf = timed->tables == PERF_MLPERF;
  const int32_t dim = is_mlperf ? MLPERF_DIM : timed->dim;
  const int count = is_mlperf ? MLPERF_TABLES : 1;
  made_up *source;
  EMBQ_TRY_ALLOC(source, perf_arena_array(&trial->arena, 1, sizeof *source));
  EMBQ_TRY(perf_seed_rows_make(&source->seed, trial, timed->format, dim, EMBQ_DTYPE_F32));
  int64_t rows;
  EMBQ_TRY(count_rows(trial, dim, &rows));
  rows = is_mlperf ? longest_mlperf_table(rows) : rows;
  int64_t ids = 0;
  for (int index = 0; index < count; index++) {
    const int ids_per_bag = is_mlperf ? mlperf_ids_per_bag[index] : timed->ids_per_bag;
    (void)snprintf(source->names[index], sizeof source->names[index], "table_%d", index);
    source->tables[index] = (embq_plan_table){sizeof(embq_plan_table),
                                              source->names[index],
                                              is_mlperf ? embq_min(mlperf_rows[index], rows) : rows,
                                              dim,
                                              timed->format,
                                              timed->placement,
                                              .ids_per_bag = ids_per_bag};
    source->features[index] =
        (perf_feature){index, ids_per_bag * timed->samples, {.struct_size = sizeof(embq_feature)}};
    ids += source->features[index].id_count;
  }
  *model = (perf_model){
      trial,     source->tables, count,          source->features,   count,
      NULL,      timed->samples, EMBQ_DTYPE_I32, timed->is_weighted, count_batches(trial, ids),
      INT64_MAX, make_part,      NULL,           fill_bags,          read_row,
      source};
  return EMBQ_OK;
}
