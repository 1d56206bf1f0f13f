/* A comparison as text, Markdown or JUnit, on standard output. */
#ifndef EMBQ_PERF_PRINTING_H
#define EMBQ_PERF_PRINTING_H

#include "perf/results/comparison.h"
#include "perf/results/wording.h"

/* Reads --as. */
embq_status perf_get_markup(cli_call *call, perf_markup *markup);

void perf_print_comparison(const perf_comparison *comparison, perf_markup markup);

#endif
