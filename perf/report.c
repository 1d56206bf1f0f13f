/* `embq-perf report`. */
#include "host/base/memory.h"
#include "host/base/text.h"
#include "host/cli/console.h"
#include "perf/commands.h"
#include "perf/results/page.h"

#include <stdlib.h>

typedef struct report_run {
  perf_results *runs;
  perf_comparison comparison;
  char *page;
  size_t page_bytes;
  embq_output output;
} report_run;

static embq_status draw(report_run *run, int count) {
  FILE *page = open_memstream(&run->page, &run->page_bytes);
  const embq_status status =
      page ? perf_write_page(page, run->runs, count, &run->comparison) : EMBQ_OK;
  const bool is_whole = page && !ferror(page);
  if ((page && fclose(page) != 0) || !is_whole)
    return EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu while writing the page");
  return status;
}

static embq_status report(report_run *run, cli_call *call) {
  const char *path = cli_get(call, "--output");
  const int count = call->operand_count;
  perf_rule rule;
  EMBQ_TRY(perf_get_rule(call, &rule));
  EMBQ_TRY_ALLOC(run->runs, embq_alloc_array(count, sizeof *run->runs));
  for (int index = 0; index < count; index++) {
    if (embq_paths_are_one_file(path, call->operands[index]))
      return CLI_FAIL_USAGE(call, "the output '%s' would replace one of the inputs", path);
    EMBQ_TRY(perf_results_read(&run->runs[index], call->operands[index]));
    EMBQ_TRY(perf_check_comparable(run->runs, &run->runs[index]));
  }
  if (count > 1)
    EMBQ_TRY(
        perf_comparison_make(&run->comparison, &run->runs[count - 2], &run->runs[count - 1], rule));
  EMBQ_TRY(draw(run, count));
  EMBQ_TRY(embq_output_open(&run->output, path, NULL));
  EMBQ_TRY(embq_file_write(&run->output.file, 0, run->page, (int64_t)run->page_bytes));
  EMBQ_TRY(embq_output_commit(&run->output));
  cli_say("wrote '%s', with %d run%s", path, count, embq_plural(count));
  return EMBQ_OK;
}

static embq_status run_command(cli_call *call) {
  report_run run = {0};
  const embq_status status = report(&run, call);
  embq_output_close(&run.output);
  free(run.page);
  perf_comparison_free(&run.comparison);
  for (int index = 0; run.runs && index < call->operand_count; index++)
    perf_results_free(&run.runs[index]);
  free(run.runs);
  return status;
}

const cli_command perf_report = {
    .name = "report",
    .operand = "RESULT.json...",
    .further_operands = CLI_ANY_NUMBER,
    .summary = "Plot one run, or a series of them, on an HTML page",
    .details =
        "Give the runs from the oldest to the latest, all from the same hardware. The page shows\n"
        "each case against its limit and over the series, and judges the last run against the one\n"
        "before it. It is one file, with no scripts.\n\n"
        "Example:\n"
        "  embq-perf report nightly/*.json -o nightly.html",
    .options = (const cli_option[]){CLI_OUTPUT_OPTION("FILE", "the page to write or replace"),
                                    PERF_THRESHOLD_OPTION,
                                    {0}},
    .run = run_command,
};
