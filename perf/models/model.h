/* What a lookup case looks up: tables, and batches of bags for them. */
#ifndef EMBQ_PERF_MODELS_MODEL_H
#define EMBQ_PERF_MODELS_MODEL_H

#include "perf/bench/workload.h"

typedef struct perf_feature {
  int64_t table;
  int64_t id_count;    /* in every batch */
  embq_feature lookup; /* with no table */
} perf_feature;

/* One feature's part of a batch. */
typedef struct perf_bags {
  int64_t *ids;
  int64_t *rows;    /* of the ids, or -1 for one that adds nothing */
  int64_t *offsets; /* from 0 to its id_count */
  float *weights;   /* all 1 unless the model is weighted */
} perf_bags;

typedef struct perf_model perf_model;

struct perf_model {
  perf_trial *trial;
  embq_plan_table *tables;
  int64_t table_count;
  perf_feature *features;
  int64_t feature_count;
  const embq_plan *plan; /* NULL leaves a sharded case to the planner */
  int64_t samples;
  embq_dtype id_dtype;
  bool is_weighted;
  int64_t batch_count; /* that take turns, so that an uncached row has left the cache again */
  int64_t checked_ids; /* about how many a feature's check may ask read_row for */

  /* Makes a region of a table in options->memory, where its rows will lie as `stored`. */
  embq_status (*make_part)(const perf_model *model, int64_t table, const embq_region *region,
                           const embq_table_options *options, const embq_view *stored,
                           embq_table **part);
  /* It may be NULL. It is called once all the parts are made and joined. */
  embq_status (*fill_tables)(const perf_model *model, embq_table **tables, const embq_plan *plan);
  /* The same arguments always give the same bags, so any rank can know another's. */
  void (*fill_bags)(const perf_model *model, int32_t rank, int64_t batch, int64_t feature,
                    const perf_bags *bags);
  embq_status (*read_row)(const perf_model *model, int64_t table, int64_t row, float *values);
  void *source;
};

/* What these two allocate belongs to the trial. */
embq_status perf_model_make_up(perf_model *model, perf_trial *trial);
embq_status perf_model_of_user(perf_model *model, perf_trial *trial);

static inline bool perf_is_pooled(const perf_model *model) {
  return model->features->lookup.pooling != EMBQ_POOLING_NONE;
}

static inline double perf_ids_per_bag(const perf_model *model, const perf_feature *feature) {
  return feature->lookup.ids_per_bag > 0 ? feature->lookup.ids_per_bag
                                         : (double)feature->id_count / (double)model->samples;
}

#endif
