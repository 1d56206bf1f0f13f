#include "perf/compare.h"

#include "perf/commands.h"
#include "perf/results/printing.h"

typedef struct compare_run {
  perf_results base;
  perf_results next;
  perf_comparison comparison;
} compare_run;

static embq_status compare(compare_run *run, cli_call *call, const char *base_path,
                           const char *new_path) {
  perf_rule rule;
  perf_markup markup;
  EMBQ_TRY(perf_get_rule(call, &rule));
  EMBQ_TRY(perf_get_markup(call, &markup));
  EMBQ_TRY(perf_results_read(&run->base, base_path));
  EMBQ_TRY(perf_results_read(&run->next, new_path));
  EMBQ_TRY(perf_comparison_make(&run->comparison, &run->base, &run->next, rule));
  perf_print_comparison(&run->comparison, markup);
  if (fflush(stdout) != 0)
    return EMBQ_FAIL_ERRNO("cannot write the comparison");
  if (perf_count_regressions(&run->comparison) > 0)
    call->exit_code = PERF_EXIT_REGRESSION;
  else if (perf_count_undecided(&run->comparison) == 0)
    call->exit_code = 0;
  return EMBQ_OK;
}

embq_status perf_compare_files(cli_call *call, const char *base_path, const char *new_path) {
  compare_run run = {0};
  call->exit_code = PERF_EXIT_NOT_COMPARABLE; /* so that no failure passes for a regression */
  const embq_status status = compare(&run, call, base_path, new_path);
  perf_comparison_free(&run.comparison);
  perf_results_free(&run.base);
  perf_results_free(&run.next);
  return status;
}

static embq_status run_command(cli_call *call) {
  return perf_compare_files(call, call->operands[0], call->operands[1]);
}

const cli_command perf_compare = {
    .name = "compare",
    .operand = "BASE.json NEW.json",
    .further_operands = 1,
    .summary = "Compare two runs, and fail on a regression",
    .details =
        "It prints each case's medians, their spread (half the distance between the quartiles),\n"
        "the change and its significance p, the worst first. A regression is a significant\n"
        "slowdown past the threshold that the machine's drift cannot explain, or a case that NEW\n"
        "lacks. The drift is how much the cases' limits changed.\n\n"
        "Exit status: 0 no regression, 1 a regression, 2 no verdict: the machine drifted, the\n"
        "hardware differs, there are too few samples, or a file cannot be read.\n\n"
        "Example:\n"
        "  embq-perf compare main.json branch.json --as junit > perf.xml",
    .options =
        (const cli_option[]){PERF_THRESHOLD_OPTION, PERF_STRICT_OPTION, PERF_MARKUP_OPTION, {0}},
    .run = run_command,
};
