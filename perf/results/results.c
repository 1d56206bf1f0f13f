#include "perf/results/results.h"

#include "host/base/clock.h"
#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static embq_status read_samples(const json_t *list, perf_samples *samples) {
  if (embq_json_length(list) == 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "\"samples_ns\" is missing or has no samples");
  samples->count = embq_json_length(list);
  EMBQ_TRY_ALLOC(samples->ns, embq_alloc_array(samples->count, sizeof *samples->ns));
  for (int64_t index = 0; index < samples->count; index++) {
    samples->ns[index] = json_number_value(embq_json_at(list, index));
    if (samples->ns[index] < 1e-6 || samples->ns[index] > 1e18)
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "sample %" PRId64 " is not a time above 0", index);
  }
  (void)embq_median(samples->ns, (int)samples->count); /* which sorts them */
  return EMBQ_OK;
}

static embq_status read_details(perf_result *result, const json_t *entry, int64_t ranks) {
  EMBQ_TRY(read_samples(json_object_get(entry, "samples_ns"), &result->samples));
  const json_t *limit = json_object_get(entry, "limit");
  if (limit) {
    EMBQ_TRY_AS(embq_json_get_text(limit, "name", &result->limit_name), "its limit");
    EMBQ_TRY_AS(read_samples(json_object_get(limit, "samples_ns"), &result->limit), "its limit");
  }
  result->limit_bytes = json_number_value(json_object_get(entry, "limit_bytes"));
  const json_t *by_rank = json_object_get(entry, "rank_samples_ns");
  if (!by_rank || ranks == 1 || json_is_true(json_object_get(entry, "sharded")))
    return EMBQ_OK;
  EMBQ_TRY_ALLOC(result->by_rank, embq_alloc_array(ranks, sizeof *result->by_rank));
  for (int64_t rank = 0; rank < ranks; rank++)
    EMBQ_TRY_AS(read_samples(embq_json_at(by_rank, rank), &result->by_rank[rank]), "rank %" PRId64,
                rank);
  return EMBQ_OK;
}

static embq_status read_cases(perf_results *results) {
  const json_t *document = results->document;
  const char *format = json_string_value(json_object_get(document, "format"));
  if (format && strcmp(format, PERF_RESULTS_FORMAT) != 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it is not a result of embq-perf, but '%s'", format);
  if (json_object_get(document, "version"))
    EMBQ_TRY(embq_json_check_version(document, PERF_RESULTS_VERSION));
  if (json_is_false(json_object_get(document, "timed")))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it has no timings: its run only checked results, as one "
                                      "with --check or on a simulated device does");
  const json_t *cases;
  EMBQ_TRY(embq_json_get_array(document, "cases", &cases));
  results->ranks = embq_max(1, embq_json_length(json_object_get(document, "ranks")));
  EMBQ_TRY_ALLOC(results->cases, embq_alloc_array(embq_json_length(cases), sizeof(perf_result)));
  for (int64_t index = 0; index < embq_json_length(cases); index++) {
    const json_t *entry = embq_json_at(cases, index);
    perf_result *result = &results->cases[results->count++];
    EMBQ_TRY_AS(embq_json_get_text(entry, "name", &result->name), "case %" PRId64, index);
    EMBQ_TRY(embq_name_index_add(&results->names, result->name, index, EMBQ_ERROR_FILE));
    EMBQ_TRY_AS(read_details(result, entry, results->ranks), "case '%s'", result->name);
  }
  return EMBQ_OK;
}

embq_status perf_results_borrow(perf_results *results, json_t *document, const char *path) {
  *results = (perf_results){.path = path, .document = json_incref(document)};
  EMBQ_TRY_AS(read_cases(results), "'%s'", path);
  return EMBQ_OK;
}

embq_status perf_results_read(perf_results *results, const char *path) {
  json_t *document;
  EMBQ_TRY(embq_json_read_file(path, &document));
  const embq_status status = perf_results_borrow(results, document, path);
  json_decref(document);
  return status;
}

void perf_results_free(perf_results *results) {
  for (int64_t index = 0; index < results->count; index++) {
    perf_result *result = &results->cases[index];
    for (int64_t rank = 0; result->by_rank && rank < results->ranks; rank++)
      free(result->by_rank[rank].ns);
    free(result->by_rank);
    free(result->samples.ns);
    free(result->limit.ns);
  }
  free(results->cases);
  embq_name_index_free(&results->names);
  json_decref(results->document);
  *results = (perf_results){0};
}

const perf_result *perf_results_find(const perf_results *results, const char *name) {
  const int64_t index = embq_name_index_find(&results->names, name);
  return index < 0 ? NULL : &results->cases[index];
}

const char *perf_results_fact(const perf_results *results, int64_t rank, const char *key) {
  const json_t *own = embq_json_at(json_object_get(results->document, "ranks"), rank);
  const char *fact = json_string_value(json_object_get(own, key));
  fact = fact ? fact : json_string_value(json_object_get(results->document, key));
  return fact ? fact : "unknown";
}

static int64_t count_threads(const perf_results *results) {
  return embq_max(1, json_integer_value(json_object_get(results->document, "threads")));
}

embq_status perf_check_comparable(const perf_results *base, const perf_results *other) {
  for (int64_t rank = 0; rank < embq_min(base->ranks, other->ranks); rank++) {
    const char *first = perf_results_fact(base, rank, "hardware");
    const char *second = perf_results_fact(other, rank, "hardware");
    if (strcmp(first, second) != 0)
      return EMBQ_FAIL_ARGUMENT("the hardware differs, or the CPU kernels that ran, so the times "
                                "are not comparable: rank %" PRId64
                                " of '%s' ran on '%s', and that of '%s' on '%s'",
                                rank, base->path, first, other->path, second);
  }
  if (base->ranks != other->ranks || count_threads(base) != count_threads(other))
    return EMBQ_FAIL_ARGUMENT("the times are not comparable: ranks and threads are %" PRId64
                              " and %" PRId64 " in '%s', but %" PRId64 " and %" PRId64 " in '%s'",
                              base->ranks, count_threads(base), base->path, other->ranks,
                              count_threads(other), other->path);
  return EMBQ_OK;
}

embq_status perf_results_write(embq_output *output, json_t *document) {
  const bool is_final = !json_object_get(document, "unfinished");
  char *text;
  EMBQ_TRY(embq_json_to_lines(document, &text));
  const int64_t bytes = (int64_t)strlen(text) + 1;
  text[bytes - 1] = '\n';
  const embq_status status = embq_file_write(&output->file, 0, text, bytes);
  free(text);
  EMBQ_TRY(status);
  return is_final ? embq_output_commit(output) : embq_output_replace(output);
}
