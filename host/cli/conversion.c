#include "host/cli/conversion.h"

#include "host/base/memory.h"
#include "host/base/text.h"

#include <inttypes.h>
#include <stdlib.h>

static embq_status read_format(const char *text, int64_t *value) {
  embq_format format;
  EMBQ_TRY(embq_format_parse(text, &format));
  *value = format;
  return EMBQ_OK;
}

embq_status cli_conversion_open(cli_conversion *conversion, cli_call *call) {
  EMBQ_TRY(cli_get_format(call, &conversion->usual_format));
  EMBQ_TRY(cli_rules_read(&conversion->selection, call, "--table", CLI_PATTERN_FIRST, read_format,
                          conversion->usual_format));
  EMBQ_TRY(cli_get_device(call, &conversion->device));
  EMBQ_TRY(embq_safetensors_open(&conversion->source, call->operand));
  const int64_t tensors = conversion->source.count;
  if (tensors == 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' holds no tensors", call->operand);
  EMBQ_TRY_ALLOC(conversion->tables, embq_alloc_array(tensors, sizeof *conversion->tables));
  EMBQ_TRY_ALLOC(conversion->inputs, embq_alloc_array(tensors, sizeof(embq_tensor *)));
  EMBQ_TRY_ALLOC(conversion->used, embq_alloc_array(tensors, sizeof *conversion->used));
  if (embq_safetensors_metadata(&conversion->source, "DCP_SHARDING_INFO"))
    cli_say(
        "warning: '%s' is from a distributed checkpoint, so it may hold only part of each table",
        call->operand);
  return cli_ties_read(&conversion->ties, &conversion->source);
}

bool cli_conversion_selects(cli_conversion *conversion, const embq_tensor *tensor,
                            embq_format *format) {
  const cli_rule *rule = cli_rules_find(&conversion->selection, tensor->name);
  const cli_aliases aliases = conversion->ties.of_tensor[tensor - conversion->source.tensors];
  for (int64_t alias = 0; alias < aliases.count; alias++) {
    const cli_rule *other = cli_rules_find(&conversion->selection, aliases.names[alias]);
    rule = rule ? rule : other;
  }
  *format = rule ? (embq_format)rule->value : conversion->usual_format;
  return rule || conversion->selection.count == 0;
}

void cli_conversion_use(cli_conversion *conversion, const embq_tensor *tensor) {
  conversion->used[tensor - conversion->source.tensors] = true;
}

embq_status cli_conversion_add(cli_conversion *conversion, const embq_tensor *tensor, int64_t dim,
                               embq_format format) {
  if (embq_row_bytes(format, dim) == 0)
    return EMBQ_ERROR_FILE;
  cli_conversion_use(conversion, tensor);
  conversion->inputs[conversion->count] = tensor;
  const cli_aliases aliases = conversion->ties.of_tensor[tensor - conversion->source.tensors];
  conversion->tables[conversion->count++] = (embq_stored_table){.name = tensor->name,
                                                                .aliases = aliases.names,
                                                                .alias_count = aliases.count,
                                                                .rows = tensor->rows,
                                                                .dim = dim,
                                                                .format = format};
  conversion->progress.total += tensor->bytes;
  return EMBQ_OK;
}

embq_status cli_conversion_check(const cli_conversion *conversion, const char *wanted) {
  EMBQ_TRY(cli_rules_check_matched(&conversion->selection, wanted));
  const embq_safetensors *source = &conversion->source;
  for (int64_t index = 0; index < source->count; index++)
    if (!conversion->used[index])
      cli_say("left out: %s, %s", source->tensors[index].name,
              embq_tensor_to_text(&source->tensors[index]).text);
  if (conversion->count == 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' has no %s", source->file.path, wanted);
  return EMBQ_OK;
}

static embq_status produce_and_count(void *context, int64_t index, int64_t first_row,
                                     const embq_view *rows) {
  cli_conversion *conversion = context;
  const embq_tensor *input = conversion->inputs[index];
  EMBQ_TRY(conversion->produce(conversion->context, index, first_row, rows));
  return cli_advance(&conversion->progress, input->bytes / input->rows * rows->rows);
}

embq_status cli_conversion_write(cli_conversion *conversion, const cli_call *call,
                                 const char *activity, embq_row_producer *produce, void *context) {
  const char *path = cli_get(call, "--output");
  conversion->progress.activity = activity;
  conversion->produce = produce;
  conversion->context = context;
  EMBQ_TRY(embq_checkpoint_write(path, conversion->tables, conversion->count, produce_and_count,
                                 conversion));
  int64_t total = 0;
  for (int64_t index = 0; index < conversion->count; index++) {
    const embq_stored_table *table = &conversion->tables[index];
    const int64_t bytes = table->rows * embq_stored_row_bytes(table);
    total += bytes;
    cli_say("%s: %" PRId64 " x %" PRId64 ", %s, %s", table->name, table->rows, table->dim,
            embq_format_name(table->format), embq_size_to_text(bytes).text);
  }
  cli_say("wrote %s on %s: %" PRId64 " table%s, %s from %s", path,
          embq_device_to_name(conversion->device).text, conversion->count,
          cli_plural(conversion->count), embq_size_to_text(total).text,
          embq_size_to_text(conversion->progress.total).text);
  return EMBQ_OK;
}

void cli_conversion_close(cli_conversion *conversion) {
  cli_rules_free(&conversion->selection);
  cli_ties_free(&conversion->ties);
  embq_safetensors_close(&conversion->source);
  free(conversion->tables);
  free(conversion->inputs);
  free(conversion->used);
  *conversion = (cli_conversion){0};
}
