#include "perf/results/result_file.h"

#include "host/base/memory.h"
#include "host/base/text.h"
#include "host/cli/console.h"
#include "perf/results/results.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

embq_status perf_result_file_open(perf_result_file *file, const char *path) {
  file->path = path;
  embq_output trial;
  const embq_status status = embq_output_open(&trial, path, NULL);
  embq_output_close(&trial);
  EMBQ_TRY(status);
  EMBQ_TRY_ALLOC(file->unfinished_path,
                 embq_join_text(path, embq_path_is_missing(path) ? "" : EMBQ_PARTIAL_SUFFIX));
  return EMBQ_OK;
}

static embq_status replace(const char *path, json_t *document) {
  embq_output output;
  embq_status status = embq_output_open(&output, path, NULL);
  if (status == EMBQ_OK)
    status = perf_results_write(&output, document);
  else
    json_decref(document);
  embq_output_close(&output);
  return status;
}

embq_status perf_result_file_keep(perf_result_file *file, json_t *document) {
  const int64_t cases = embq_json_length(json_object_get(document, "cases"));
  EMBQ_TRY(replace(file->unfinished_path, embq_json_put(document, "unfinished", json_true())));
  file->unfinished_cases = cases;
  return EMBQ_OK;
}

embq_status perf_result_file_finish(perf_result_file *file, json_t *document) {
  EMBQ_TRY(replace(file->path, document));
  if (file->unfinished_cases > 0 && strcmp(file->unfinished_path, file->path) != 0)
    (void)unlink(file->unfinished_path);
  file->unfinished_cases = 0;
  return EMBQ_OK;
}

void perf_result_file_close(perf_result_file *file) {
  if (file->unfinished_cases > 0)
    cli_say("The run is unfinished. '%s' keeps the samples so far, of %" PRId64 " case%s.",
            file->unfinished_path, file->unfinished_cases, embq_plural(file->unfinished_cases));
  free(file->unfinished_path);
}
