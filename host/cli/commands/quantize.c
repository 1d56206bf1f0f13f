#include "host/cli/rule_options.h"

static embq_status quantize(cli_convert_request *request, cli_call *call) {
  EMBQ_TRY(cli_get_method(call, &request->options.method));
  EMBQ_TRY(cli_get_size(call, "--budget", &request->options.budget_bytes));
  if (request->options.budget_bytes && cli_get(call, "--format"))
    return CLI_FAIL_USAGE(call, "--budget chooses the formats, so it does not go with --format; "
                                "fix a table's with --table GLOB=FORMAT");
  EMBQ_TRY(cli_get_formats(call, &request->formats, &request->options.format_count));
  request->options.formats = request->formats;
  request->options.counts_gpu_bytes = cli_get(call, "--gpu-bytes");
  if (!request->options.budget_bytes && (request->formats || request->options.counts_gpu_bytes))
    return CLI_FAIL_USAGE(call, "--formats and --gpu-bytes are only for --budget%s",
                          request->formats ? "; one format is given with --format" : "");
  EMBQ_TRY(cli_convert_request_read(request, call));
  return embq_convert(cli_get(call, "--output"), request->opened.source, &request->options);
}

static embq_status run_command(cli_call *call) {
  cli_convert_request request = {0};
  const embq_status status = quantize(&request, call);
  cli_convert_request_free(&request);
  return status;
}

const cli_command cli_quantize = {
    .name = "quantize",
    .operand = "SRC",
    .summary = "Quantize the float tables of a model",
    .details = CLI_SOURCE_HELP
    "It takes every 2-D tensor of floats, FP8 too, or those that a --table matches,\n"
    "and lists the rest. For a name with '=' in it, give the format too.\n"
    "Where several --table match, an exact name wins, and otherwise the last one.\n"
    "Of a checkpoint it keeps every table, and leaves those that have codes as they are.\n"
    "The source is streamed, so it may be larger than memory. With --device meta it\n"
    "reads only headers, and writes the tables' shapes and sizes.\n"
    "--budget picks the formats with the least sum of relative errors over all rows, as\n"
    "'embq eval' measures them.\n"
    "A table keeps the keys that the source has for it, as in TorchRec's managed collision.\n\n"
    "Examples:\n"
    "  embq quantize model/ -o model.embq --budget 80GB --method mse\n"
    "  embq quantize model/ -o model.embq --budget 40GB --formats int8h,tq4,tq2 --gpu-bytes\n"
    "  embq quantize items.parquet -o items.embq --keys vector=item_id --unknown skip\n"
    "  embq quantize model.safetensors -o model.embq --format int4 \\\n"
    "      --table '*embeddings*' --table '*position*=fp16'",
    .options =
        (const cli_option[]){
            CLI_CHECKPOINT_OUTPUT_OPTION,
            {.name = "--format",
             .value = "FORMAT",
             .help = "int8 by default; one of",
             .lists_formats = true},
            {.name = "--method",
             .value = "METHOD",
             .help = "minmax (the default), as in PyTorch, or mse: slower, with less error"},
            {.name = "--budget",
             .value = "SIZE",
             .help = "choose each table's format, so that all fit in this size"},
            {.name = "--formats",
             .value = "FORMAT,...",
             .help = "those that --budget chooses from; by default all but tq4 and tq2"},
            {.name = "--gpu-bytes",
             .help = "--budget counts the bytes that a GPU takes, with its padding"},
            CLI_CONVERSION_OPTIONS,
            {0}},
    .run = run_command,
};
