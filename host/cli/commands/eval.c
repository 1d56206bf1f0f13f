#include "host/base/text.h"
#include "host/cli/commands/eval_trace.h"
#include "host/cli/rule_options.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define LEAD "  %-6s  %-6s  %10s"

typedef struct eval_run {
  cli_source opened;
  const char **patterns;
  embq_format *formats;
  bool counts_gpu_bytes;
  json_t *tables; /* NULL once memory has run out */
  int64_t shown;
} eval_run;

static void print_score(const embq_score *score) {
  embq_format_traits format = {.struct_size = sizeof format};
  (void)embq_format_get_traits(score->format, &format);
  const embq_size_text size = embq_size_to_text(score->bytes);
  if (!score->refusal)
    cli_print(LEAD "  %10.3e  %11.3e  %8.6f%s%s", format.name,
              format.has_methods ? cli_method_names[score->method] : "", size.text,
              score->mean_error, score->worst_error, score->cosine,
              score->is_larger_than_fp16 ? "  larger than fp16" : "",
              score->loses_values ? "  cannot hold the values: they are mostly lost" : "");
  else if (score->method == EMBQ_METHOD_MINMAX)
    cli_print(LEAD "  cannot hold the values: %s", format.name, "", size.text, score->refusal);
}

static bool print_table(void *context, const embq_table_report *table) {
  eval_run *run = context;
  if (run->shown++ > 0)
    cli_print("%s", "");
  char sample[96] = "";
  if (table->sampled_rows < table->rows)
    (void)snprintf(sample, sizeof sample, ", errors from %" PRId64 " sampled rows%s",
                   table->sampled_rows,
                   table->checked_rows < table->rows ? "; not every row was read" : "");
  cli_print("%s: %" PRId64 " x %" PRId64 "%s", table->name, table->rows, table->dim, sample);
  cli_print(LEAD "  %10s  %11s  %8s", "format", "method",
            run->counts_gpu_bytes ? "GPU size" : "size", "mean error", "worst error", "cosine");
  for (int64_t index = 0; index < table->score_count; index++)
    print_score(table->scores[index]);
  return true;
}

static json_t *describe_score(const embq_score *score) {
  json_t *entry = json_pack("{s:s, s:s, s:I, s:b}", "format", embq_format_name(score->format),
                            "method", cli_method_names[score->method], "bytes",
                            (json_int_t)score->bytes, "holds", !score->refusal);
  if (score->is_larger_than_fp16)
    entry = embq_json_put(entry, "larger_than_fp16", json_true());
  if (score->refusal)
    return embq_json_put(entry, "reason", json_string(score->refusal));
  entry = embq_json_put(entry, "mean_error", json_real(score->mean_error));
  entry = embq_json_put(entry, "worst_error", json_real(score->worst_error));
  if (score->loses_values)
    entry = embq_json_put(entry, "loses_values", json_true());
  if (score->worst_error > 0)
    entry = embq_json_put(entry, "worst_row", json_integer(score->worst_row));
  return embq_json_put(entry, "cosine", json_real(score->cosine));
}

static bool describe_table(void *context, const embq_table_report *table) {
  eval_run *run = context;
  json_t *scores = json_array();
  for (int64_t index = 0; index < table->score_count; index++)
    scores = embq_json_append(scores, describe_score(table->scores[index]));
  run->tables = embq_json_append(
      run->tables, json_pack("{s:s, s:I, s:I, s:I, s:I, s:o}", "name", table->name, "rows",
                             (json_int_t)table->rows, "dim", (json_int_t)table->dim, "sampled_rows",
                             (json_int_t)table->sampled_rows, "checked_rows",
                             (json_int_t)table->checked_rows, "results", scores));
  return true;
}

static embq_status evaluate(eval_run *run, cli_call *call) {
  cli_progress progress = {0};
  const embq_progress watcher = cli_watcher(&progress);
  embq_evaluate_options options = {sizeof options, .has_seed = true, .progress = &watcher};
  int64_t seed = 1;
  const char *sample = cli_get(call, "--sample");
  EMBQ_TRY(cli_get_integer(call, "--seed", 0, INT64_MAX, &seed));
  options.seed = (uint64_t)seed;
  if (sample && strcasecmp(sample, "all") == 0)
    options.sample_rows = INT64_MAX;
  else
    EMBQ_TRY(cli_get_integer(call, "--sample", 1, INT64_MAX, &options.sample_rows));
  EMBQ_TRY(cli_get_all(call, "--table", &run->patterns, &options.pattern_count));
  options.patterns = run->patterns;
  EMBQ_TRY(cli_get_formats(call, &run->formats, &options.format_count));
  options.formats = run->formats;
  options.counts_gpu_bytes = run->counts_gpu_bytes = cli_get(call, "--gpu-bytes");
  EMBQ_TRY(cli_source_open(&run->opened, call));
  if (!cli_get(call, "--json"))
    return embq_evaluate(run->opened.source, print_table, run, &options);
  run->tables = json_array();
  EMBQ_TRY(embq_evaluate(run->opened.source, describe_table, run, &options));
  return cli_print_json(json_pack("{s:I, s:o*, s:O}", "seed", (json_int_t)seed, "gpu_bytes",
                                  run->counts_gpu_bytes ? json_true() : NULL, "tables",
                                  run->tables));
}

static embq_status run_command(cli_call *call) {
  static const cli_option trace_options[] = {CLI_TRACE_OPTIONS};
  if (cli_get(call, "--trace"))
    return cli_eval_trace(call);
  for (int index = 0; index < EMBQ_COUNT_OF(trace_options); index++)
    if (cli_get(call, trace_options[index].name))
      return CLI_FAIL_USAGE(call, "%s needs --trace", trace_options[index].name);
  eval_run run = {0};
  const embq_status status = evaluate(&run, call);
  json_decref(run.tables);
  cli_source_close(&run.opened);
  free(run.patterns);
  free(run.formats);
  return status;
}

const cli_command cli_eval = {
    .name = "eval",
    .operand = "SRC",
    .summary = "Show each table's size and error in every format and method",
    .details = CLI_SOURCE_HELP
    "A row's error is the L2 norm of its change over its own norm. The cosine is the mean\n"
    "of those between each row and its quantized form. A table of up to 1 GiB is read\n"
    "whole, to find any row that a format cannot hold; of a larger one only the sample is.\n\n"
    "With --trace, SRC is a checkpoint, and each FILE is a batch as lookup takes it. The hit\n"
    "rates are of the second half of a table's ids. The best fixed rows are chosen in "
    "hindsight.\n\n"
    "Example:\n"
    "  embq eval model.safetensors --table '*embeddings*'",
    .options =
        (const cli_option[]){
            {.name = "--table",
             .value = "GLOB",
             .help = "only the tables that match; may repeat",
             .repeats = true},
            {.name = "--sample",
             .value = "ROWS",
             .help = "how many of a table's rows to measure: 8192 by default, or all"},
            {.name = "--seed", .value = "N", .help = "of that sample; 1 by default"},
            {.name = "--formats", .value = "FORMAT,...", .help = "only these; by default all"},
            {.name = "--gpu-bytes", .help = "show the bytes that a GPU takes, with its padding"},
            CLI_SOURCE_OPTIONS,
            CLI_TRACE_OPTIONS,
            CLI_JSON_OPTION,
            {0}},
    .run = run_command,
};
