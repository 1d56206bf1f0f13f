#include "perf/results/summary.h"

#include "host/base/sizes.h"
#include "host/cli/console.h"
#include "perf/results/stragglers.h"
#include "perf/results/wording.h"

#include <string.h>

static void print_table(const perf_results *results) {
  int width = 0;
  for (int64_t index = 0; index < results->count; index++)
    width = (int)embq_max(width, (int64_t)strlen(results->cases[index].name));
  cli_print("%-*s  %-17s %-24s %s", width, "case", "median", "limit", "over limit");
  for (int64_t index = 0; index < results->count; index++) {
    const perf_result *result = &results->cases[index];
    cli_print("%-*s  %-17s %-6s %-17s %9.2fx", width, result->name,
              perf_samples_text(&result->samples).text, result->limit_name,
              perf_samples_text(&result->limit).text,
              perf_median(&result->samples) / perf_median(&result->limit));
  }
}

embq_status perf_print_summary(json_t *document) {
  perf_results results;
  embq_notes notes = {0};
  embq_status status = perf_results_borrow(&results, document, "this run");
  if (status == EMBQ_OK) {
    print_table(&results);
    status = perf_note_stragglers(&notes, &results, results.path);
  }
  for (int64_t index = 0; index < notes.count; index++)
    cli_print("%s", notes.lines[index]);
  embq_notes_free(&notes);
  perf_results_free(&results);
  return status;
}
