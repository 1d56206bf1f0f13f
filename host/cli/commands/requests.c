#include "host/cli/commands/requests.h"

#include "host/base/memory.h"
#include "host/cli/planning.h"
#include "host/plugin/names.h"

#include <inttypes.h>
#include <stdlib.h>

static const char *const part_suffixes[CLI_PARTS] = {".indices", ".offsets", ".weights"};

embq_status cli_check_part(const embq_tensor *tensor, int part) {
  const bool right_dtype =
      part == CLI_WEIGHTS ? embq_tensor_has_floats(tensor) : embq_tensor_has_integers(tensor);
  if (!right_dtype || tensor->rank != 1)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' is %s, but must be 1-D, of %s", tensor->name,
                     embq_tensor_to_text(tensor).text, part == CLI_WEIGHTS ? "floats" : "integers");
  if (part == CLI_OFFSETS && tensor->rows == 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' is empty, but there is one more offset than bags",
                     tensor->name);
  return EMBQ_OK;
}

static embq_status add_request(cli_requests *requests, const embq_stored_table *table,
                               const char *name) {
  cli_request asked = {.name = name, .table = table};
  for (int part = 0; part < CLI_PARTS; part++)
    EMBQ_TRY(
        embq_safetensors_find(&requests->batch, name, part_suffixes[part], &asked.parts[part]));
  if (!asked.parts[CLI_INDICES] && !asked.parts[CLI_OFFSETS] && !asked.parts[CLI_WEIGHTS])
    return EMBQ_OK;
  for (int part = 0; part < CLI_PARTS; part++) {
    if (!asked.parts[part])
      continue;
    EMBQ_TRY(cli_check_part(asked.parts[part], part));
    requests->tensor_used[asked.parts[part] - requests->batch.tensors] = true;
  }
  if (!asked.parts[CLI_INDICES] || !asked.parts[CLI_OFFSETS])
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s%s' is missing", name,
                     part_suffixes[asked.parts[CLI_INDICES] ? CLI_OFFSETS : CLI_INDICES]);
  requests->items[requests->file.count] = asked;
  const int64_t rows = requests->feature.pooling == EMBQ_POOLING_NONE
                           ? asked.parts[CLI_INDICES]->rows
                           : asked.parts[CLI_OFFSETS]->rows - 1;
  cli_tensor_file_add(&requests->file, name, EMBQ_DTYPE_F32, rows, table->dim);
  requests->progress.total += embq_stored_bytes(table);
  return EMBQ_OK;
}

static embq_status list_requests(cli_requests *requests) {
  const int64_t tensors = requests->batch.count;
  if (tensors == 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it holds no tensors");
  EMBQ_TRY_ALLOC(requests->tensor_used, embq_alloc_array(tensors, sizeof *requests->tensor_used));
  EMBQ_TRY_ALLOC(requests->items, embq_alloc_array(tensors, sizeof *requests->items));
  EMBQ_TRY(cli_tensor_file_plan(&requests->file, tensors));
  const embq_manifest *manifest = &requests->checkpoint->manifest;
  for (int64_t index = 0; index < manifest->count; index++) {
    const embq_stored_table *table = &manifest->tables[index];
    EMBQ_TRY(add_request(requests, table, table->name));
    for (int64_t alias = 0; alias < table->alias_count; alias++)
      EMBQ_TRY(add_request(requests, table, table->aliases[alias]));
  }
  for (int64_t index = 0; index < tensors; index++)
    if (!requests->tensor_used[index])
      return EMBQ_FAIL(
          EMBQ_ERROR_FILE,
          "'%s' is not NAME.indices, NAME.offsets or NAME.weights for any table of '%s'",
          requests->batch.tensors[index].name, requests->checkpoint->path);
  return EMBQ_OK;
}

int64_t cli_offset_at(const embq_view *offsets, int64_t index) {
  return offsets->dtype == EMBQ_DTYPE_I64 ? ((const int64_t *)offsets->data)[index]
                                          : ((const int32_t *)offsets->data)[index];
}

embq_status cli_check_bags(const embq_view *offsets, int64_t ids) {
  for (int64_t bag = 0; bag + 1 < offsets->rows; bag++) {
    const int64_t begin = cli_offset_at(offsets, bag);
    const int64_t end = cli_offset_at(offsets, bag + 1);
    if (begin < 0 || end < begin || end > ids)
      return EMBQ_FAIL(EMBQ_ERROR_INDEX,
                       "bag %" PRId64 " has offsets %" PRId64 " and %" PRId64
                       ", which must not decrease or leave the %" PRId64 " ids",
                       bag, begin, end, ids);
  }
  return EMBQ_OK;
}

static embq_status check_bags(const cli_request *request, const embq_view *offsets) {
  const int64_t ids = request->parts[CLI_INDICES]->rows;
  EMBQ_TRY(cli_check_bags(offsets, ids));
  if (request->parts[CLI_WEIGHTS] && request->parts[CLI_WEIGHTS]->rows != ids)
    return EMBQ_FAIL_ARGUMENT("there are %" PRId64 " weights for %" PRId64 " ids",
                              request->parts[CLI_WEIGHTS]->rows, ids);
  return EMBQ_OK;
}

embq_status cli_requests_read_offsets(const cli_requests *requests, int64_t index,
                                      embq_buffer *buffer, embq_view *offsets) {
  const cli_request *request = &requests->items[index];
  const embq_tensor *tensor = request->parts[CLI_OFFSETS];
  EMBQ_TRY(embq_buffer_read(buffer, &requests->batch, tensor, 0, tensor->rows, offsets));
  EMBQ_TRY_AS(check_bags(request, offsets), "the batch for '%s'", request->name);
  return EMBQ_OK;
}

embq_status cli_read_ids(const embq_safetensors *batch, const embq_tensor *ids,
                         const embq_stored_table *table, int64_t first, int64_t count,
                         embq_buffer *buffer, embq_view *view) {
  embq_tensor tensor = *ids;
  if (strcmp(tensor.dtype_name, "U64") == 0 &&
      table->mapping.outline.rules.kind != EMBQ_MAPPING_NONE)
    embq_tensor_set_dtype(&tensor, "I64");
  return embq_buffer_read(buffer, batch, &tensor, first, count, view);
}

embq_status cli_requests_read_part(const cli_requests *requests, int64_t index, int part,
                                   int64_t first, int64_t count, embq_buffer *buffer,
                                   embq_view *view) {
  const cli_request *request = &requests->items[index];
  const embq_tensor *tensor = request->parts[part];
  return part == CLI_INDICES
             ? cli_read_ids(&requests->batch, tensor, request->table, first, count, buffer, view)
             : embq_buffer_read(buffer, &requests->batch, tensor, first, count, view);
}

/* It is allowed, but it is also what PyTorch's usual offsets, or lengths, look like. */
void cli_warn_of_unused_ids(const cli_request *request, const embq_view *offsets) {
  const int64_t first = cli_offset_at(offsets, 0);
  const int64_t last = cli_offset_at(offsets, offsets->rows - 1);
  const int64_t ids = request->parts[CLI_INDICES]->rows;
  if (first > 0 || last < ids)
    cli_say("warning: '%s.offsets' run from %" PRId64 " to %" PRId64 ", so some of the %" PRId64
            " ids are in no bag; the last offset must be the end of the last bag",
            request->name, first, last, ids);
}

void cli_note_unknown_keys(const cli_request *request, int64_t count) {
  if (count > 0)
    cli_say("%s: %" PRId64 " of the %" PRId64 " ids %s unknown", request->name, count,
            request->parts[CLI_INDICES]->rows, count == 1 ? "is" : "are");
}

embq_status cli_requests_read_options(cli_requests *requests, cli_call *call) {
  int pooling = EMBQ_POOLING_SUM;
  EMBQ_TRY(cli_get_choice(call, "--pooling", plugin_pooling_names, &pooling));
  requests->feature = (embq_feature){sizeof requests->feature, .pooling = (embq_pooling)pooling,
                                     .has_padding_id = cli_get(call, "--padding-id")};
  requests->load_flags = cli_get(call, "--map") ? EMBQ_LOAD_MAP : 0;
  requests->lookup_flags = cli_get(call, "--prefetch") ? EMBQ_LOOKUP_PREFETCH_PAGES : 0;
  EMBQ_TRY(cli_get_table_memory(call, &requests->hot_bytes));
  requests->progress.activity = "looking up";
  return cli_get_integer(call, "--padding-id", INT64_MIN, INT64_MAX, &requests->feature.padding_id);
}

embq_status cli_requests_open(cli_requests *requests, const char *checkpoint,
                              const cli_call *call) {
  EMBQ_TRY(embq_checkpoint_open(&requests->checkpoint, checkpoint));
  EMBQ_TRY(embq_safetensors_open(&requests->batch, cli_get(call, "--batch")));
  EMBQ_TRY_AS(list_requests(requests), "batch '%s'", requests->batch.file.path);
  return EMBQ_OK;
}

void cli_requests_close(cli_requests *requests) {
  cli_tensor_file_close(&requests->file);
  free(requests->items);
  free(requests->tensor_used);
  embq_safetensors_close(&requests->batch);
  embq_checkpoint_free(requests->checkpoint);
}

static void release_table(cli_server *server) {
  embq_lookup_free(server->lookup);
  embq_table_free(server->table);
  server->lookup = NULL;
  server->table = NULL;
}

embq_status cli_server_load(cli_server *server, const cli_requests *requests,
                            const embq_stored_table *table, const embq_plan *plan, int32_t rank) {
  release_table(server);
  EMBQ_TRY(embq_in_stored_table(embq_check_stored_rows(table), table));
  const embq_load_options options = {sizeof options,       server->device,
                                     requests->load_flags, .plan = plan,
                                     .rank = rank,         .hot_bytes = requests->hot_bytes};
  return embq_table_load(&server->table, requests->checkpoint, table->name, &options);
}

embq_status cli_server_stage(cli_server *server, embq_batch *batch, int64_t rows, int64_t dim) {
  embq_view *views[CLI_PARTS] = {&batch->indices, &batch->offsets, &batch->weights};
  for (int part = 0; part < CLI_PARTS; part++)
    EMBQ_TRY(embq_buffer_place(&server->device_inputs[part], server->device, views[part]));
  EMBQ_TRY(embq_lookup_workspace_size(server->lookup, batch->offsets.rows - 1, batch->indices.rows,
                                      &batch->workspace_bytes));
  embq_view workspace =
      embq_vector(NULL, EMBQ_DTYPE_U8, (int64_t)batch->workspace_bytes, server->device);
  EMBQ_TRY(embq_buffer_back(&server->workspace, &workspace));
  batch->workspace = workspace.data;
  batch->output = embq_matrix(NULL, EMBQ_DTYPE_F32, rows, dim, server->device);
  return embq_buffer_back(&server->device_output, &batch->output);
}

void cli_server_close(cli_server *server) {
  release_table(server);
  for (int part = 0; part < CLI_PARTS; part++) {
    embq_buffer_free(&server->inputs[part]);
    embq_buffer_free(&server->device_inputs[part]);
  }
  embq_buffer_free(&server->workspace);
  embq_buffer_free(&server->device_output);
}
