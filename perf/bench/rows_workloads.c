/* Quantizing and prepacking, from the device's memory into the caller's. Their limit is a copy that
 * moves as many bytes, counting both reads and writes. */
#include "host/base/sizes.h"
#include "host/threads/thread_pool.h"
#include "perf/models/seed_rows.h"

typedef struct rows_state {
  perf_seed_rows seed;
  embq_view source;
  embq_view target; /* portable rows, or the table's memory */
  embq_table *table;
  embq_view copy_source;
  embq_view copy_target;
} rows_state;

static int64_t size_of(const embq_view *view) {
  return view->rows * view->columns * embq_dtype_bytes(view->dtype);
}

static embq_status make_source(perf_trial *trial, const embq_view *period) {
  rows_state *state = trial->state;
  trial->rows = embq_max(1, trial->timed.bytes / (size_of(period) / period->rows));
  return perf_make_repeated(&state->source, trial, period, trial->rows, trial->rig->device);
}

static embq_status make_target(perf_trial *trial, int64_t rows, int64_t row_bytes) {
  rows_state *state = trial->state;
  const embq_device device = trial->rig->device;
  state->target = embq_matrix(NULL, EMBQ_DTYPE_U8, rows, row_bytes, device);
  EMBQ_TRY(perf_arena_back(&trial->arena, &state->target));
  const int64_t read_bytes = size_of(&state->source);
  const int64_t bytes = embq_min(read_bytes, (read_bytes + size_of(&state->target)) / 2);
  state->copy_source = embq_matrix(state->source.data, EMBQ_DTYPE_U8, 1, bytes, device);
  state->copy_target = state->copy_source;
  return perf_arena_back(&trial->arena, &state->copy_target);
}

static void copy_range(void *context, int64_t begin, int64_t end) {
  const rows_state *state = context;
  memcpy((char *)state->copy_target.data + begin, (const char *)state->copy_source.data + begin,
         (size_t)(end - begin));
}

static embq_status copy(perf_trial *trial) {
  rows_state *state = trial->state;
  if (trial->rig->gpu)
    return embq_copy(&state->copy_source, &state->copy_target, trial->rig->stream);
  const int64_t bytes = state->copy_source.columns;
  (void)embq_parallel_for(bytes, bytes / embq_get_num_threads(), copy_range, state);
  return EMBQ_OK;
}

static embq_status set_up_quantize(perf_trial *trial) {
  rows_state *state = trial->state;
  const perf_case *timed = &trial->timed;
  EMBQ_TRY(perf_seed_rows_make(&state->seed, trial, timed->format, timed->dim, timed->dtype));
  EMBQ_TRY(make_source(trial, &state->seed.values));
  return make_target(trial, trial->rows, embq_row_bytes(timed->format, timed->dim));
}

static embq_status quantize(perf_trial *trial) {
  const rows_state *state = trial->state;
  const embq_quantize_options options = {sizeof options, trial->timed.format,
                                         .method = trial->timed.method};
  return embq_quantize(&state->source, &state->target, &options, trial->rig->stream);
}

static embq_status set_up_prepack(perf_trial *trial) {
  rows_state *state = trial->state;
  const perf_case *timed = &trial->timed;
  EMBQ_TRY(perf_seed_rows_make(&state->seed, trial, timed->format, timed->dim, timed->dtype));
  embq_view period;
  EMBQ_TRY(perf_seed_rows_export(&state->seed, trial, timed->layout, &period));
  EMBQ_TRY(make_source(trial, &period));
  const embq_table_options options = {sizeof options, timed->format, .device = trial->rig->device};
  size_t bytes;
  EMBQ_TRY(embq_table_memory_size(trial->rows, timed->dim, &options, &bytes, NULL));
  return make_target(trial, 1, (int64_t)bytes);
}

static void free_table(perf_trial *trial) {
  rows_state *state = trial->state;
  embq_table_free(state->table);
  state->table = NULL;
}

static embq_status prepack(perf_trial *trial) {
  rows_state *state = trial->state;
  const perf_case *timed = &trial->timed;
  const embq_prepack_source source = {sizeof source, timed->layout, timed->dim,
                                      .data = state->source};
  const embq_table_options options = {sizeof options, timed->format, .memory = state->target.data,
                                      .memory_bytes = (size_t)state->target.columns};
  free_table(trial);
  return embq_table_prepack(&state->table, &source, &options, trial->rig->stream);
}

static embq_status check(perf_trial *trial) {
  const rows_state *state = trial->state;
  return perf_check_repeated(&state->seed, trial, state->table, &state->target);
}

const perf_workload perf_quantize = {"copy",          sizeof(rows_state), set_up_quantize,
                                     .run = quantize, .check = check,     .run_limit = copy};

const perf_workload perf_prepack = {
    "copy",         sizeof(rows_state), set_up_prepack,         .run = prepack,
    .check = check, .run_limit = copy,  .tear_down = free_table};
