#include "host/convert/budget.h"

#include "host/base/memory.h"
#include "host/base/text.h"
#include "host/base/wording.h"
#include "host/convert/knapsack.h"
#include "host/convert/table_errors.h"
#include "host/format/formats.h"
#include "host/quantize/observer_settings.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct fitting {
  embq_conversion *conversion;
  embq_evaluator evaluator;
  embq_offer_group *groups; /* for each table; an offer's label is its format */
} fitting;

static void offer(const fitting *work, int64_t index, embq_format format, double mean_error) {
  const embq_stored_table *table = &work->conversion->pending.tables[index];
  embq_offer_group *group = &work->groups[index];
  group->offers[group->count++] =
      (embq_offer){embq_size_as(table, format, work->conversion->options.counts_gpu_bytes),
                   (double)table->rows * mean_error, (int)format};
}

static const char *where(const embq_conversion *conversion) {
  return conversion->options.counts_gpu_bytes ? " on a GPU" : "";
}

static const char *choices(const embq_conversion *conversion) {
  return conversion->formats ? "those listed"
                             : embq_worded("the default options.formats", "the default --formats",
                                           "the default formats=");
}

static embq_status check_fits(const fitting *work) {
  int64_t least = 0;
  for (int64_t index = 0; index < work->conversion->pending.count; index++)
    least = embq_capped_add(least, work->groups[index].offers->bytes);
  if (least > work->conversion->options.budget_bytes)
    return EMBQ_FAIL(EMBQ_ERROR_ARGUMENT,
                     "the tables do not fit in a budget of %s: in the smallest formats that hold "
                     "them, of %s, they take %" PRId64 " bytes (%s)%s",
                     embq_size_to_text(work->conversion->options.budget_bytes).text,
                     choices(work->conversion), least, embq_size_to_text(least).text,
                     where(work->conversion));
  return EMBQ_OK;
}

/* Before any row is read, so that a hopeless budget is refused at once. */
static embq_status offer_by_size(fitting *work, int64_t index) {
  const embq_conversion *conversion = work->conversion;
  embq_stored_table *table = &conversion->pending.tables[index];
  embq_input *input = &conversion->inputs[index];
  const embq_stored_table *stored =
      conversion->checkpoint ? &conversion->checkpoint->manifest.tables[index] : NULL;
  if (!input->is_settled && stored &&
      embq_stored_observer_format(stored->attributes, &table->format))
    input->is_settled = true;
  if (!input->is_settled && input->has_no_values)
    return EMBQ_FAIL(
        EMBQ_ERROR_FILE,
        "table '%s' is meta, so a budget cannot measure it; give its format with %s", table->name,
        embq_worded("a rule in options.tables", "--table GLOB=FORMAT", "tables={GLOB: FORMAT}"));
  for (embq_format format = 0; (int)format < EMBQ_FORMAT_COUNT; format++)
    if (input->is_settled ? format == table->format : embq_tries_format(&work->evaluator, format))
      offer(work, index, format, 0);
  embq_keep_useful_offers(&work->groups[index]);
  if (!input->is_settled)
    embq_evaluator_expect(&work->evaluator, index);
  return EMBQ_OK;
}

static embq_status offer_by_error(fitting *work, int64_t index) {
  const embq_stored_table *table = &work->conversion->pending.tables[index];
  embq_offer_group *group = &work->groups[index];
  const embq_method method = work->conversion->options.method;
  embq_evaluation result;
  EMBQ_TRY(embq_evaluate_table(&work->evaluator, index, &result));
  group->count = 0;
  const char *refusal = NULL;
  for (embq_format format = 0; (int)format < EMBQ_FORMAT_COUNT; format++) {
    if (!embq_tries_format(&work->evaluator, format))
      continue;
    if (!*result.refusals[format]) {
      offer(work, index, format,
            result.scores[format][embq_has_methods(embq_encoding_of(format)) ? method : 0]
                .mean_error);
      continue;
    }
    refusal = result.refusals[format];
    if (work->conversion->formats)
      embq_tracker_note(&work->conversion->tracker, "%s: passed over %s: %s", table->name,
                        embq_format_name(format), refusal);
  }
  if (group->count == 0)
    return EMBQ_FAIL(EMBQ_ERROR_VALUE, "table '%s': %s", table->name, refusal);
  embq_keep_useful_offers(group);
  return EMBQ_OK;
}

static void apply_and_explain(const fitting *work, double floor) {
  const embq_conversion *conversion = work->conversion;
  int64_t bytes = 0;
  double rows = 0;
  double error = 0;
  for (int64_t index = 0; index < conversion->pending.count; index++) {
    embq_stored_table *table = &conversion->pending.tables[index];
    const embq_offer *chosen = &work->groups[index].offers[work->groups[index].chosen];
    table->format = (embq_format)chosen->label;
    bytes += chosen->bytes;
    if (conversion->inputs[index].is_settled)
      continue;
    rows += (double)table->rows;
    error += chosen->error;
    embq_tracker_note(&conversion->tracker, "%s: chose %s, with a mean row error of %.3e",
                      table->name, embq_format_name(table->format),
                      chosen->error / (double)embq_max(table->rows, 1));
  }
  char measured[64] = "";
  if (rows > 0)
    (void)snprintf(measured, sizeof measured, ", with a mean row error of %.3e", error / rows);
  embq_tracker_note(&conversion->tracker, "the choice takes %s%s of the budget of %s%s",
                    embq_size_to_text(bytes).text, where(conversion),
                    embq_size_to_text(conversion->options.budget_bytes).text, measured);
  if (error - floor > 1e-4 * error)
    embq_tracker_note(&conversion->tracker,
                      "the search was cut short: the best choice has at most %.2f%% less error",
                      100 * (error - floor) / error);
}

static embq_status fit(fitting *work) {
  const int64_t count = work->conversion->pending.count;
  EMBQ_TRY_ALLOC(work->groups, embq_alloc_array(count, sizeof *work->groups));
  for (int64_t index = 0; index < count; index++)
    EMBQ_TRY(offer_by_size(work, index));
  EMBQ_TRY(check_fits(work));
  for (int64_t index = 0; index < count; index++)
    if (!work->conversion->inputs[index].is_settled)
      EMBQ_TRY(offer_by_error(work, index));
  EMBQ_TRY(check_fits(work));
  double floor = 0;
  EMBQ_TRY(embq_choose_offers(work->groups, count, work->conversion->options.budget_bytes, &floor));
  apply_and_explain(work, floor);
  return EMBQ_OK;
}

static embq_format_set usual_formats(void) {
  embq_format_set formats = 0;
  for (embq_format format = 0; (int)format < EMBQ_FORMAT_COUNT; format++)
    formats |= (embq_format_set)!embq_is_trellis(embq_encoding_of(format)) << format;
  return formats;
}

embq_status embq_fit_budget(embq_conversion *conversion) {
  /* A row outside the sample that a format cannot hold would otherwise fail the save. */
  const int64_t checked_bytes = conversion->options.device.kind == EMBQ_DEVICE_META ? 0 : INT64_MAX;
  fitting work = {conversion, .evaluator = {conversion, EMBQ_USUAL_SAMPLE_ROWS, EMBQ_USUAL_SEED,
                                            .most_checked_bytes = checked_bytes,
                                            .formats = conversion->formats ? conversion->formats
                                                                           : usual_formats()}};
  work.evaluator.tries[conversion->options.method] = true;
  const embq_status status = fit(&work);
  embq_evaluator_free(&work.evaluator);
  free(work.groups);
  return status;
}

embq_status embq_size_parse(const char *text, int64_t *bytes) {
  EMBQ_REQUIRE(text);
  EMBQ_REQUIRE(bytes);
  return embq_parse_size(text, bytes)
             ? EMBQ_OK
             : EMBQ_FAIL_ARGUMENT("'%s' is not a size such as 80GB or 1.5GiB", text);
}
