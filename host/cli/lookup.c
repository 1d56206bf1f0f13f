#include "host/base/memory.h"
#include "host/cli/buffer.h"
#include "host/cli/console.h"
#include "host/cli/tensor_file.h"

#include <inttypes.h>
#include <stdlib.h>

enum { INDICES, OFFSETS, WEIGHTS, PART_COUNT };
static const char *const part_suffixes[PART_COUNT] = {".indices", ".offsets", ".weights"};

/* The batch's tensors for one name of a table. */
typedef struct request {
  const char *name;
  const embq_stored_table *table;
  const embq_tensor *parts[PART_COUNT];
} request;

typedef struct lookup_run {
  embq_device device;
  uint64_t load_flags;
  embq_feature feature;
  embq_checkpoint *checkpoint;
  embq_safetensors batch;
  bool *tensor_used;
  request *requests; /* those of one table are neighbours, so it is loaded once */
  cli_tensor_file file;
  cli_progress progress;
  embq_lookup *lookup;
  cli_buffer inputs[PART_COUNT];
  cli_buffer device_inputs[PART_COUNT];
  cli_buffer workspace;
  cli_buffer device_output;
  cli_buffer output;
} lookup_run;

static embq_status check_part(const embq_tensor *tensor, int part) {
  const bool right_dtype = part == WEIGHTS
                               ? tensor->dtype == EMBQ_DTYPE_F32
                               : tensor->dtype == EMBQ_DTYPE_I32 || tensor->dtype == EMBQ_DTYPE_I64;
  if (!right_dtype || tensor->rank != 1)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' is %s, but must be 1-D %s", tensor->name,
                     embq_tensor_to_text(tensor).text, part == WEIGHTS ? "F32" : "I32 or I64");
  if (part == OFFSETS && tensor->rows == 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' is empty, but there is one more offset than bags",
                     tensor->name);
  return EMBQ_OK;
}

static embq_status add_request(lookup_run *run, const embq_stored_table *table, const char *name) {
  request asked = {.name = name, .table = table};
  for (int part = 0; part < PART_COUNT; part++)
    EMBQ_TRY(embq_safetensors_find(&run->batch, name, part_suffixes[part], &asked.parts[part]));
  if (!asked.parts[INDICES] && !asked.parts[OFFSETS] && !asked.parts[WEIGHTS])
    return EMBQ_OK;
  for (int part = 0; part < PART_COUNT; part++) {
    if (!asked.parts[part])
      continue;
    EMBQ_TRY(check_part(asked.parts[part], part));
    run->tensor_used[asked.parts[part] - run->batch.tensors] = true;
  }
  if (!asked.parts[INDICES] || !asked.parts[OFFSETS])
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s%s' is missing", name,
                     part_suffixes[asked.parts[INDICES] ? OFFSETS : INDICES]);
  run->requests[run->file.count] = asked;
  const int64_t rows = run->feature.pooling == EMBQ_POOLING_NONE ? asked.parts[INDICES]->rows
                                                                 : asked.parts[OFFSETS]->rows - 1;
  cli_tensor_file_add(&run->file, name, EMBQ_DTYPE_F32, rows, table->dim);
  run->progress.total += embq_stored_bytes(table);
  return EMBQ_OK;
}

static embq_status list_requests(lookup_run *run) {
  const int64_t tensors = run->batch.count;
  if (tensors == 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it holds no tensors");
  EMBQ_TRY_ALLOC(run->tensor_used, embq_alloc_array(tensors, sizeof *run->tensor_used));
  EMBQ_TRY_ALLOC(run->requests, embq_alloc_array(tensors, sizeof *run->requests));
  EMBQ_TRY(cli_tensor_file_plan(&run->file, tensors));
  const embq_manifest *manifest = &run->checkpoint->manifest;
  for (int64_t index = 0; index < manifest->count; index++) {
    const embq_stored_table *table = &manifest->tables[index];
    EMBQ_TRY(add_request(run, table, table->name));
    for (int64_t alias = 0; alias < table->alias_count; alias++)
      EMBQ_TRY(add_request(run, table, table->aliases[alias]));
  }
  for (int64_t index = 0; index < tensors; index++)
    if (!run->tensor_used[index])
      return EMBQ_FAIL(
          EMBQ_ERROR_FILE,
          "'%s' is not NAME.indices, NAME.offsets or NAME.weights for any table of '%s'",
          run->batch.tensors[index].name, run->checkpoint->path);
  return EMBQ_OK;
}

static void release_table(lookup_run *run) {
  embq_lookup_free(run->lookup);
  embq_table_free(run->feature.table);
  run->lookup = NULL;
  run->feature.table = NULL;
}

static embq_status load_table(lookup_run *run, const embq_stored_table *table) {
  release_table(run);
  EMBQ_TRY(embq_in_stored_table(embq_check_stored_rows(table), table));
  const embq_load_options options = {
      .struct_size = sizeof options, .device = run->device, .flags = run->load_flags};
  EMBQ_TRY(embq_table_load(&run->feature.table, run->checkpoint, table->name, &options));
  return embq_lookup_create(&run->lookup, &run->feature, 1, NULL);
}

static int64_t offset_at(const embq_view *offsets, int64_t index) {
  return offsets->dtype == EMBQ_DTYPE_I64 ? ((const int64_t *)offsets->data)[index]
                                          : ((const int32_t *)offsets->data)[index];
}

/* It is allowed, but it is also what PyTorch's usual offsets, or lengths, look like. */
static void warn_of_unused_ids(const request *asked, const embq_view *offsets) {
  const int64_t first = offset_at(offsets, 0);
  const int64_t last = offset_at(offsets, offsets->rows - 1);
  const int64_t ids = asked->parts[INDICES]->rows;
  if (first > 0 || last < ids)
    cli_say("warning: '%s.offsets' run from %" PRId64 " to %" PRId64 ", so some of the %" PRId64
            " ids are in no bag; the last offset must be the end of the last bag",
            asked->name, first, last, ids);
}

static embq_status prepare_batch(lookup_run *run, int64_t index, embq_batch *batch) {
  embq_view *views[PART_COUNT] = {&batch->indices, &batch->offsets, &batch->weights};
  for (int part = 0; part < PART_COUNT; part++) {
    const embq_tensor *tensor = run->requests[index].parts[part];
    if (tensor)
      EMBQ_TRY(
          cli_buffer_read(&run->inputs[part], &run->batch, tensor, 0, tensor->rows, views[part]));
    if (part == OFFSETS)
      warn_of_unused_ids(&run->requests[index], &batch->offsets);
    EMBQ_TRY(cli_buffer_place(&run->device_inputs[part], run->device, views[part]));
  }
  EMBQ_TRY(embq_lookup_workspace_size(run->lookup, batch->offsets.rows - 1, batch->indices.rows,
                                      &batch->workspace_bytes));
  embq_view workspace =
      embq_vector(NULL, EMBQ_DTYPE_U8, (int64_t)batch->workspace_bytes, run->device);
  EMBQ_TRY(cli_buffer_back(&run->workspace, &workspace));
  batch->workspace = workspace.data;
  const embq_tensor *result = &run->file.tensors[index];
  batch->output = embq_matrix(NULL, result->dtype, result->rows, result->columns, run->device);
  return cli_buffer_back(&run->device_output, &batch->output);
}

static embq_status serve(lookup_run *run, int64_t index) {
  embq_batch batch = {.struct_size = sizeof batch};
  EMBQ_TRY(prepare_batch(run, index, &batch));
  EMBQ_TRY(embq_lookup_run(run->lookup, &batch, NULL));
  EMBQ_TRY(embq_lookup_check(run->lookup, NULL, NULL));
  EMBQ_TRY(cli_buffer_place(&run->output, embq_cpu(), &batch.output));
  return cli_tensor_file_write(&run->file, index, 0, &batch.output);
}

static embq_status read_settings(lookup_run *run, cli_call *call) {
  static const char *const poolings[] = {[EMBQ_POOLING_SUM] = "sum",
                                         [EMBQ_POOLING_MEAN] = "mean",
                                         [EMBQ_POOLING_MAX] = "max",
                                         [EMBQ_POOLING_NONE] = "none",
                                         NULL};
  int pooling = EMBQ_POOLING_SUM;
  EMBQ_TRY(cli_get_choice(call, "--pooling", poolings, &pooling));
  run->feature.pooling = (embq_pooling)pooling;
  run->feature.has_padding_id = cli_get(call, "--padding-id");
  EMBQ_TRY(cli_get_integer(call, "--padding-id", INT64_MIN, INT64_MAX, &run->feature.padding_id));
  run->load_flags = cli_get(call, "--map") ? EMBQ_LOAD_MAP : 0;
  EMBQ_TRY(cli_use_device(call, &run->device));
  if (run->device.kind == EMBQ_DEVICE_META)
    return EMBQ_FAIL_ARGUMENT("meta holds no values to look up; choose cpu or a GPU");
  return EMBQ_OK;
}

static embq_status look_up(lookup_run *run, cli_call *call) {
  EMBQ_TRY(read_settings(run, call));
  EMBQ_TRY(embq_checkpoint_open(&run->checkpoint, call->operand));
  EMBQ_TRY(embq_safetensors_open(&run->batch, cli_get(call, "--batch")));
  EMBQ_TRY_AS(list_requests(run), "batch '%s'", run->batch.file.path);
  EMBQ_TRY(cli_tensor_file_begin(&run->file, call, run->checkpoint, NULL));
  for (int64_t index = 0; index < run->file.count; index++) {
    const request *asked = &run->requests[index];
    if (index == 0 || asked->table != asked[-1].table)
      EMBQ_TRY(load_table(run, asked->table));
    EMBQ_TRY_AS(serve(run, index), "the batch for '%s'", asked->name);
    EMBQ_TRY(cli_advance(&run->progress, embq_stored_bytes(asked->table)));
  }
  return cli_tensor_file_finish(&run->file);
}

static embq_status run_command(cli_call *call) {
  lookup_run run = {.feature.struct_size = sizeof run.feature, .progress.activity = "looking up"};
  const embq_status status = look_up(&run, call);
  release_table(&run);
  for (int part = 0; part < PART_COUNT; part++) {
    cli_buffer_free(&run.inputs[part]);
    cli_buffer_free(&run.device_inputs[part]);
  }
  cli_buffer_free(&run.workspace);
  cli_buffer_free(&run.device_output);
  cli_buffer_free(&run.output);
  cli_tensor_file_close(&run.file);
  free(run.requests);
  free(run.tensor_used);
  embq_safetensors_close(&run.batch);
  embq_checkpoint_free(run.checkpoint);
  return status;
}

const cli_command cli_lookup = {
    .name = "lookup",
    .operand = "CKPT",
    .summary = "Look up a batch of bags in a checkpoint's tables",
    .details =
        "For each table or alias NAME to look up, the batch holds these 1-D tensors:\n"
        "  NAME.indices  I32 or I64 ids\n"
        "  NAME.offsets  I32 or I64, one more than bags; bag i is "
        "indices[offsets[i]:offsets[i+1]]\n"
        "  NAME.weights  F32, one for each id; optional, and only for sum and mean\n"
        "The output holds NAME, F32 [bags, dim], or [ids, dim] with --pooling none.\n"
        "An id outside its table is an error.\n\n"
        "Example:\n"
        "  embq lookup model.embq --batch batch.safetensors -o pooled.safetensors --pooling mean",
    .options =
        (const cli_option[]){{.name = "--batch",
                              .value = "FILE",
                              .help = "the safetensors file of ids",
                              .required = true},
                             CLI_OUTPUT_OPTION("FILE", "the safetensors file to write or replace"),
                             {.name = "--pooling",
                              .value = "POOLING",
                              .help = "sum (the default), mean, max or none"},
                             {.name = "--padding-id",
                              .value = "N",
                              .help = "an id that adds nothing and is not counted; it may be -1"},
                             CLI_DEVICE_OPTION,
                             CLI_BIND_OPTION,
                             CLI_MAP_OPTION,
                             {0}},
    .run = run_command,
};
