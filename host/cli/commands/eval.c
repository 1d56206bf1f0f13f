#include "host/base/text.h"
#include "host/convert/evaluation.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#define LEAD "  %-6s  %-6s  %10s"
#define MOST_CHECKED_BYTES (1024 * EMBQ_MIB)

typedef struct eval_run {
  cli_conversion conversion;
  cli_evaluator evaluator;
  cli_evaluation result; /* of the latest table */
  int64_t shown;
} eval_run;

/* From the largest to the smallest, as a user would weigh them. */
static const embq_format formats[CLI_FORMATS] = {
    EMBQ_FORMAT_FP32,  EMBQ_FORMAT_BF16, EMBQ_FORMAT_FP16, EMBQ_FORMAT_INT8,
    EMBQ_FORMAT_INT8H, EMBQ_FORMAT_INT4, EMBQ_FORMAT_INT2};

static int count_methods(embq_format format) {
  return cli_has_codes(format) ? CLI_METHODS : 1;
}

static int64_t size_as(const embq_stored_table *table, embq_format format) {
  int64_t bytes;
  return embq_checked_mul(table->rows, embq_row_bytes(format, table->dim), &bytes) ? bytes
                                                                                   : INT64_MAX;
}

/* In a narrow table the scale and bias outweigh what the codes save. */
static bool is_wasteful(const embq_stored_table *table, embq_format format) {
  return cli_has_codes(format) && size_as(table, format) > size_as(table, EMBQ_FORMAT_FP16);
}

/* Values under a format's floor are not refused, but little of them is left. */
static bool loses_values(const cli_score *score) {
  return score->mean_cosine < 0.5;
}

static void print_choice(const embq_stored_table *table, const cli_evaluation *result,
                         embq_format format, int method) {
  const cli_score *score = &result->scores[format][method];
  const char *name = embq_format_name(format);
  const char *method_name = cli_has_codes(format) ? cli_method_names[method] : "";
  const embq_size_text size = embq_size_to_text(size_as(table, format));
  if (!*result->refusals[format])
    cli_print(LEAD "  %10.3e  %11.3e  %8.6f%s%s", name, method_name, size.text, score->mean_error,
              score->worst_error, score->mean_cosine,
              is_wasteful(table, format) ? "  larger than fp16" : "",
              loses_values(score) ? "  cannot hold the values: they are mostly lost" : "");
  else if (method == 0)
    cli_print(LEAD "  cannot hold the values: %s", name, "", size.text, result->refusals[format]);
}

static void print_table(const embq_stored_table *table, const cli_evaluation *result) {
  char sample[96] = "";
  if (result->sampled_rows < table->rows)
    (void)snprintf(sample, sizeof sample, ", errors from %" PRId64 " sampled rows%s",
                   result->sampled_rows,
                   result->checked_rows < table->rows ? "; not every row was read" : "");
  cli_print("%s: %" PRId64 " x %" PRId64 "%s", table->name, table->rows, table->dim, sample);
  cli_print(LEAD "  %10s  %11s  %8s", "format", "method", "size", "mean error", "worst error",
            "cosine");
  for (int index = 0; index < CLI_FORMATS; index++)
    for (int method = 0; method < count_methods(formats[index]); method++)
      print_choice(table, result, formats[index], method);
}

static json_t *describe_choice(const embq_stored_table *table, const cli_evaluation *result,
                               embq_format format, int method) {
  const char *refusal = result->refusals[format];
  json_t *entry = json_pack("{s:s, s:s, s:I, s:b}", "format", embq_format_name(format), "method",
                            cli_method_names[method], "bytes", (json_int_t)size_as(table, format),
                            "holds", !*refusal);
  if (is_wasteful(table, format))
    entry = embq_json_put(entry, "larger_than_fp16", json_true());
  if (*refusal)
    return embq_json_put(entry, "reason", json_string(refusal));
  const cli_score *score = &result->scores[format][method];
  entry = embq_json_put(entry, "mean_error", json_real(score->mean_error));
  entry = embq_json_put(entry, "worst_error", json_real(score->worst_error));
  if (loses_values(score))
    entry = embq_json_put(entry, "loses_values", json_true());
  if (score->worst_error > 0)
    entry = embq_json_put(entry, "worst_row", json_integer(score->worst_row));
  return embq_json_put(entry, "cosine", json_real(score->mean_cosine));
}

static json_t *describe_table(const embq_stored_table *table, const cli_evaluation *result) {
  json_t *choices = json_array();
  for (int index = 0; index < CLI_FORMATS; index++)
    for (int method = 0; method < count_methods(formats[index]); method++)
      choices = embq_json_append(choices, describe_choice(table, result, formats[index], method));
  return json_pack("{s:s, s:I, s:I, s:I, s:I, s:o}", "name", table->name, "rows",
                   (json_int_t)table->rows, "dim", (json_int_t)table->dim, "sampled_rows",
                   (json_int_t)result->sampled_rows, "checked_rows",
                   (json_int_t)result->checked_rows, "results", choices);
}

static bool has_values(const cli_conversion *conversion, int64_t index) {
  return !conversion->inputs[index].is_settled && !conversion->pending.tables[index].is_meta;
}

/* `tables` gets the results as JSON, unless it is NULL. */
static embq_status evaluate_all(eval_run *run, json_t *tables) {
  const embq_manifest *pending = &run->conversion.pending;
  for (int64_t index = 0; index < pending->count; index++) {
    if (has_values(&run->conversion, index))
      cli_evaluator_expect(&run->evaluator, index);
    else if (pending->tables[index].is_meta)
      cli_say("left out: %s, which is meta", pending->tables[index].name);
  }
  for (int64_t index = 0; index < pending->count; index++) {
    if (!has_values(&run->conversion, index))
      continue;
    EMBQ_TRY(cli_evaluate(&run->evaluator, index, &run->result));
    if (run->shown++ > 0 && !tables)
      cli_print("%s", "");
    if (!tables)
      print_table(&pending->tables[index], &run->result);
    else if (json_array_append_new(tables, describe_table(&pending->tables[index], &run->result)) !=
             0)
      return EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu while writing JSON");
  }
  return run->shown > 0
             ? EMBQ_OK
             : EMBQ_FAIL(
                   EMBQ_ERROR_FILE,
                   "the checkpoint has no float table with rows "
                   "to measure; give the model that it came from, or a checkpoint of it in fp32");
}

static embq_status evaluate(eval_run *run, cli_call *call, json_t **report) {
  int64_t seed = CLI_USUAL_SEED;
  int64_t rows = CLI_USUAL_SAMPLE_ROWS;
  const char *sample = cli_get(call, "--sample");
  EMBQ_TRY(cli_get_integer(call, "--seed", 0, INT64_MAX, &seed));
  if (sample && strcasecmp(sample, "all") == 0)
    rows = INT64_MAX;
  else
    EMBQ_TRY(cli_get_integer(call, "--sample", 1, INT64_MAX, &rows));
  run->evaluator = (cli_evaluator){&run->conversion,
                                   rows,
                                   (uint64_t)seed,
                                   {true, true},
                                   .most_checked_bytes = MOST_CHECKED_BYTES};
  run->conversion.device = embq_cpu();
  EMBQ_TRY(cli_rules_read(&run->conversion.selection, call, "--table", CLI_PATTERN_FIRST, NULL,
                          CLI_NO_FORMAT));
  EMBQ_TRY(cli_choose_float_tables(&run->conversion, call->operand));
  if (!cli_get(call, "--json"))
    return evaluate_all(run, NULL);
  *report = json_pack("{s:I, s:[]}", "seed", (json_int_t)seed, "tables");
  if (*report)
    EMBQ_TRY(evaluate_all(run, json_object_get(*report, "tables")));
  return cli_print_json(json_incref(*report));
}

static embq_status run_command(cli_call *call) {
  eval_run run = {0};
  json_t *report = NULL;
  const embq_status status = evaluate(&run, call, &report);
  json_decref(report);
  cli_evaluator_free(&run.evaluator);
  cli_conversion_close(&run.conversion);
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
            CLI_JSON_OPTION,
            {0}},
    .run = run_command,
};
