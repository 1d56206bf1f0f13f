#include "perf/results/comparison.h"

#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/base/text.h"
#include "host/cli/console.h"
#include "perf/results/stragglers.h"
#include "perf/results/wording.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* For a whole comparison, however many cases it has. */
static const double FALSE_ALARM_RATE = 0.05;

const char *const perf_verdict_names[PERF_VERDICTS] = {
    "MISSING", "REGRESSION", "no verdict", "too noisy", "too few samples", "ok", "faster", "new"};

embq_status perf_get_rule(cli_call *call, perf_rule *rule) {
  const char *text = cli_get(call, "--threshold");
  char *end = "";
  const double percent = text ? strtod(text, &end) : 5;
  *rule = (perf_rule){percent / 100, cli_get(call, "--strict")};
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
        (perf_change){old->name, old, match, 1, 1, match ? PERF_SAME : PERF_MISSING, {1, 1}};
  }
  for (const perf_result *added = next->cases; added < next->cases + next->count; added++)
    if (!perf_results_find(base, added->name))
      comparison->changes[comparison->count++] =
          (perf_change){added->name, NULL, added, 1, 1, PERF_ADDED, {1, 1}};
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

/* Each has an item for each of the base's cases. */
typedef struct scratch {
  double *ps;
  double **tested;
  bool *is_slower;
} scratch;

/* Marks the cases that are slower by more than the threshold, and significantly, than their base
 * times what `expected` makes of their drift. */
static void find_slower_than(const perf_comparison *comparison, double (*expected)(perf_drift),
                             double threshold, const scratch *room) {
  double *ps = room->ps;
  int64_t tests = 0;
  for (int64_t index = 0; index < comparison->base->count; index++) {
    const perf_change *change = &comparison->changes[index];
    if (!change->next)
      continue;
    ps[index] = perf_p_of_slower_by(&change->next->samples, &change->base->samples,
                                    expected(change->drift));
    room->tested[tests++] = &ps[index];
  }
  perf_correct_for_many(room->tested, tests);
  for (int64_t index = 0; index < comparison->base->count; index++) {
    const perf_change *change = &comparison->changes[index];
    room->is_slower[index] = change->next && ps[index] < FALSE_ALARM_RATE &&
                             change->ratio > expected(change->drift) * (1 + threshold);
  }
}

/* A slowdown that the machine can explain, or that it may hide, gets no verdict. */
static embq_status allow_for_drift(perf_comparison *comparison, double threshold,
                                   const scratch *room) {
  perf_change *changes = comparison->changes;
  const int64_t count = comparison->base->count;
  double run_drift;
  EMBQ_TRY(perf_find_run_drift(comparison->base, comparison->next, &run_drift));
  for (int64_t index = 0; index < count; index++)
    if (changes[index].next)
      changes[index].drift = perf_drift_of(changes[index].base, changes[index].next, run_drift);
  find_slower_than(comparison, perf_explained_slowdown, threshold, room);
  for (int64_t index = 0; index < count; index++) {
    perf_change *change = &changes[index];
    if (change->verdict == PERF_SLOWER && perf_explained_slowdown(change->drift) > 1 &&
        !room->is_slower[index])
      change->verdict = PERF_DRIFTED;
    if (change->verdict == PERF_FASTER &&
        change->ratio * (1 + threshold) >= perf_explained_gain(change->drift))
      change->verdict = PERF_SAME;
  }
  find_slower_than(comparison, perf_certain_gain, threshold, room);
  for (int64_t index = 0; index < count; index++)
    if (changes[index].verdict == PERF_SAME && perf_certain_gain(changes[index].drift) < 1 &&
        room->is_slower[index])
      changes[index].verdict = PERF_DRIFTED;
  return EMBQ_OK;
}

static embq_status judge_all(perf_comparison *comparison, double threshold, const scratch *room) {
  if (!room->ps || !room->tested || !room->is_slower)
    return EMBQ_ERROR_MEMORY;
  test_direction(comparison, true, room->tested);
  test_direction(comparison, false, room->tested);
  const int64_t tests = comparison->base->count + comparison->next->count - comparison->count;
  for (int64_t index = 0; index < comparison->base->count; index++)
    if (comparison->changes[index].next)
      comparison->changes[index].verdict = judge(&comparison->changes[index], tests, threshold);
  return perf_were_alternated(comparison->base, comparison->next)
             ? EMBQ_OK
             : allow_for_drift(comparison, threshold, room);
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

static embq_status note_if_unfinished(embq_notes *notes, const perf_results *results) {
  if (!json_is_true(json_object_get(results->document, "unfinished")))
    return EMBQ_OK;
  return embq_notes_add(notes, "The run of '%s' was stopped, so it may lack cases and samples.",
                        results->path);
}

static bool is_blurred(const perf_change *change, double threshold) {
  return change->verdict == PERF_SAME && change->ratio > 1 + threshold;
}

static double further_from_one(double a, double b) {
  return fabs(a - 1) > fabs(b - 1) ? a : b;
}

static embq_status note_outcome(perf_comparison *comparison, double threshold) {
  embq_notes *notes = &comparison->notes;
  const int64_t *verdicts = comparison->verdicts;
  int64_t unlike = 0;
  double widest = 1;
  int64_t blurred = 0;
  for (int64_t index = 0; index < comparison->count; index++) {
    const perf_change *change = &comparison->changes[index];
    unlike += change->base && change->next && change->base->limit.count &&
              change->next->limit.count && !perf_limits_match(change->base, change->next);
    if (change->verdict == PERF_DRIFTED)
      widest = further_from_one(widest, further_from_one(change->drift.own, change->drift.run));
    blurred += is_blurred(change, threshold);
  }
  if (unlike)
    EMBQ_TRY(embq_notes_add(notes,
                            "In %" PRId64
                            " case%s the limit reads other bytes than before, as with "
                            "another format, and so says nothing about the machine.",
                            unlike, embq_plural(unlike)));
  if (verdicts[PERF_DRIFTED])
    EMBQ_TRY(embq_notes_add(notes,
                            "The machine drifted: limits changed by up to %s between the runs. Run "
                            "both again, or use 'embq-perf alternate'.",
                            perf_change_text(widest).text));
  if (blurred)
    EMBQ_TRY(embq_notes_add(notes,
                            "Noise can explain the slower median of %" PRId64 " case%s. More "
                            "samples would settle it, and --strict would not pass it.",
                            blurred, embq_plural(blurred)));
  const int64_t regressions = perf_count_regressions(comparison);
  if (regressions)
    return embq_notes_add(notes,
                          "%" PRId64 " regression%s: %" PRId64 " slower by over %g%%, and %" PRId64
                          " missing.",
                          regressions, embq_plural(regressions), verdicts[PERF_SLOWER],
                          100 * threshold, verdicts[PERF_MISSING]);
  if (verdicts[PERF_DRIFTED])
    return embq_notes_add(
        notes, "No verdict: in %" PRId64 " case%s the drift could explain a slowdown, or hide one.",
        verdicts[PERF_DRIFTED], embq_plural(verdicts[PERF_DRIFTED]));
  if (verdicts[PERF_NOISY])
    return embq_notes_add(
        notes,
        "No verdict: in %" PRId64
        " case%s the median is slower, but noise can explain it. Take more samples.",
        verdicts[PERF_NOISY], embq_plural(verdicts[PERF_NOISY]));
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
                                 const perf_results *next, perf_rule rule) {
  const double threshold = rule.threshold;
  *comparison = (perf_comparison){.base = base, .next = next};
  EMBQ_TRY(perf_check_comparable(base, next));
  if (base->count == 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' has no cases to compare with", base->path);
  EMBQ_TRY_ALLOC(comparison->changes,
                 embq_alloc_array(base->count + next->count, sizeof *comparison->changes));
  pair_cases(comparison);
  const scratch room = {embq_alloc_array(base->count, sizeof *room.ps),
                        embq_alloc_array(base->count, sizeof *room.tested),
                        embq_alloc_array(base->count, sizeof *room.is_slower)};
  const embq_status status = judge_all(comparison, threshold, &room);
  free(room.ps);
  free(room.tested);
  free(room.is_slower);
  EMBQ_TRY(status);
  for (int64_t index = 0; index < comparison->count; index++) {
    perf_change *change = &comparison->changes[index];
    if (rule.is_strict && is_blurred(change, threshold))
      change->verdict = PERF_NOISY;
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
