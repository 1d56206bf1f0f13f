/* A result file. Only its cases' names and samples are needed, and unknown keys are passed over. */
#ifndef EMBQ_PERF_RESULTS_H
#define EMBQ_PERF_RESULTS_H

#include "host/base/name_index.h"
#include "host/file/json.h"
#include "host/file/output.h"
#include "perf/results/statistics.h"

#define PERF_RESULTS_FORMAT "embq-perf"
enum { PERF_RESULTS_VERSION = 1 };

typedef struct perf_result {
  const char *name;
  perf_samples samples;
  const char *limit_name;
  perf_samples limit;    /* may have none */
  double limit_bytes;    /* 0 if it is not known */
  perf_samples *by_rank; /* NULL unless several ranks ran it, each by itself */
} perf_result;

/* A zeroed one is empty. */
typedef struct perf_results {
  const char *path;
  json_t *document;
  int64_t ranks;
  perf_result *cases;
  int64_t count;
  embq_name_index names;
} perf_results;

/* After either of these two the caller frees the results, also if it failed. */
embq_status perf_results_read(perf_results *results, const char *path);
embq_status perf_results_borrow(perf_results *results, json_t *document, const char *path);
void perf_results_free(perf_results *results);

/* NULL if there is no such case. */
const perf_result *perf_results_find(const perf_results *results, const char *name);

/* A text such as "commit" or "host": the rank's own, or else the run's, or else "unknown". */
const char *perf_results_fact(const perf_results *results, int64_t rank, const char *key);

/* Fails unless both ran on the same hardware, with as many ranks and threads. */
embq_status perf_check_comparable(const perf_results *base, const perf_results *other);

/* Takes over `document`, which may be NULL for want of memory, and commits the file. */
embq_status perf_results_write(embq_output *output, json_t *document);

#endif
