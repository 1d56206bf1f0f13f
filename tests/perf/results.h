/* Running embq-perf, and making up result files for it. */
#ifndef EMBQ_TESTS_PERF_RESULTS_H
#define EMBQ_TESTS_PERF_RESULTS_H

#include "tests/cli/program.h"

#include <jansson.h>

#define QUICK "--device cpu --filter lookup/int8/*/cached/*"

static inline ran perf(int code, const char *arguments) {
  return run_program(code, text_of("%s %s", EMBQ_PERF, arguments));
}

/* Fifteen samples around `median`, a `step` apart, out of order. */
static inline char *samples_of(double median, double step) {
  char *text = text_of("[%g", median);
  for (int index = 1; index <= 7; index++)
    text = text_of("%s,%g,%g", text, median + index * step, median - index * step);
  return text_of("%s]", text);
}

static inline char *case_of(const char *name, double median, double step) {
  return text_of("{'name':'%s','samples_ns':%s}", name, samples_of(median, step));
}

/* `facts` is "" or members that end with a comma. Single quotes become double ones. */
static inline void write_results(const char *path, const char *facts, const char *const *cases) {
  char *text = text_of("{%s'cases':[%s", facts, *cases ? *cases : "");
  while (*cases && *++cases)
    text = text_of("%s,%s", text, *cases);
  text = double_quoted(text_of("%s]}", text));
  write_file(path, text, (int64_t)strlen(text));
}

/* The caller releases it. */
static inline json_t *read_results(const char *path) {
  json_error_t error;
  json_t *document = json_load_file(path, 0, &error);
  cr_assert(document, "%s: %s", path, error.text);
  return document;
}

#endif
