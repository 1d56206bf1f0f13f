#include "host/cli/buffer.h"
#include "host/cli/conversion.h"

typedef struct quantize_run {
  cli_conversion conversion;
  embq_method method;
  cli_buffer values;
  cli_buffer device_values;
  cli_buffer device_rows;
} quantize_run;

static embq_status choose_tables(cli_conversion *conversion) {
  for (int64_t index = 0; index < conversion->source.count; index++) {
    const embq_tensor *tensor = &conversion->source.tensors[index];
    embq_format format;
    if (embq_tensor_is_float_matrix(tensor) && tensor->columns > 0 &&
        cli_conversion_selects(conversion, tensor, &format))
      EMBQ_TRY_AS(cli_conversion_add(conversion, tensor, tensor->columns, format), "tensor '%s'",
                  tensor->name);
  }
  return cli_conversion_check(conversion, "2-D float tensor");
}

static embq_status quantize_piece(void *context, int64_t index, int64_t first_row,
                                  const embq_view *rows) {
  quantize_run *run = context;
  const cli_conversion *conversion = &run->conversion;
  const embq_quantize_options options = {.struct_size = sizeof options,
                                         .format = conversion->tables[index].format,
                                         .method = run->method,
                                         .name = conversion->tables[index].name,
                                         .first_row = first_row};
  embq_view values;
  EMBQ_TRY(cli_buffer_read(&run->values, &conversion->source, conversion->inputs[index], first_row,
                           rows->rows, &values));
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
  EMBQ_TRY(cli_conversion_open(&run->conversion, call));
  EMBQ_TRY(choose_tables(&run->conversion));
  return cli_conversion_write(&run->conversion, call, "quantizing", quantize_piece, run);
}

static embq_status run_command(cli_call *call) {
  quantize_run run = {0};
  const embq_status status = quantize(&run, call);
  cli_conversion_close(&run.conversion);
  cli_buffer_free(&run.values);
  cli_buffer_free(&run.device_values);
  cli_buffer_free(&run.device_rows);
  return status;
}

const cli_command cli_quantize = {
    .name = "quantize",
    .operand = "SRC",
    .summary = "Quantize the float tables of a safetensors file into a checkpoint",
    .details =
        "It takes every 2-D tensor of F64, F32, F16 or BF16, or those that a --table matches,\n"
        "and lists the rest. For a name with '=' in it, give the format too.\n"
        "Where several --table match, an exact name wins, and otherwise the last one.\n"
        "The source is streamed, so it may be larger than memory.\n\n"
        "Example:\n"
        "  embq quantize model.safetensors -o model.embq --format int4 \\\n"
        "      --table '*embeddings*' --table '*position*=fp16'",
    .options =
        (const cli_option[]){CLI_OUTPUT_OPTION("CKPT", "the checkpoint folder to write or replace"),
                             {.name = "--format",
                              .value = "FORMAT",
                              .help = "int8 (the default), int8h, int4, int2, fp16, bf16 or fp32"},
                             {.name = "--method",
                              .value = "METHOD",
                              .help = "minmax (the default): each row's own range, as in PyTorch"},
                             CLI_TABLE_OPTION,
                             CLI_DEVICE_OPTION,
                             {0}},
    .run = run_command,
};
