#include "host/cli/commands/eval_trace.h"

#include "host/base/memory.h"
#include "host/base/text.h"
#include "host/cli/commands/requests.h"
#include "host/cli/planning.h"
#include "host/cli/rule_options.h"

#include <inttypes.h>
#include <stdlib.h>

#define ROW "  %10s  %12s  %8s  %8s  %10s  %16s"

static const double USUAL_SHARES[] = {0.001, 0.003, 0.01, 0.03, 0.1, 0.3};

/* The rows that one table's ids have, in order. */
typedef struct trace {
  int64_t *rows;
  int64_t count;
  int64_t capacity;
  int64_t unknown;    /* ids that the mapping lacks */
  bool is_named;      /* by any batch */
  embq_table *mapped; /* on meta, if the table has a mapping */
} trace;

typedef struct trace_run {
  embq_checkpoint *checkpoint;
  const char **paths;
  int64_t *sizes;
  int64_t size_count;
  int64_t refresh_ids;
  bool has_padding_id;
  int64_t padding_id;
  trace *traces; /* for each stored table */
  embq_safetensors batch;
  embq_buffer ids;
  json_t *tables;
} trace_run;

/* A rank reads all of a mapping, even with no rows. */
static embq_status load_mapping(const trace_run *run, const embq_stored_table *table,
                                embq_table **mapped) {
  const embq_plan_table planned = cli_table_to_plan(table, EMBQ_PLACE_REPLICATE);
  const embq_plan_options planning = {sizeof planning, 1, .flags = EMBQ_PLAN_SEPARATE_LOOKUPS};
  embq_plan *plan;
  EMBQ_TRY(embq_plan_create(&plan, &planned, 1, &planning));
  const embq_load_options options = {sizeof options, embq_meta(), .plan = plan};
  const embq_status status = embq_table_load(mapped, run->checkpoint, table->name, &options);
  embq_plan_free(plan);
  return status;
}

/* Narrows a range of a request's ids to those that are in its bags. */
static embq_status find_used_ids(trace_run *run, const cli_request *request, int64_t *first,
                                 int64_t *end) {
  const embq_tensor *tensor = request->parts[CLI_OFFSETS];
  embq_view offsets;
  EMBQ_TRY(cli_check_part(tensor, CLI_OFFSETS));
  EMBQ_TRY(embq_buffer_read(&run->ids, &run->batch, tensor, 0, tensor->rows, &offsets));
  EMBQ_TRY_AS(cli_check_bags(&offsets, *end), "'%s'", tensor->name);
  cli_warn_of_unused_ids(request, &offsets);
  *first = cli_offset_at(&offsets, 0);
  *end = cli_offset_at(&offsets, offsets.rows - 1);
  return EMBQ_OK;
}

static embq_status add_ids(trace_run *run, const cli_request *request) {
  const embq_stored_table *table = request->table;
  const embq_tensor *tensor = request->parts[CLI_INDICES];
  trace *own = &run->traces[table - run->checkpoint->manifest.tables];
  const bool has_mapping = table->mapping.outline.rules.kind != EMBQ_MAPPING_NONE;
  int64_t first = 0;
  int64_t end = tensor->rows;
  own->is_named = true;
  EMBQ_TRY(cli_check_part(tensor, CLI_INDICES));
  if (request->parts[CLI_OFFSETS])
    EMBQ_TRY(find_used_ids(run, request, &first, &end));
  if (first == end)
    return EMBQ_OK;
  embq_view ids;
  EMBQ_TRY(cli_read_ids(&run->batch, tensor, table, first, end - first, &run->ids, &ids));
  EMBQ_TRY_ALLOC_MORE(own->rows, own->count + ids.rows, &own->capacity);
  int64_t *rows = own->rows + own->count;
  const embq_view found = embq_vector(rows, EMBQ_DTYPE_I64, ids.rows, embq_cpu());
  if (has_mapping && !own->mapped)
    EMBQ_TRY(load_mapping(run, table, &own->mapped));
  if (has_mapping)
    EMBQ_TRY(embq_table_find_rows(own->mapped, &ids, &found, NULL));
  for (int64_t index = 0; index < ids.rows; index++) {
    const int64_t id = cli_offset_at(&ids, index);
    const int64_t row = has_mapping ? rows[index] : id;
    const bool is_padding = run->has_padding_id && id == run->padding_id;
    own->unknown += !is_padding && has_mapping && row < 0;
    if (is_padding || (has_mapping && row < 0))
      continue;
    if (row < 0 || row >= table->rows)
      return EMBQ_FAIL(EMBQ_ERROR_INDEX,
                       "id %" PRId64 " at %s[%" PRId64 "] is outside the table's %" PRId64 " rows",
                       id, tensor->name, first + index, table->rows);
    own->rows[own->count++] = row;
  }
  return EMBQ_OK;
}

/* `name` is the tensor's, without its suffix. */
static embq_status add_request(trace_run *run, const embq_tensor *tensor, const char *name) {
  const char *suffix = tensor->name + strlen(name);
  const int64_t index = embq_name_index_find(&run->checkpoint->manifest.names, name);
  if (strcmp(suffix, ".offsets") == 0 || strcmp(suffix, ".weights") == 0)
    return EMBQ_OK;
  if (index < 0 || strcmp(suffix, ".indices") != 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' is not NAME.indices for any table of '%s'",
                     tensor->name, run->checkpoint->path);
  cli_request request = {name, &run->checkpoint->manifest.tables[index], {tensor}};
  EMBQ_TRY(embq_safetensors_find(&run->batch, name, ".offsets", &request.parts[CLI_OFFSETS]));
  EMBQ_TRY_AS(add_ids(run, &request), "table '%s'", name);
  return EMBQ_OK;
}

static embq_status add_tensor(trace_run *run, const embq_tensor *tensor) {
  char *name;
  EMBQ_TRY_ALLOC(name, embq_copy_text(tensor->name));
  char *suffix = strrchr(name, '.');
  *(suffix ? suffix : name) = '\0';
  const embq_status status = add_request(run, tensor, name);
  free(name);
  return status;
}

static embq_status read_batch(trace_run *run, const char *path) {
  EMBQ_TRY(embq_safetensors_open(&run->batch, path));
  for (int64_t index = 0; index < run->batch.count; index++)
    EMBQ_TRY_AS(add_tensor(run, &run->batch.tensors[index]), "trace '%s'", path);
  embq_safetensors_close(&run->batch);
  run->batch = (embq_safetensors){0};
  return EMBQ_OK;
}

static embq_status measure(const embq_stored_table *table, int64_t hot_bytes, size_t *bytes) {
  const embq_table_options options = {sizeof options, table->format, .device = embq_cuda(0),
                                      .hot_bytes = hot_bytes};
  return embq_table_memory_size(table->rows, table->dim, &options, bytes, NULL);
}

/* A usual size may be too small for any hot row, and is then left out. */
static embq_status replay_at(const trace_run *run, const embq_stored_table *table, const trace *own,
                             int64_t hot_bytes, json_t **results) {
  size_t bytes;
  const embq_status measured = measure(table, hot_bytes, &bytes);
  if (measured != EMBQ_OK || hot_bytes == 0)
    return run->size_count > 0 ? measured : EMBQ_OK;
  const embq_view rows = embq_vector(own->rows, EMBQ_DTYPE_I64, own->count, embq_cpu());
  const embq_trace_options options = {sizeof options, table->rows, table->dim,
                                      table->format,  hot_bytes,   run->refresh_ids};
  embq_trace_result result = {.struct_size = sizeof result};
  EMBQ_TRY(embq_replay_trace(&rows, &options, &result));
  if (run->tables)
    *results = embq_json_append(
        *results, json_pack("{s:I, s:I, s:f, s:f, s:f}", "hot_bytes", (json_int_t)bytes, "hot_rows",
                            (json_int_t)result.slots, "hit_rate", result.hit_rate, "fixed_hit_rate",
                            result.fixed_hit_rate, "fill_rate", result.fill_rate));
  else
    cli_print("  %10s  %12" PRId64 "  %7.2f%%  %7.1f%%  %9.1f%%  %16.2f",
              embq_size_to_text((int64_t)bytes).text, result.slots,
              100.0 * (double)result.slots / (double)table->rows, 100 * result.hit_rate,
              100 * result.fixed_hit_rate, 100 * result.fill_rate);
  return EMBQ_OK;
}

static embq_status show_table(trace_run *run, const embq_stored_table *table, const trace *own) {
  size_t whole;
  EMBQ_TRY(measure(table, 0, &whole));
  if (!run->tables) {
    cli_print("%s: %" PRId64 " x %" PRId64 ", %s, %s on a GPU, %" PRId64 " ids", table->name,
              table->rows, table->dim, embq_format_name(table->format),
              embq_size_to_text((int64_t)whole).text, own->count);
    cli_print(ROW, "GPU size", "hot rows", "of all", "hit rate", "best fixed", "fills in 100 ids");
  }
  json_t *results = json_array();
  embq_status status = EMBQ_OK;
  const int64_t count = run->size_count ? run->size_count : EMBQ_COUNT_OF(USUAL_SHARES) + 1;
  for (int64_t index = 0; index < count && status == EMBQ_OK; index++)
    status = replay_at(run, table, own,
                       run->size_count     ? run->sizes[index]
                       : index + 1 < count ? (int64_t)(USUAL_SHARES[index] * (double)whole)
                                           : (int64_t)whole,
                       &results);
  json_t *entry =
      json_pack("{s:s, s:I, s:I, s:o}", "name", table->name, "rows", (json_int_t)table->rows, "ids",
                (json_int_t)own->count, "results", results);
  if (run->tables && entry && json_array_append(run->tables, entry) != 0)
    status = EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu");
  json_decref(entry);
  return status == EMBQ_OK && !entry ? EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu")
                                     : status;
}

static void warn_of_gaps(const trace_run *run, const char *name, const trace *own) {
  if (own->unknown > 0)
    cli_say("warning: table '%s' lacks %" PRId64 " of the trace's ids, which are left out", name,
            own->unknown);
  if (own->is_named && own->count < 2)
    cli_say("warning: table '%s' is left out, since fewer than two of its ids read a row", name);
  else if (own->is_named && run->refresh_ids > own->count / 2)
    cli_say("warning: table '%s' has %" PRId64 " ids, so no refresh comes in their first half",
            name, own->count);
}

static embq_status parse_hot(const char *word, void *sizes, int64_t index) {
  return embq_parse_size(word, (int64_t *)sizes + index)
             ? EMBQ_OK
             : EMBQ_FAIL_ARGUMENT("--hot takes sizes such as 100MB,1GiB, not '%s'", word);
}

static embq_status read_options(trace_run *run, cli_call *call) {
  static const char *const others[] = {"--table",     "--sample", "--seed",  "--formats",
                                       "--gpu-bytes", "--expect", "--ranks", NULL};
  for (const char *const *other = others; *other; other++)
    if (cli_get(call, *other))
      return CLI_FAIL_USAGE(call, "%s does not go with --trace", *other);
  run->has_padding_id = cli_get(call, "--padding-id");
  EMBQ_TRY(cli_get_integer(call, "--padding-id", INT64_MIN, INT64_MAX, &run->padding_id));
  EMBQ_TRY(cli_get_integer(call, "--refresh-ids", 1, INT64_MAX, &run->refresh_ids));
  const char *sizes = cli_get(call, "--hot");
  if (!sizes)
    return EMBQ_OK;
  EMBQ_TRY_ALLOC(run->sizes, embq_alloc_array((int64_t)strlen(sizes) + 1, sizeof *run->sizes));
  return cli_read_list(call, sizes, parse_hot, run->sizes, &run->size_count);
}

static embq_status show_all(trace_run *run, cli_call *call) {
  EMBQ_TRY(read_options(run, call));
  EMBQ_TRY_AS(embq_checkpoint_open(&run->checkpoint, call->operand),
              "--trace takes a checkpoint, whose tables may be on meta unless they have keys");
  const embq_manifest *manifest = &run->checkpoint->manifest;
  EMBQ_TRY_ALLOC(run->traces, embq_alloc_array(manifest->count, sizeof *run->traces));
  int64_t files;
  EMBQ_TRY(cli_get_all(call, "--trace", &run->paths, &files));
  for (int64_t index = 0; index < files; index++)
    EMBQ_TRY(read_batch(run, run->paths[index]));
  if (cli_get(call, "--json"))
    EMBQ_TRY_ALLOC(run->tables, json_array());
  int64_t shown = 0;
  for (int64_t index = 0; index < manifest->count; index++) {
    const embq_stored_table *table = &manifest->tables[index];
    warn_of_gaps(run, table->name, &run->traces[index]);
    if (run->traces[index].count < 2)
      continue;
    if (shown++ > 0 && !run->tables)
      cli_print("%s", "");
    EMBQ_TRY_AS(show_table(run, table, &run->traces[index]), "table '%s'", table->name);
  }
  if (shown == 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "the trace has fewer than two ids that read a row of any table");
  return run->tables ? cli_print_json(json_pack("{s:O}", "tables", run->tables)) : EMBQ_OK;
}

embq_status cli_eval_trace(cli_call *call) {
  trace_run run = {0};
  const embq_status status = show_all(&run, call);
  for (int64_t index = 0; run.traces && index < run.checkpoint->manifest.count; index++) {
    free(run.traces[index].rows);
    embq_table_free(run.traces[index].mapped);
  }
  json_decref(run.tables);
  embq_buffer_free(&run.ids);
  embq_safetensors_close(&run.batch);
  embq_checkpoint_free(run.checkpoint);
  free(run.traces);
  free(run.sizes);
  free(run.paths);
  return status;
}
