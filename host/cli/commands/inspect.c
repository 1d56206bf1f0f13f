#include "host/base/interrupt.h"
#include "host/base/text.h"
#include "host/checkpoint/manifest/manifest_v2.h"
#include "host/checkpoint/manifest/stored_optimizer.h"
#include "host/checkpoint/read/checkpoint_read.h"
#include "host/cli/command.h"
#include "host/cli/console.h"
#include "host/cli/source_options.h"
#include "host/source/source_notes.h"

#include <inttypes.h>

#define TABLE_ROW "%12s  %6s  %-6s  %10s  %6s  %s"

static void print_table(const json_t *table) {
  char rows[24];
  char dim[24];
  char shards[24] = "meta";
  if (!json_is_true(json_object_get(table, "meta")))
    (void)snprintf(shards, sizeof shards, "%" PRId64,
                   embq_max(1, embq_json_length(json_object_get(table, "shards"))));
  (void)snprintf(rows, sizeof rows, "%lld", json_integer_value(json_object_get(table, "rows")));
  (void)snprintf(dim, sizeof dim, "%lld", json_integer_value(json_object_get(table, "dim")));
  cli_print(TABLE_ROW, rows, dim, json_string_value(json_object_get(table, "format")),
            embq_size_to_text(json_integer_value(json_object_get(table, "bytes"))).text, shards,
            json_string_value(json_object_get(table, "name")));
  const json_t *aliases = json_object_get(table, "aliases");
  for (int64_t alias = 0; alias < embq_json_length(aliases); alias++)
    cli_print(TABLE_ROW, "", "", "", "", "alias", json_string_value(embq_json_at(aliases, alias)));
}

static void print_report(const json_t *report) {
  const json_t *tables = json_object_get(report, "tables");
  const int64_t count = embq_json_length(tables);
  int64_t bytes = 0;
  cli_print(TABLE_ROW, "rows", "dim", "format", "size", "shards", "name");
  for (int64_t index = 0; index < count; index++) {
    print_table(embq_json_at(tables, index));
    bytes = embq_capped_add(
        bytes, json_integer_value(json_object_get(embq_json_at(tables, index), "bytes")));
  }
  cli_print("%" PRId64 " table%s, %s", count, embq_plural(count), embq_size_to_text(bytes).text);
}

static embq_status show(json_t *report, bool as_json) {
  if (as_json || !report)
    return cli_print_json(report);
  print_report(report);
  json_decref(report);
  return EMBQ_OK;
}

static json_t *describe_stored(const embq_manifest *manifest, int64_t index) {
  const embq_stored_table *table = &manifest->tables[index];
  json_t *entry = embq_json_put(embq_stored_table_to_json(manifest, index, false), "bytes",
                                json_integer(embq_stored_bytes(table)));
  if (table->mapping.outline.rules.kind == EMBQ_MAPPING_NONE)
    return entry;
  embq_stored_mapping latest = {.outline = table->mapping.outline};
  latest.outline.count = embq_count_stored_entries(manifest, table);
  return embq_json_put(entry, "mapping", embq_stored_mapping_to_json(&latest));
}

static embq_status show_optimizer(const embq_stored_table *table) {
  embq_stored_optimizer settings;
  EMBQ_TRY(embq_read_stored_optimizer(table, &settings));
  cli_print("%s: trained by %s for %" PRId64 " step%s", table->name,
            embq_optimizer_names[settings.kind], settings.steps, embq_plural(settings.steps));
  return EMBQ_OK;
}

static embq_status show_checkpoint(const embq_checkpoint *checkpoint, bool as_json) {
  const embq_manifest *manifest = &checkpoint->manifest;
  embq_checkpoint_info info = {.struct_size = sizeof info};
  EMBQ_TRY(embq_checkpoint_get_info(checkpoint, &info));
  json_t *tables = json_array();
  for (int64_t index = 0; index < embq_checkpoint_count(checkpoint); index++)
    tables = embq_json_append(tables, describe_stored(manifest, index));
  EMBQ_TRY(show(json_pack("{s:o, s:I, s:I, s:I}", "tables", tables, "version",
                          (json_int_t)info.version, "deltas", (json_int_t)info.delta_count,
                          "delta_bytes", (json_int_t)info.delta_bytes),
                as_json));
  for (const embq_stored_table *table = manifest->tables;
       !as_json && table < manifest->tables + manifest->count; table++) {
    if (table->mapping.outline.rules.kind != EMBQ_MAPPING_NONE)
      cli_print("%s: %s", table->name, embq_stored_mapping_to_text(manifest, table).text);
    if (embq_has_stored_optimizer(table))
      EMBQ_TRY(show_optimizer(table));
  }
  int64_t remainder_bytes = 0;
  for (int64_t index = embq_checkpoint_count(checkpoint); index < manifest->count; index++)
    remainder_bytes += embq_stored_bytes(&manifest->tables[index]);
  if (!as_json && remainder_bytes > 0)
    cli_print("their remainders take a further %s", embq_size_to_text(remainder_bytes).text);
  if (!as_json && info.delta_count > 0)
    cli_print("version %" PRId64 ", with %" PRId64 " delta%s in %s", info.version, info.delta_count,
              embq_plural(info.delta_count), embq_size_to_text(info.delta_bytes).text);
  return EMBQ_OK;
}

static json_t *describe_shards(const embq_source *source, const embq_assembly *assembly) {
  json_t *shards = json_array();
  for (int64_t index = 0; assembly->is_distributed && index < assembly->shard_count; index++) {
    const embq_region *region = &assembly->shards[index].region;
    /* NULL if the name is not UTF-8, and then it is left out. */
    json_t *file =
        json_string(embq_path_name(source->files[assembly->shards[index].file].file.path));
    shards = embq_json_append(shards, json_pack("{s:I, s:I, s:I, s:I, s:o*}", "first_row",
                                                (json_int_t)region->first_row, "rows",
                                                (json_int_t)region->rows, "first_column",
                                                (json_int_t)region->first_column, "columns",
                                                (json_int_t)region->columns, "file", file));
  }
  return shards;
}

static const char *format_of(const embq_tensor *tensor) {
  if (tensor->dtype == EMBQ_DTYPE_NONE)
    return embq_tensor_is_fp8(tensor) ? "fp8" : "fp64";
  for (embq_format format = 0; embq_format_name(format); format++)
    if (embq_format_dtype(format) == tensor->dtype)
      return embq_format_name(format);
  return "";
}

static json_t *describe_table(const embq_source *source, const embq_tensor *tensor,
                              const embq_tensor_aliases *names) {
  json_t *aliases = json_array();
  for (int64_t alias = 0; alias < names->alias_count; alias++)
    aliases = embq_json_append(aliases, json_string(names->aliases[alias]));
  const embq_given_tensor given = embq_given_as(source, tensor);
  return json_pack("{s:s, s:I, s:I, s:s, s:I, s:o, s:o}", "name",
                   given.table_name ? given.table_name : tensor->name, "rows",
                   (json_int_t)tensor->rows, "dim",
                   (json_int_t)(given.is_quantized ? given.dim : tensor->columns), "format",
                   given.is_quantized ? embq_format_name(given.format) : format_of(tensor), "bytes",
                   (json_int_t)tensor->bytes, "aliases", aliases, "shards",
                   describe_shards(source, embq_assembly_of(source, tensor)));
}

static embq_status check_source(const embq_source *source) {
  const embq_tracker notes = {.watcher = cli_watcher(NULL)};
  embq_note_warnings(&notes, source);
  if (source->files && source->files->is_npy && source->count == 1 &&
      !embq_tensor_is_float_matrix(source->tensors))
    return embq_refuse_source(source, "2-D float tensor");
  for (const embq_tensor *tensor = source->tensors; tensor < source->tensors + source->count;
       tensor++) {
    if (embq_tensor_is_float_matrix(tensor)) {
      EMBQ_TRY(embq_source_check_overlaps(source, tensor));
      embq_note_if_assembled(&notes, source, tensor);
    }
  }
  embq_warn_if_unconfirmed(&notes, source, NULL);
  return EMBQ_OK;
}

static bool is_other(const embq_source *source, const embq_tensor *tensor) {
  const embq_given_tensor given = embq_given_as(source, tensor);
  return !embq_tensor_is_float_matrix(tensor) && !given.is_quantized && !given.is_companion;
}

static embq_status show_source(const embq_source *source, bool as_json) {
  EMBQ_TRY(check_source(source));
  json_t *tables = json_array();
  json_t *others = json_array();
  for (int64_t index = 0; index < source->count; index++) {
    const embq_tensor *tensor = &source->tensors[index];
    EMBQ_TRY(embq_check_interrupt());
    if (is_other(source, tensor))
      others = embq_json_append(others, json_pack("{s:s, s:s, s:O}", "name", tensor->name, "dtype",
                                                  tensor->dtype_name, "shape", tensor->shape));
    else if (!source->aliases[index].is_alias && !embq_given_as(source, tensor).is_companion)
      tables = embq_json_append(tables, describe_table(source, tensor, &source->aliases[index]));
  }
  EMBQ_TRY(show(json_pack("{s:o, s:o}", "tables", tables, "other_tensors", others), as_json));
  for (const embq_tensor *tensor = source->tensors; tensor < source->tensors + source->count;
       tensor++) {
    if (!is_other(source, tensor))
      continue;
    const embq_tensor_text shape = embq_tensor_to_text(tensor);
    if (!as_json)
      cli_print("not a table of floats: %s, %s", tensor->name, shape.text);
    const char *why = embq_why_no_table(tensor);
    if (why)
      cli_say("warning: %s, %s, is no table to quantize: %s", tensor->name, shape.text, why);
  }
  return EMBQ_OK;
}

static embq_status inspect(cli_source *opened, cli_call *call) {
  const bool as_json = cli_get(call, "--json");
  EMBQ_TRY(cli_source_open(opened, call));
  if (!opened->python.process) /* so there is nothing to clean up */
    cli_release_interrupts();
  const embq_source *source = opened->source;
  if (embq_check_one_meaning(source) != EMBQ_OK)
    cli_say("warning: this lists the checkpoint, but %s", embq_last_error());
  return source->checkpoint ? show_checkpoint(source->checkpoint, as_json)
                            : show_source(source, as_json);
}

static embq_status run_command(cli_call *call) {
  cli_source opened = {0};
  const embq_status status = inspect(&opened, call);
  cli_source_close(&opened);
  return status;
}

const cli_command cli_inspect = {
    .name = "inspect",
    .operand = "PATH",
    .summary = "List the tables of a checkpoint, or of any source that quantize reads",
    .details =
        "It reads headers only, so it is quick and does not verify rows: 'embq verify' does.\n"
        "Where a source's shards overlap, it also compares those rows, and it reads a\n"
        "file of word vectors to count them.\n\n"
        "Example:\n"
        "  embq inspect model.embq --json",
    .options = (const cli_option[]){CLI_SOURCE_OPTIONS, CLI_JSON_OPTION, {0}},
    .run = run_command,
};
