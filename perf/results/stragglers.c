#include "perf/results/stragglers.h"

#include "host/base/memory.h"

#include <inttypes.h>
#include <stdlib.h>

static const double LEAST_RATIO = 1.1;
static const double FALSE_ALARM_RATE = 0.05;

typedef struct rank_record {
  int64_t slow_cases;
  double worst_ratio;
  const char *worst_case;
} rank_record;

static int by_median(const void *a, const void *b) {
  const double first = perf_median(a);
  const double second = perf_median(b);
  return (first > second) - (first < second);
}

/* Each rank is held to the middle one, which of two is the faster. */
static void judge_case(const perf_result *result, int64_t ranks, int64_t tests,
                       perf_samples *ordered, rank_record *records) {
  for (int64_t rank = 0; rank < ranks; rank++)
    ordered[rank] = result->by_rank[rank];
  qsort(ordered, (size_t)ranks, sizeof *ordered, by_median);
  const perf_samples *usual = &ordered[(ranks - 1) / 2];
  for (int64_t rank = 0; rank < ranks; rank++) {
    const perf_samples *own = &result->by_rank[rank];
    const double ratio = perf_median(own) / perf_median(usual);
    if (ratio <= LEAST_RATIO || perf_p_of_slower(own, usual) * (double)tests >= FALSE_ALARM_RATE)
      continue;
    rank_record *record = &records[rank];
    record->slow_cases++;
    if (ratio > record->worst_ratio)
      *record = (rank_record){record->slow_cases, ratio, result->name};
  }
}

static embq_status note_all(embq_notes *notes, const perf_results *results, const char *title,
                            perf_samples *ordered, rank_record *records) {
  int64_t cases = 0;
  for (int64_t index = 0; index < results->count; index++)
    cases += results->cases[index].by_rank != NULL;
  for (int64_t index = 0; index < results->count; index++)
    if (results->cases[index].by_rank)
      judge_case(&results->cases[index], results->ranks, cases * results->ranks, ordered, records);
  for (int64_t rank = 0; rank < results->ranks; rank++)
    if (records[rank].slow_cases > 0)
      EMBQ_TRY(
          embq_notes_add(notes,
                         "Straggler in %s: rank %" PRId64 " on host %s (%s) is slower than the "
                         "others in %" PRId64 " of %" PRId64 " cases, by up to %.0f%% in %s.",
                         title, rank, perf_results_fact(results, rank, "host"),
                         perf_results_fact(results, rank, "device"), records[rank].slow_cases,
                         cases, 100 * (records[rank].worst_ratio - 1), records[rank].worst_case));
  return EMBQ_OK;
}

embq_status perf_note_stragglers(embq_notes *notes, const perf_results *results,
                                 const char *title) {
  perf_samples *ordered = embq_alloc_array(results->ranks, sizeof *ordered);
  rank_record *records = embq_alloc_array(results->ranks, sizeof *records);
  const embq_status status =
      ordered && records ? note_all(notes, results, title, ordered, records) : EMBQ_ERROR_MEMORY;
  free(ordered);
  free(records);
  return status;
}
