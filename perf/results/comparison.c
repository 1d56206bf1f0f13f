#include "perf/results/comparison.h"

#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/base/text.h"
#include "host/cli/console.h"
#include "perf/results/stragglers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* For a whole comparison, however many cases it has. */
static const double FALSE_ALARM_RATE = 0.05;

const char *const perf_verdict_names[PERF_VERDICTS] = {"MISSING", "REGRESSION", "too few samples",
                                                       "ok",      "faster",     "new"};

embq_status perf_get_threshold(cli_call *call, double *threshold) {
  const char *text = cli_get(call, "--threshold");
  char *end = "";
  const double percent = text ? strtod(text, &end) : 5;
  *threshold = percent / 100;
  if (end == text || (*end && strcmp(end, "%") != 0) || !(percent >= 0 && percent <= 1e6))
    return CLI_FAIL_USAGE(call, "--threshold takes a percentage such as 5 or 2.5, not '%s'", text);
  return EMBQ_OK;
}

static void pair_cases(perf_comparison *comparison) {
  const perf_results *base = comparison->base;
  const perf_results *next = comparison->next;
  for (const perf_result *old = base->cases; old < base->cases + base->count; old++) {
    const perf_result *match = perf_results_find(next, old->name);
    comparison->changes[comparison->count++] =
        (perf_change){old->name, old, match, 1, 1, match ? PERF_SAME : PERF_MISSING};
  }
  for (const perf_result *added = next->cases; added < next->cases + next->count; added++)
    if (!perf_results_find(base, added->name))
      comparison->changes[comparison->count++] =
          (perf_change){added->name, NULL, added, 1, 1, PERF_ADDED};
}

/* Slowdowns and gains are tested apart, so that many gains do not make a slowdown easier to claim.
 */
static void test_direction(perf_comparison *comparison, bool slower, double **p_values) {
  int64_t tests = 0;
  double unchanged = 1;
  for (int64_t index = 0; index < comparison->count; index++) {
    perf_change *change = &comparison->changes[index];
    if (!change->base || !change->next)
      continue;
    const perf_samples *before = &change->base->samples;
    const perf_samples *after = &change->next->samples;
    change->ratio = perf_median(after) / perf_median(before);
    const bool went_this_way = (change->ratio >= 1) == slower;
    if (went_this_way)
      change->p = slower ? perf_p_of_slower(after, before) : perf_p_of_slower(before, after);
    p_values[tests++] = went_this_way ? &change->p : &unchanged;
  }
  perf_correct_for_many(p_values, tests);
}

static perf_verdict judge(const perf_change *change, int64_t tests, double threshold) {
  const double least_p = perf_least_p(change->base->samples.count, change->next->samples.count);
  if (change->p < FALSE_ALARM_RATE && change->ratio > 1 + threshold)
    return PERF_SLOWER;
  if (change->p < FALSE_ALARM_RATE && 1 / change->ratio > 1 + threshold)
    return PERF_FASTER;
  return least_p * (double)tests >= FALSE_ALARM_RATE ? PERF_TOO_FEW_SAMPLES : PERF_SAME;
}

static int worst_first(const void *a, const void *b) {
  const perf_change *first = a;
  const perf_change *second = b;
  if (first->verdict != second->verdict)
    return (int)first->verdict - (int)second->verdict;
  if (first->ratio != second->ratio)
    return first->ratio > second->ratio ? -1 : 1;
  return strcmp(first->name, second->name);
}

static embq_status note_differences(perf_comparison *comparison) {
  static const char *const keys[] = {"host", "driver", "system"};
  for (int index = 0; index < EMBQ_COUNT_OF(keys); index++) {
    const char *before = perf_results_fact(comparison->base, 0, keys[index]);
    const char *after = perf_results_fact(comparison->next, 0, keys[index]);
    if (strcmp(before, after) != 0)
      EMBQ_TRY(embq_notes_add(&comparison->notes, "The %s was %s, and is now %s.", keys[index],
                              before, after));
  }
  const json_t *seed = json_object_get(comparison->base->document, "seed");
  if (seed && !json_equal(seed, json_object_get(comparison->next->document, "seed")))
    EMBQ_TRY(embq_notes_add(&comparison->notes, "The seeds differ, and so do the rows and ids."));
  return EMBQ_OK;
}

static bool limit_slowed_too(const perf_change *change, double threshold) {
  const perf_samples *before = &change->base->limit;
  const perf_samples *after = &change->next->limit;
  return before->count && after->count &&
         perf_median(after) > (1 + threshold) * perf_median(before);
}

static embq_status note_if_unfinished(embq_notes *notes, const perf_results *results) {
  if (!json_is_true(json_object_get(results->document, "unfinished")))
    return EMBQ_OK;
  return embq_notes_add(notes, "The run of '%s' was stopped, so it may lack cases and samples.",
                        results->path);
}

static embq_status note_outcome(perf_comparison *comparison, double threshold) {
  embq_notes *notes = &comparison->notes;
  const int64_t *verdicts = comparison->verdicts;
  int64_t doubtful = 0;
  int64_t blurred = 0;
  for (int64_t index = 0; index < comparison->count; index++) {
    const perf_change *change = &comparison->changes[index];
    doubtful += change->verdict == PERF_SLOWER && limit_slowed_too(change, threshold);
    blurred += change->verdict == PERF_SAME && change->ratio > 1 + threshold;
  }
  if (doubtful)
    EMBQ_TRY(embq_notes_add(notes,
                            "The limit slowed too in %" PRId64 " of the slower cases, so the "
                            "machine may be the cause. 'embq-perf alternate' tells the two apart.",
                            doubtful));
  if (blurred)
    EMBQ_TRY(embq_notes_add(notes,
                            "Noise can explain the slower median of %" PRId64 " case%s. More "
                            "samples would settle it.",
                            blurred, embq_plural(blurred)));
  const int64_t regressions = perf_count_regressions(comparison);
  if (regressions)
    return embq_notes_add(notes,
                          "%" PRId64 " regression%s: %" PRId64 " slower by over %g%%, and %" PRId64
                          " missing.",
                          regressions, embq_plural(regressions), verdicts[PERF_SLOWER],
                          100 * threshold, verdicts[PERF_MISSING]);
  if (verdicts[PERF_TOO_FEW_SAMPLES])
    return embq_notes_add(notes,
                          "No verdict: in %" PRId64 " case%s there are too few samples for any "
                          "change to be significant.",
                          verdicts[PERF_TOO_FEW_SAMPLES],
                          embq_plural(verdicts[PERF_TOO_FEW_SAMPLES]));
  return embq_notes_add(notes, "No regression past %g%% in %" PRId64 " case%s.", 100 * threshold,
                        comparison->base->count, embq_plural(comparison->base->count));
}

embq_status perf_comparison_make(perf_comparison *comparison, const perf_results *base,
                                 const perf_results *next, double threshold) {
  *comparison = (perf_comparison){.base = base, .next = next};
  EMBQ_TRY(perf_check_comparable(base, next));
  if (base->count == 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' has no cases to compare with", base->path);
  EMBQ_TRY_ALLOC(comparison->changes,
                 embq_alloc_array(base->count + next->count, sizeof *comparison->changes));
  pair_cases(comparison);
  double **p_values;
  EMBQ_TRY_ALLOC(p_values, embq_alloc_array(base->count, sizeof *p_values));
  test_direction(comparison, true, p_values);
  test_direction(comparison, false, p_values);
  free(p_values);
  const int64_t tests = base->count + next->count - comparison->count;
  for (int64_t index = 0; index < comparison->count; index++) {
    perf_change *change = &comparison->changes[index];
    if (change->base && change->next)
      change->verdict = judge(change, tests, threshold);
    comparison->verdicts[change->verdict]++;
  }
  qsort(comparison->changes, (size_t)comparison->count, sizeof *comparison->changes, worst_first);
  EMBQ_TRY(note_differences(comparison));
  EMBQ_TRY(note_if_unfinished(&comparison->notes, base));
  EMBQ_TRY(note_if_unfinished(&comparison->notes, next));
  EMBQ_TRY(perf_note_stragglers(&comparison->notes, base, "the base run"));
  EMBQ_TRY(perf_note_stragglers(&comparison->notes, next, "the new run"));
  return note_outcome(comparison, threshold);
}

void perf_comparison_free(perf_comparison *comparison) {
  free(comparison->changes);
  embq_notes_free(&comparison->notes);
}
