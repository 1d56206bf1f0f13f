/* Opening a checkpoint in the page cache, and loading and verifying its table. Its limit is a plain
 * read of the same files into new memory, which for a GPU is then copied there. */
#include "host/base/sizes.h"
#include "host/checkpoint/read/checkpoint_read.h"
#include "host/cli/scratch.h"
#include "perf/models/seed_rows.h"

enum { FILES = 4 };

typedef struct load_state {
  perf_seed_rows seed;
  char *folder;
  embq_checkpoint *checkpoint; /* only for the limit */
  embq_table *table;
  embq_buffer read_bytes;
  embq_buffer copied_bytes;
} load_state;

static embq_status save(const load_state *state, embq_shard_kind kind) {
  embq_model *model;
  EMBQ_TRY(embq_model_create(&model, &(embq_named_table){"table", state->table}, 1));
  const embq_sharding files = {sizeof files, kind, FILES, NULL};
  const embq_save_options options = {sizeof options, .sharding = &files};
  const embq_status status = embq_checkpoint_save(state->folder, model, &options);
  embq_model_free(model);
  return status;
}

static embq_status set_up(perf_trial *trial) {
  load_state *state = trial->state;
  const perf_case *timed = &trial->timed;
  EMBQ_TRY(perf_seed_rows_make(&state->seed, trial, timed->format, timed->dim, timed->dtype));
  embq_view period;
  EMBQ_TRY(perf_seed_rows_export(&state->seed, trial, EMBQ_LAYOUT_PACKED, &period));
  trial->rows = embq_max(1, timed->bytes / period.columns);
  embq_prepack_source source = {sizeof source, .dim = timed->dim};
  EMBQ_TRY(perf_make_repeated(&source.data, trial, &period, trial->rows, embq_cpu()));
  const embq_table_options options = {sizeof options, .format = timed->format};
  EMBQ_TRY(embq_table_prepack(&state->table, &source, &options, NULL));
  EMBQ_TRY(cli_scratch_create(&state->folder, trial->rig->scratch));
  EMBQ_TRY(save(state, timed->saved_by));
  return embq_checkpoint_open(&state->checkpoint, state->folder);
}

static void free_table(load_state *state) {
  embq_table_free(state->table);
  state->table = NULL;
}

static embq_status load(perf_trial *trial) {
  load_state *state = trial->state;
  free_table(state);
  embq_checkpoint *checkpoint;
  EMBQ_TRY(embq_checkpoint_open(&checkpoint, state->folder));
  const embq_load_options options = {sizeof options, .device = trial->rig->device};
  const embq_status status = embq_table_load(&state->table, checkpoint, "table", &options);
  embq_checkpoint_free(checkpoint);
  return status;
}

static embq_status check(perf_trial *trial) {
  const load_state *state = trial->state;
  return perf_check_repeated(&state->seed, trial, state->table, NULL);
}

static void free_bytes(load_state *state) {
  embq_buffer_free(&state->read_bytes);
  embq_buffer_free(&state->copied_bytes);
}

static embq_status read_plainly(perf_trial *trial) {
  load_state *state = trial->state;
  const embq_checkpoint *checkpoint = state->checkpoint;
  free_bytes(state);
  embq_view bytes = embq_matrix(NULL, EMBQ_DTYPE_U8, 1, 0, embq_cpu());
  for (int64_t index = 0; index < checkpoint->file_count; index++)
    bytes.columns += checkpoint->files[index].file.bytes;
  EMBQ_TRY(embq_buffer_back(&state->read_bytes, &bytes));
  for (int64_t index = 0, done = 0; index < checkpoint->file_count; index++) {
    const embq_file *file = &checkpoint->files[index].file;
    EMBQ_TRY(embq_file_read(file, 0, (char *)bytes.data + done, file->bytes));
    done += file->bytes;
  }
  return embq_buffer_place(&state->copied_bytes, trial->rig->device, &bytes);
}

static void tear_down(perf_trial *trial) {
  load_state *state = trial->state;
  free_table(state);
  free_bytes(state);
  embq_checkpoint_free(state->checkpoint);
  cli_scratch_free(state->folder);
}

const perf_workload perf_load = {"read",
                                 sizeof(load_state),
                                 set_up,
                                 .run = load,
                                 .check = check,
                                 .run_limit = read_plainly,
                                 .tear_down = tear_down};
