/* The suites, and choosing cases from them. docs/benchmarks.md lists them. */
#ifndef EMBQ_PERF_SUITES_H
#define EMBQ_PERF_SUITES_H

#include "host/cli/command.h"
#include "perf/bench/case.h"

typedef struct perf_site {
  bool is_gpu;
  int32_t ranks;              /* that can run a sharded lookup; 0 if none can */
  int64_t memory_bytes;       /* that the MLPerf shape may fill on each */
  const perf_case *users_own; /* NULL unless there is a checkpoint */
  int64_t users_count;
} perf_site;

/* A zeroed one is empty. The caller frees `items`. */
typedef struct perf_cases {
  perf_case *items;
  int64_t count;
  int64_t capacity;
} perf_cases;

/* Lists the cases that --suite and --filter choose, each once. Choosing none is a wrong call. */
embq_status perf_choose_cases(perf_cases *cases, const perf_site *site, cli_call *call);

#endif
