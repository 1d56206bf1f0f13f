#include "host/convert/budget.h"
#include "host/convert/float_tables.h"
#include "host/quantize/observer_settings.h"

typedef struct quantize_run {
  cli_conversion conversion;
  embq_method method;
  embq_observer *observer; /* for a piece of a table that was saved with one */
  cli_buffer values;
  cli_buffer device_values;
  cli_buffer device_rows;
} quantize_run;

static embq_status load_observer(quantize_run *run, const embq_stored_table *table,
                                 int64_t first_row, int64_t rows) {
  embq_observer_free(run->observer);
  run->observer = NULL;
  embq_observer_settings settings = {.struct_size = sizeof settings};
  if (!embq_stored_observer_format(table->attributes, &settings.format) ||
      settings.format != table->format)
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
  const embq_stored_table *table = &conversion->pending.tables[index];
  const embq_checkpoint *checkpoint = conversion->checkpoint;
  if (checkpoint && checkpoint->manifest.tables[index].format == table->format)
    return embq_checkpoint_read_rows(checkpoint, &checkpoint->manifest.tables[index], first_row,
                                     rows->rows, rows->data);
  EMBQ_TRY(load_observer(run, table, first_row, rows->rows));
  const embq_quantize_options options = {.struct_size = sizeof options,
                                         .format = table->format,
                                         .method = run->observer ? EMBQ_METHOD_MINMAX : run->method,
                                         .name = table->name,
                                         .first_row = first_row,
                                         .observer = run->observer};
  embq_view values;
  EMBQ_TRY(cli_read_floats(conversion, &run->values, index, first_row, rows->rows, &values));
  if (conversion->device.kind == EMBQ_DEVICE_CPU)
    return embq_quantize(&values, rows, &options, NULL);
  embq_view device_rows = *rows;
  device_rows.device = conversion->device;
  EMBQ_TRY(cli_buffer_back(&run->device_rows, &device_rows));
  EMBQ_TRY(cli_buffer_place(&run->device_values, conversion->device, &values));
  EMBQ_TRY(embq_quantize(&values, &device_rows, &options, NULL));
  return embq_copy(&device_rows, rows, NULL);
}

static void explain_stored_table(const quantize_run *run, int64_t index) {
  const embq_stored_table *table = &run->conversion.pending.tables[index];
  embq_format trained;
  if (table->format == run->conversion.checkpoint->manifest.tables[index].format ||
      !embq_stored_observer_format(table->attributes, &trained))
    return;
  if (trained != table->format)
    cli_say("warning: %s was trained for %s, so its observer is not used", table->name,
            embq_format_name(trained));
  else
    cli_say("%s: within the ranges of its observer, for %s%s", table->name,
            embq_format_name(trained),
            run->method == EMBQ_METHOD_MSE ? ", as it was trained, and so not by mse" : "");
}

static embq_status quantize(quantize_run *run, cli_call *call) {
  int64_t budget = 0;
  EMBQ_TRY(cli_get_method(call, &run->method));
  EMBQ_TRY(cli_get_size(call, "--budget", &budget));
  if (budget && cli_get(call, "--format"))
    return CLI_FAIL_USAGE(call, "--budget chooses the formats, so it does not go with --format; "
                                "fix a table's with --table GLOB=FORMAT");
  EMBQ_TRY(cli_conversion_read_options(&run->conversion, call));
  EMBQ_TRY(cli_choose_float_tables(&run->conversion, call->operand));
  if (budget)
    EMBQ_TRY(cli_fit_budget(&run->conversion, run->method, budget));
  for (int64_t index = 0; run->conversion.checkpoint && index < run->conversion.pending.count;
       index++)
    explain_stored_table(run, index);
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
    .summary = "Quantize the float tables of a model",
    .details = CLI_SOURCE_HELP
    "It takes every 2-D tensor of F64, F32, F16 or BF16, or those that a --table matches,\n"
    "and lists the rest. For a name with '=' in it, give the format too.\n"
    "Where several --table match, an exact name wins, and otherwise the last one.\n"
    "Of a checkpoint it keeps every table, and leaves those that have codes as they are.\n"
    "The source is streamed, so it may be larger than memory. With --device meta it\n"
    "reads only headers, and writes the tables' shapes and sizes.\n"
    "--budget picks the formats with the least sum of relative errors over all rows, as\n"
    "'embq eval' measures them.\n\n"
    "Examples:\n"
    "  embq quantize model/ -o model.embq --budget 80GB --method mse\n"
    "  embq quantize model.safetensors -o model.embq --format int4 \\\n"
    "      --table '*embeddings*' --table '*position*=fp16'",
    .options =
        (const cli_option[]){
            CLI_CHECKPOINT_OUTPUT_OPTION,
            {.name = "--format",
             .value = "FORMAT",
             .help = "int8 (the default), int8h, int4, int2, fp16, bf16 or fp32"},
            {.name = "--method",
             .value = "METHOD",
             .help = "minmax (the default), as in PyTorch, or mse: slower, with less error"},
            {.name = "--budget",
             .value = "SIZE",
             .help = "choose each table's format, so that all fit in this size"},
            CLI_CONVERSION_OPTIONS,
            {0}},
    .run = run_command,
};
