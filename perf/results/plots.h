/* One case's plots, as inline SVG. The page's style sheet gives them their colours. */
#ifndef EMBQ_PERF_PLOTS_H
#define EMBQ_PERF_PLOTS_H

#include "perf/results/results.h"

#include <stdio.h>

/* Bars for the case and its limit, with a mark for each sample. */
void perf_plot_against_limit(FILE *page, const perf_result *result);

/* Medians and quartiles from run to run, and the limit's medians. */
void perf_plot_series(FILE *page, const perf_results *runs, int count, const char *name);

#endif
