/* A series of runs as one HTML page, with no scripts and nothing to fetch. */
#ifndef EMBQ_PERF_PAGE_H
#define EMBQ_PERF_PAGE_H

#include "perf/results/comparison.h"

#include <stdio.h>

/* `runs` go from the oldest to the latest. `comparison` is of the last two, or empty for one. */
embq_status perf_write_page(FILE *page, const perf_results *runs, int count,
                            const perf_comparison *comparison);

#endif
