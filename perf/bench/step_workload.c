/* A step of rowwise Adagrad on one table. Its limit is the lookup of such a batch. */
#include "perf/bench/step_workload.h"

#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "perf/bench/lookup_workload.h"

#include <inttypes.h>
#include <math.h>

enum { CHECKED_IDS = 4 };

/* With one gradient everywhere, a row's first step lowers each of its values by the rate. */
static const float GRADIENT = 0.5F, RATE = 0.25F;

typedef struct step_state {
  perf_lookup_state looking_up; /* first, for the steps of perf_lookup */
  embq_optimizer *optimizer;
  embq_view gradient;
  float *before; /* the rows of the first ids, and room for one more */
} step_state;

static embq_status read_row(const step_state *state, int64_t position, float *values, float *sum) {
  const embq_trained_rows rows = {
      sizeof rows, state->looking_up.batches.bags.ids[position],
      .values = embq_matrix(values, EMBQ_DTYPE_F32, 1, state->gradient.columns, embq_cpu()),
      .sums = embq_vector(sum, EMBQ_DTYPE_F32, 1, embq_cpu())};
  return embq_optimizer_read(state->optimizer, state->looking_up.features->table, &rows);
}

static embq_status make_gradient(perf_trial *trial, step_state *state) {
  embq_view *gradient = &state->gradient;
  *gradient = state->looking_up.batch.output;
  gradient->data = NULL;
  EMBQ_TRY(perf_arena_back(&trial->arena, gradient));
  const int64_t count = gradient->rows * gradient->columns;
  float *values;
  EMBQ_TRY_ALLOC(values, perf_arena_array(&trial->arena, count, sizeof *values));
  for (int64_t at = 0; at < count; at++)
    values[at] = GRADIENT;
  const embq_view source =
      embq_matrix(values, EMBQ_DTYPE_F32, gradient->rows, gradient->columns, embq_cpu());
  return embq_copy(&source, gradient, trial->rig->stream);
}

static embq_status set_up(perf_trial *trial) {
  step_state *state = trial->state;
  EMBQ_TRY(perf_lookup.set_up(trial));
  EMBQ_TRY(perf_lookup.connect(trial));
  EMBQ_TRY(make_gradient(trial, state));
  const embq_optimizer_options options = {sizeof options, EMBQ_OPTIMIZER_ROWWISE_ADAGRAD, RATE,
                                          .batch = state->gradient.rows,
                                          .id_capacity = trial->rows};
  EMBQ_TRY(embq_optimizer_create(&state->optimizer, state->looking_up.lookup, &options));
  const perf_model *model = &state->looking_up.model;
  model->fill_bags(model, trial->rig->rank, 0, 0, &state->looking_up.batches.bags);
  const int64_t dim = state->gradient.columns;
  EMBQ_TRY_ALLOC(state->before,
                 perf_arena_array(&trial->arena, (CHECKED_IDS + 1) * dim, sizeof(float)));
  for (int64_t position = 0; position < CHECKED_IDS; position++)
    EMBQ_TRY(read_row(state, position, state->before + position * dim, &(float){0}));
  return EMBQ_OK;
}

static embq_status take_step(perf_trial *trial) {
  step_state *state = trial->state;
  perf_lookup_state *looking_up = &state->looking_up;
  perf_batches_select(&looking_up->batches, perf_take_batch(looking_up), &looking_up->batch);
  return embq_optimizer_step(state->optimizer, &looking_up->batch, &state->gradient,
                             trial->rig->stream);
}

static embq_status wait_for_steps(perf_trial *trial) {
  EMBQ_TRY(perf_lookup.wait(trial));
  return embq_optimizer_check(((step_state *)trial->state)->optimizer, NULL, trial->rig->stream);
}

static embq_status check(perf_trial *trial) {
  const step_state *state = trial->state;
  const int64_t *ids = state->looking_up.batches.bags.ids;
  const int64_t dim = state->gradient.columns;
  float *after = state->before + CHECKED_IDS * dim;
  for (int64_t position = 0; position < CHECKED_IDS; position++) {
    float sum;
    EMBQ_TRY(read_row(state, position, after, &sum));
    double gradient = 0;
    for (int64_t at = 0; at < trial->rows; at++)
      gradient += ids[at] == ids[position] ? GRADIENT : 0;
    bool is_right = fabs(sum / (gradient * gradient) - 1) < 1e-5;
    for (int64_t column = 0; column < dim; column++)
      is_right &= fabsf(state->before[position * dim + column] - RATE - after[column]) < RATE / 4;
    if (!is_right)
      return EMBQ_FAIL(EMBQ_ERROR_VALUE, "wrong result in row %" PRId64, ids[position]);
  }
  return EMBQ_OK;
}

static embq_status look_up(perf_trial *trial) {
  return perf_lookup.run(trial);
}

static void tear_down(perf_trial *trial) {
  embq_optimizer_free(((step_state *)trial->state)->optimizer);
  perf_lookup.tear_down(trial);
}

const perf_workload perf_training_step = {"lookup",  sizeof(step_state), set_up, NULL,
                                          take_step, wait_for_steps,     check,  look_up,
                                          tear_down};
