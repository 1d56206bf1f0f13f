/* The table that a run prints. */
#ifndef EMBQ_PERF_SUMMARY_H
#define EMBQ_PERF_SUMMARY_H

#include "perf/results/results.h"

embq_status perf_print_summary(json_t *document);

#endif
