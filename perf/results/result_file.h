/* Where a run writes its results, also while it is under way, so that a stop loses no case. */
#ifndef EMBQ_PERF_RESULT_FILE_H
#define EMBQ_PERF_RESULT_FILE_H

#include "host/file/json.h"

typedef struct perf_result_file {
  const char *path;
  char *unfinished_path;    /* the same, unless that holds an earlier file: then PATH.partial */
  int64_t unfinished_cases; /* that are there now */
} perf_result_file;

/* Fails unless `path` can be written. Close it even then. */
embq_status perf_result_file_open(perf_result_file *file, const char *path);

/* These two take over `document`. */
embq_status perf_result_file_keep(perf_result_file *file, json_t *document);
embq_status perf_result_file_finish(perf_result_file *file, json_t *document);

/* Says where an unfinished run's cases are. */
void perf_result_file_close(perf_result_file *file);

#endif
