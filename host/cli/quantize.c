#include "host/cli/buffer.h"
#include "host/cli/conversion.h"
#include "host/io/draft.h"
#include "host/io/stored_observer.h"

typedef struct quantize_run {
  cli_conversion conversion;
  embq_method method;
  embq_observer *observer; /* for a piece of a table that was saved with one */
  cli_buffer values;
  cli_buffer device_values;
  cli_buffer device_rows;
} quantize_run;

static embq_status choose_tensors(cli_conversion *conversion, const char *path) {
  EMBQ_TRY(cli_conversion_open_tensors(conversion, path));
  for (int64_t index = 0; index < conversion->source.count; index++) {
    const embq_tensor *tensor = &conversion->source.tensors[index];
    cli_choice choice = {0};
    if (embq_tensor_is_float_matrix(tensor) && tensor->columns > 0)
      EMBQ_TRY(cli_conversion_choose_tensor(conversion, tensor, &choice));
    if (choice.is_selected)
      EMBQ_TRY_AS(cli_conversion_add(conversion, tensor, tensor->columns, choice), "tensor '%s'",
                  tensor->name);
  }
  return cli_conversion_check(conversion, "2-D float tensor");
}

/* NONE for a format that has codes. */
static embq_dtype float_dtype(embq_format format) {
  return format == EMBQ_FORMAT_FP32   ? EMBQ_DTYPE_F32
         : format == EMBQ_FORMAT_FP16 ? EMBQ_DTYPE_F16
         : format == EMBQ_FORMAT_BF16 ? EMBQ_DTYPE_BF16
                                      : EMBQ_DTYPE_NONE;
}

/* Every table is kept, since the output may be the input's own folder. */
static embq_status choose_stored_tables(cli_conversion *conversion, const char *path) {
  EMBQ_TRY(cli_conversion_open_checkpoint(conversion, path));
  for (int64_t index = 0; index < conversion->draft.count; index++) {
    embq_stored_table *table = &conversion->draft.tables[index];
    cli_choice choice;
    EMBQ_TRY(cli_conversion_choose(conversion, table, &choice));
    if (choice.is_selected && float_dtype(table->format) != EMBQ_DTYPE_NONE)
      table->format = choice.format;
    else if (choice.is_selected)
      cli_say("%s: left as it is, since it is already %s", table->name,
              embq_format_name(table->format));
    embq_format trained;
    if (table->format != conversion->checkpoint->manifest.tables[index].format &&
        embq_stored_observer_format(table, &trained))
      cli_say(trained == table->format
                  ? "%s: within the ranges of its observer, for %s"
                  : "warning: %s was trained for %s, so its observer is not used",
              table->name, embq_format_name(trained));
    if (choice.is_meta)
      embq_draft_drop_rows(&conversion->draft, index);
  }
  return cli_conversion_check(conversion, "table");
}

static embq_status read_values(quantize_run *run, int64_t index, int64_t first_row, int64_t rows,
                               embq_view *values) {
  const cli_conversion *conversion = &run->conversion;
  if (!conversion->checkpoint)
    return cli_buffer_read(&run->values, &conversion->source, conversion->inputs[index].tensor,
                           first_row, rows, values);
  const embq_stored_table *stored = &conversion->checkpoint->manifest.tables[index];
  *values = embq_matrix(NULL, float_dtype(stored->format), rows, stored->dim, embq_cpu());
  EMBQ_TRY(cli_buffer_back(&run->values, values));
  return embq_checkpoint_read_rows(conversion->checkpoint, stored, first_row, rows, values->data);
}

static embq_status load_observer(quantize_run *run, const embq_stored_table *table,
                                 int64_t first_row, int64_t rows) {
  embq_observer_free(run->observer);
  run->observer = NULL;
  embq_observer_settings settings = {.struct_size = sizeof settings};
  if (!embq_stored_observer_format(table, &settings.format) || settings.format != table->format)
    return EMBQ_OK;
  EMBQ_TRY(embq_observer_create(&run->observer, 0, 0, run->conversion.device, &settings));
  const embq_load_options options = {sizeof options,
                                     .region = &(embq_region){first_row, rows, 0, table->dim}};
  return embq_observer_load(run->observer, run->conversion.checkpoint, table->name, &options);
}

static embq_status quantize_piece(void *context, int64_t index, int64_t first_row,
                                  const embq_view *rows) {
  quantize_run *run = context;
  const cli_conversion *conversion = &run->conversion;
  const embq_stored_table *table = &conversion->draft.tables[index];
  const embq_checkpoint *checkpoint = conversion->checkpoint;
  if (checkpoint && checkpoint->manifest.tables[index].format == table->format)
    return embq_checkpoint_read_rows(checkpoint, &checkpoint->manifest.tables[index], first_row,
                                     rows->rows, rows->data);
  EMBQ_TRY(load_observer(run, table, first_row, rows->rows));
  const embq_quantize_options options = {.struct_size = sizeof options,
                                         .format = table->format,
                                         .method = run->method,
                                         .name = table->name,
                                         .first_row = first_row,
                                         .observer = run->observer};
  embq_view values;
  EMBQ_TRY(read_values(run, index, first_row, rows->rows, &values));
  if (conversion->device.kind == EMBQ_DEVICE_CPU)
    return embq_quantize(&values, rows, &options, NULL);
  embq_view device_rows = *rows;
  device_rows.device = conversion->device;
  EMBQ_TRY(cli_buffer_back(&run->device_rows, &device_rows));
  EMBQ_TRY(cli_buffer_place(&run->device_values, conversion->device, &values));
  EMBQ_TRY(embq_quantize(&values, &device_rows, &options, NULL));
  return embq_copy(&device_rows, rows, NULL);
}

static embq_status quantize(quantize_run *run, cli_call *call) {
  static const char *const methods[] = {[EMBQ_METHOD_MINMAX] = "minmax", NULL};
  int method = EMBQ_METHOD_MINMAX;
  EMBQ_TRY(cli_get_choice(call, "--method", methods, &method));
  run->method = (embq_method)method;
  EMBQ_TRY(cli_conversion_read_options(&run->conversion, call));
  EMBQ_TRY(embq_path_is_folder(call->operand)
               ? choose_stored_tables(&run->conversion, call->operand)
               : choose_tensors(&run->conversion, call->operand));
  return cli_conversion_write(&run->conversion, call, "quantizing", quantize_piece, run);
}

static embq_status run_command(cli_call *call) {
  quantize_run run = {0};
  const embq_status status = quantize(&run, call);
  cli_conversion_close(&run.conversion);
  embq_observer_free(run.observer);
  cli_buffer_free(&run.values);
  cli_buffer_free(&run.device_values);
  cli_buffer_free(&run.device_rows);
  return status;
}

const cli_command cli_quantize = {
    .name = "quantize",
    .operand = "SRC",
    .summary = "Quantize the float tables of a safetensors file or a checkpoint",
    .details =
        "It takes every 2-D tensor of F64, F32, F16 or BF16, or those that a --table matches,\n"
        "and lists the rest. For a name with '=' in it, give the format too.\n"
        "Where several --table match, an exact name wins, and otherwise the last one.\n"
        "Of a checkpoint it keeps every table, and leaves those that have codes as they are.\n"
        "The source is streamed, so it may be larger than memory. With --device meta it\n"
        "reads only headers, and writes the tables' shapes and sizes.\n\n"
        "Example:\n"
        "  embq quantize model.safetensors -o model.embq --format int4 \\\n"
        "      --table '*embeddings*' --table '*position*=fp16'",
    .options =
        (const cli_option[]){CLI_CHECKPOINT_OUTPUT_OPTION,
                             {.name = "--format",
                              .value = "FORMAT",
                              .help = "int8 (the default), int8h, int4, int2, fp16, bf16 or fp32"},
                             {.name = "--method",
                              .value = "METHOD",
                              .help = "minmax (the default): each row's own range, as in PyTorch"},
                             CLI_CONVERSION_OPTIONS,
                             {0}},
    .run = run_command,
};
