/* The embq-perf command. */
#include "host/cli/program.h"
#include "perf/commands.h"

int main(int argc, char **argv) {
  static const cli_command *const commands[] = {&perf_run, &perf_compare, &perf_alternate,
                                                &perf_report, NULL};
  const cli_program program = {"embq-perf", "Times embq, and finds regressions between runs",
                               commands};
  return cli_main(&program, argc, argv);
}
