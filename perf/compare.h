#ifndef EMBQ_PERF_COMPARE_H
#define EMBQ_PERF_COMPARE_H

#include "host/cli/command.h"

enum { PERF_EXIT_REGRESSION = 1, PERF_EXIT_NOT_COMPARABLE = 2 };

/* Prints the comparison as --as and --threshold say, and sets the call's exit code. */
embq_status perf_compare_files(cli_call *call, const char *base_path, const char *new_path);

#endif
