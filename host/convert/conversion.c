#include "host/convert/conversion.h"

#include "host/base/memory.h"
#include "host/base/text.h"
#include "host/checkpoint/manifest/blocks.h"
#include "host/checkpoint/manifest/pending_manifest.h"
#include "host/source/source_notes.h"

#include <inttypes.h>
#include <stdlib.h>

static embq_status read_format(const char *text, int64_t *value) {
  embq_format format;
  EMBQ_TRY(embq_format_parse(text, &format));
  *value = format;
  return EMBQ_OK;
}

embq_status cli_conversion_read_options(cli_conversion *conversion, cli_call *call) {
  EMBQ_TRY(cli_get_format(call, &conversion->usual_format));
  EMBQ_TRY(cli_rules_read(&conversion->selection, call, "--table", CLI_PATTERN_FIRST, read_format,
                          CLI_NO_FORMAT));
  EMBQ_TRY(cli_rules_read(&conversion->meta, call, "--meta", CLI_PATTERN_FIRST, NULL, 0));
  return cli_use_device(call, &conversion->device);
}

embq_status cli_conversion_open_tensors(cli_conversion *conversion, const char *path) {
  bool is_checkpoint = false;
  EMBQ_TRY(embq_path_is_checkpoint(path, &is_checkpoint));
  if (is_checkpoint)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' is a folder that holds a checkpoint already", path);
  EMBQ_TRY(cli_open_source(&conversion->source, &conversion->aliases, path));
  const int64_t tensors = conversion->source.count;
  EMBQ_TRY_ALLOC(conversion->inputs, embq_alloc_array(tensors, sizeof *conversion->inputs));
  EMBQ_TRY_ALLOC(conversion->used, embq_alloc_array(tensors, sizeof *conversion->used));
  return EMBQ_OK;
}

embq_status cli_conversion_open_checkpoint(cli_conversion *conversion, const char *path) {
  EMBQ_TRY(embq_checkpoint_open(&conversion->checkpoint, path));
  const embq_manifest *manifest = &conversion->checkpoint->manifest;
  EMBQ_TRY_ALLOC(conversion->inputs, embq_alloc_array(manifest->total, sizeof *conversion->inputs));
  for (int64_t index = 0; index < manifest->total; index++)
    conversion->inputs[index].row_bytes = embq_stored_row_bytes(&manifest->tables[index]);
  return embq_pending_copy(&conversion->pending, manifest);
}

embq_status cli_conversion_choose(cli_conversion *conversion, const embq_stored_table *table,
                                  cli_choice *choice) {
  const cli_rule *rule;
  const cli_rule *meta;
  EMBQ_TRY(cli_rules_find_any_name(&conversion->selection, table, &rule));
  EMBQ_TRY(cli_rules_find_any_name(&conversion->meta, table, &meta));
  const bool has_format = rule && rule->value != CLI_NO_FORMAT;
  *choice =
      (cli_choice){rule || meta || conversion->selection.count == 0,
                   meta || conversion->device.kind == EMBQ_DEVICE_META,
                   has_format ? (embq_format)rule->value : conversion->usual_format, has_format};
  return EMBQ_OK;
}

static const cli_tensor_aliases *aliases_of(const cli_conversion *conversion,
                                            const embq_tensor *tensor) {
  return &conversion->aliases.of_tensor[tensor - conversion->source.tensors];
}

static embq_stored_table named_after(const cli_conversion *conversion, const embq_tensor *tensor) {
  const cli_tensor_aliases *tie = aliases_of(conversion, tensor);
  return (embq_stored_table){
      .name = tensor->name, .aliases = tie->aliases, .alias_count = tie->alias_count};
}

embq_status cli_conversion_choose_tensor(cli_conversion *conversion, const embq_tensor *tensor,
                                         cli_choice *choice) {
  const embq_stored_table names = named_after(conversion, tensor);
  *choice = (cli_choice){0};
  return aliases_of(conversion, tensor)->is_alias
             ? EMBQ_OK
             : cli_conversion_choose(conversion, &names, choice);
}

embq_status cli_conversion_use(cli_conversion *conversion, const embq_tensor *tensor,
                               cli_choice choice) {
  conversion->used[tensor - conversion->source.tensors] = true;
  return choice.is_meta ? EMBQ_OK : embq_source_check_overlaps(&conversion->source, tensor);
}

embq_status cli_conversion_add(cli_conversion *conversion, const embq_tensor *tensor, int64_t dim,
                               cli_choice choice) {
  if (embq_row_bytes(choice.format, dim) == 0)
    return EMBQ_ERROR_FILE;
  embq_stored_table table = named_after(conversion, tensor);
  table.rows = tensor->rows;
  table.dim = dim;
  table.format = choice.format;
  table.is_meta = choice.is_meta;
  EMBQ_TRY(cli_conversion_use(conversion, tensor, choice));
  cli_say_if_assembled(&conversion->source, tensor);
  for (int64_t alias = 0; alias < table.alias_count; alias++) {
    EMBQ_TRY(
        cli_check_alias(&conversion->source, table.name, table.aliases[alias], !table.is_meta));
    const int64_t copy = embq_name_index_find(&conversion->source.names, table.aliases[alias]);
    if (copy >= 0)
      conversion->used[copy] = true;
  }
  conversion->inputs[conversion->pending.count] =
      (cli_input){tensor, tensor->bytes / embq_max(tensor->rows, 1), choice.has_own_format};
  return embq_pending_add(&conversion->pending, &table);
}

embq_status cli_conversion_check(const cli_conversion *conversion, const char *wanted) {
  EMBQ_TRY(cli_rules_check_matched(&conversion->selection, wanted));
  EMBQ_TRY(cli_rules_check_matched(&conversion->meta, wanted));
  const embq_source *source = &conversion->source;
  for (int64_t index = 0; index < source->count; index++)
    if (!conversion->used[index])
      cli_say("left out: %s, %s", source->tensors[index].name,
              embq_tensor_to_text(&source->tensors[index]).text);
  if (conversion->pending.count == 0 && !conversion->checkpoint)
    return cli_refuse_source(source, wanted);
  return embq_check_table_count(conversion->pending.count, EMBQ_ERROR_FILE);
}

static embq_status produce_in_pieces(void *context, int64_t index, int64_t first_row,
                                     const embq_view *rows) {
  cli_conversion *conversion = context;
  const int64_t step = embq_piece_rows(&conversion->pending.tables[index]);
  for (int64_t done = 0; done < rows->rows; done += step) {
    const embq_view piece =
        embq_matrix((uint8_t *)rows->data + done * rows->columns, rows->dtype,
                    embq_min(step, rows->rows - done), rows->columns, rows->device);
    EMBQ_TRY(conversion->produce(conversion->context, index, first_row + done, &piece));
    EMBQ_TRY(cli_advance(&conversion->progress, piece.rows * conversion->inputs[index].row_bytes));
  }
  return EMBQ_OK;
}

static void report(const cli_conversion *conversion, const char *path) {
  const embq_manifest *pending = &conversion->pending;
  int64_t bytes = 0;
  int64_t input_bytes = 0;
  for (int64_t index = 0; index < pending->count; index++) {
    const embq_stored_table *table = &pending->tables[index];
    bytes = embq_capped_add(bytes, embq_stored_bytes(table));
    input_bytes = embq_capped_add(input_bytes, table->rows * conversion->inputs[index].row_bytes);
    cli_say("%s: %" PRId64 " x %" PRId64 ", %s, %s%s", table->name, table->rows, table->dim,
            embq_format_name(table->format), embq_size_to_text(embq_stored_bytes(table)).text,
            table->is_meta ? ", meta: no rows are stored" : "");
    for (int64_t alias = 0; alias < table->alias_count; alias++)
      cli_say("%s: tied to %s", table->aliases[alias], table->name);
  }
  cli_say("wrote %s on %s: %" PRId64 " table%s, %s from %s", path,
          embq_device_to_name(conversion->device).text, pending->count, cli_plural(pending->count),
          embq_size_to_text(bytes).text, embq_size_to_text(input_bytes).text);
}

embq_status cli_conversion_write(cli_conversion *conversion, cli_call *call, const char *activity,
                                 embq_row_producer *produce, void *context) {
  if (!conversion->checkpoint && embq_path_is_folder(call->operand) &&
      embq_paths_are_one_file(cli_get(call, "--output"), call->operand))
    return CLI_FAIL_USAGE(
        call, "the output '%s' is the source, which a checkpoint there would hide", call->operand);
  conversion->progress.activity = activity;
  conversion->produce = produce;
  conversion->context = context;
  for (int64_t index = 0; index < conversion->pending.total; index++) {
    const embq_stored_table *table = &conversion->pending.tables[index];
    conversion->progress.total +=
        table->is_meta ? 0 : table->rows * conversion->inputs[index].row_bytes;
  }
  const embq_write_job job = {cli_get(call, "--output"), &conversion->pending,
                              produce_in_pieces,         conversion,
                              cli_get_save_flags(call),  .source = conversion->checkpoint};
  EMBQ_TRY(embq_checkpoint_write(&job));
  report(conversion, job.path);
  return EMBQ_OK;
}

void cli_conversion_close(cli_conversion *conversion) {
  cli_rules_free(&conversion->selection);
  cli_rules_free(&conversion->meta);
  cli_aliases_free(&conversion->aliases);
  embq_manifest_free(&conversion->pending);
  embq_source_close(&conversion->source);
  embq_checkpoint_free(conversion->checkpoint);
  free(conversion->inputs);
  free(conversion->used);
  *conversion = (cli_conversion){0};
}
