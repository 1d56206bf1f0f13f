/* Lookups, sharded or not. Their limit is a gather of the rows that this rank reads for them. With
 * hot rows, it is the same lookup with all rows on the GPU. */
#include "perf/bench/lookup_workload.h"

#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "perf/bench/gpu.h"
#include "perf/bench/lookup_check.h"

static embq_status set_up(perf_trial *trial) {
  perf_lookup_state *state = trial->state;
  perf_model *model = &state->model;
  EMBQ_TRY(trial->timed.tables == PERF_USERS_OWN ? perf_model_of_user(model, trial)
                                                 : perf_model_make_up(model, trial));
  EMBQ_TRY(perf_place(&state->placement, model));
  EMBQ_TRY(perf_batches_make(&state->batches, model, &state->placement));
  trial->rows = state->batches.ids.columns;
  trial->limit_bytes = state->batches.gathered_bytes;
  EMBQ_TRY_ALLOC(state->features,
                 perf_arena_array(&trial->arena, model->feature_count, sizeof *state->features));
  int64_t columns = 0;
  for (int64_t index = 0; index < model->feature_count; index++) {
    const perf_feature *wanted = &model->features[index];
    embq_feature *feature = &state->features[index];
    *feature = wanted->lookup;
    feature->table = state->placement.tables[wanted->table];
    feature->ids_per_bag = perf_ids_per_bag(model, wanted);
    feature->id_capacity =
        trial->timed.is_sharded ? embq_max(feature->id_capacity, embq_max(1, wanted->id_count)) : 0;
    columns += model->tables[wanted->table].dim;
  }
  const bool is_pooled = perf_is_pooled(model);
  state->batch.struct_size = sizeof state->batch;
  state->batch.output =
      embq_matrix(NULL, trial->timed.dtype, is_pooled ? model->samples : trial->rows,
                  is_pooled ? columns : model->tables->dim, trial->rig->device);
  return perf_arena_back(&trial->arena, &state->batch.output);
}

static embq_status connect_ranks(perf_trial *trial) {
  perf_lookup_state *state = trial->state;
  const embq_plan *plan = state->placement.plan;
  const embq_lookup_options options = {
      sizeof options, plan && state->model.is_weighted ? EMBQ_LOOKUP_WEIGHTED : 0,
      plan ? trial->rig->communicator : NULL, plan, plan ? state->model.samples : 0};
  EMBQ_TRY(
      embq_lookup_create(&state->lookup, state->features, state->model.feature_count, &options));
  embq_batch *batch = &state->batch;
  EMBQ_TRY(embq_lookup_workspace_size(state->lookup, state->model.samples, trial->rows,
                                      &batch->workspace_bytes));
  embq_view workspace =
      embq_vector(NULL, EMBQ_DTYPE_U8, (int64_t)batch->workspace_bytes, trial->rig->device);
  EMBQ_TRY(perf_arena_back(&trial->arena, &workspace));
  batch->workspace = workspace.data;
  return EMBQ_OK;
}

int64_t perf_take_batch(perf_lookup_state *state) {
  const int64_t batch = state->next_batch;
  state->next_batch = batch + 1 < state->model.batch_count ? batch + 1 : 0;
  return batch;
}

static embq_status run_next_batch(perf_trial *trial, embq_lookup *lookup) {
  perf_lookup_state *state = trial->state;
  perf_batches_select(&state->batches, perf_take_batch(state), &state->batch);
  return embq_lookup_run(lookup, &state->batch, trial->rig->stream);
}

static embq_status look_up(perf_trial *trial) {
  return run_next_batch(trial, ((perf_lookup_state *)trial->state)->lookup);
}

static embq_status wait_for_lookups(perf_trial *trial) {
  return embq_lookup_check(((perf_lookup_state *)trial->state)->lookup, NULL, trial->rig->stream);
}

static embq_status check(perf_trial *trial) {
  const perf_lookup_state *state = trial->state;
  return perf_check_lookup(&state->model, state->placement.plan, &state->batches.bags,
                           state->batch.output);
}

static embq_status gather(perf_trial *trial) {
  perf_lookup_state *state = trial->state;
  const embq_view *output = &state->batch.output;
  perf_gather job = state->batches.gathers[perf_take_batch(state)];
  job.output = output->data;
  job.output_bytes = output->rows * output->columns * embq_dtype_bytes(output->dtype);
  if (trial->rig->gpu)
    return perf_gpu_gather(trial->rig->gpu, &job);
  (void)perf_gather_on_cpu(&job);
  return EMBQ_OK;
}

static void tear_down(perf_trial *trial) {
  perf_lookup_state *state = trial->state;
  embq_lookup_free(state->lookup);
  embq_lookup_free(state->all_on_gpu);
  perf_placement_free(&state->placement);
}

const perf_workload perf_lookup = {"gather", sizeof(perf_lookup_state), set_up, connect_ranks,
                                   look_up,  wait_for_lookups,          check,  gather,
                                   tear_down};

/* It learns from batches that are never timed. The last gives the hit rate. */
static embq_status warm_hot_rows(perf_trial *trial, embq_table *table) {
  enum { WARMING_BATCHES = 48 };
  perf_lookup_state *state = trial->state;
  const perf_model *model = &state->model;
  const embq_view drawn =
      embq_vector(state->batches.bags.ids, EMBQ_DTYPE_I64, trial->rows, embq_cpu());
  perf_batches_select(&state->batches, 0, &state->batch);
  embq_batch batch = state->batch;
  batch.indices = embq_vector(NULL, EMBQ_DTYPE_I64, trial->rows, trial->rig->device);
  EMBQ_TRY(perf_arena_back(&trial->arena, &batch.indices));
  embq_hot_info info = {.struct_size = sizeof info};
  for (int left = trial->rig->only_checks ? 2 : WARMING_BATCHES; left > 0; left--) {
    const int64_t hits = info.hits;
    model->fill_bags(model, 0, model->batch_count + left, 0, &state->batches.bags);
    EMBQ_TRY(embq_copy(&drawn, &batch.indices, trial->rig->stream));
    EMBQ_TRY(embq_lookup_run(state->lookup, &batch, trial->rig->stream));
    EMBQ_TRY(embq_table_refresh(table));
    EMBQ_TRY(embq_table_get_hot_info(table, &info));
    trial->hit_rate = (double)(info.hits - hits) / (double)trial->rows;
  }
  return EMBQ_OK;
}

static embq_status connect_hot_rows(perf_trial *trial) {
  perf_lookup_state *state = trial->state;
  embq_table **table = &state->features->table;
  const embq_table *whole = *table;
  EMBQ_TRY(embq_lookup_create(&state->all_on_gpu, state->features, 1, NULL));
  const embq_table_options options = {sizeof options, .device = trial->rig->device,
                                      .hot_bytes =
                                          trial->timed.bytes * trial->timed.hot_percent / 100};
  EMBQ_TRY(perf_arena_keep(&trial->arena, embq_table_to(table, whole, &options, NULL), table));
  EMBQ_TRY(connect_ranks(trial));
  return warm_hot_rows(trial, *table);
}

static embq_status look_up_all_on_gpu(perf_trial *trial) {
  return run_next_batch(trial, ((perf_lookup_state *)trial->state)->all_on_gpu);
}

const perf_workload perf_hot_lookup = {
    "all-GPU", sizeof(perf_lookup_state), set_up,   connect_hot_rows, look_up, wait_for_lookups,
    check,     look_up_all_on_gpu,        tear_down};
