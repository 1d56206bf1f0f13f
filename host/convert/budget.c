#include "host/convert/budget.h"

#include "host/base/memory.h"
#include "host/base/text.h"
#include "host/convert/evaluation.h"
#include "host/convert/knapsack.h"
#include "host/quantize/observer_settings.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct fitting {
  cli_conversion *conversion;
  embq_method method;
  int64_t budget;
  cli_evaluator evaluator;
  cli_offer_group *groups; /* for each table; an offer's label is its format */
} fitting;

static void offer(cli_offer_group *group, const embq_stored_table *table, embq_format format,
                  double mean_error) {
  group->offers[group->count++] = (cli_offer){table->rows * embq_row_bytes(format, table->dim),
                                              (double)table->rows * mean_error, (int)format};
}

static embq_status check_fits(const fitting *work) {
  int64_t least = 0;
  for (int64_t index = 0; index < work->conversion->pending.count; index++)
    least = embq_capped_add(least, work->groups[index].offers->bytes);
  if (least > work->budget)
    return EMBQ_FAIL(EMBQ_ERROR_ARGUMENT,
                     "the tables do not fit in a budget of %s: in their smallest formats they take "
                     "%s, or %" PRId64 " bytes",
                     embq_size_to_text(work->budget).text, embq_size_to_text(least).text, least);
  return EMBQ_OK;
}

/* Before any row is read, so that a hopeless budget is refused at once. */
static embq_status offer_by_size(fitting *work, int64_t index) {
  const cli_conversion *conversion = work->conversion;
  embq_stored_table *table = &conversion->pending.tables[index];
  cli_input *input = &conversion->inputs[index];
  const embq_stored_table *stored =
      conversion->checkpoint ? &conversion->checkpoint->manifest.tables[index] : NULL;
  if (!input->is_settled && stored &&
      embq_stored_observer_format(stored->attributes, &table->format))
    input->is_settled = true;
  if (!input->is_settled && stored && stored->is_meta)
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "table '%s' is meta, so --budget cannot measure it; give its format with "
                     "--table GLOB=FORMAT",
                     table->name);
  for (embq_format format = 0; (int)format < CLI_FORMATS; format++)
    if (!input->is_settled || format == table->format)
      offer(&work->groups[index], table, format, 0);
  cli_keep_useful_offers(&work->groups[index]);
  if (!input->is_settled)
    cli_evaluator_expect(&work->evaluator, index);
  return EMBQ_OK;
}

static embq_status offer_by_error(fitting *work, int64_t index) {
  const embq_stored_table *table = &work->conversion->pending.tables[index];
  cli_offer_group *group = &work->groups[index];
  cli_evaluation result;
  EMBQ_TRY(cli_evaluate(&work->evaluator, index, &result));
  group->count = 0;
  for (embq_format format = 0; (int)format < CLI_FORMATS; format++)
    if (!*result.refusals[format])
      offer(group, table, format,
            result.scores[format][cli_has_codes(format) ? work->method : 0].mean_error);
  if (group->count == 0)
    return EMBQ_FAIL(EMBQ_ERROR_VALUE, "table '%s': %s", table->name,
                     result.refusals[EMBQ_FORMAT_FP32]);
  cli_keep_useful_offers(group);
  return EMBQ_OK;
}

static void apply_and_print(const fitting *work, double floor) {
  const cli_conversion *conversion = work->conversion;
  int64_t bytes = 0;
  double rows = 0;
  double error = 0;
  for (int64_t index = 0; index < conversion->pending.count; index++) {
    embq_stored_table *table = &conversion->pending.tables[index];
    const cli_offer *chosen = &work->groups[index].offers[work->groups[index].chosen];
    table->format = (embq_format)chosen->label;
    bytes += chosen->bytes;
    if (conversion->inputs[index].is_settled)
      continue;
    rows += (double)table->rows;
    error += chosen->error;
    cli_say("%s: chose %s, with a mean row error of %.3e", table->name,
            embq_format_name(table->format), chosen->error / (double)embq_max(table->rows, 1));
  }
  cli_say("the choice takes %s of the budget of %s, with a mean row error of %.3e",
          embq_size_to_text(bytes).text, embq_size_to_text(work->budget).text,
          rows > 0 ? error / rows : 0);
  if (error - floor > 1e-4 * error)
    cli_say("the search was cut short: the best choice has at most %.2f%% less error",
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
  EMBQ_TRY(cli_choose_offers(work->groups, count, work->budget, &floor));
  apply_and_print(work, floor);
  return EMBQ_OK;
}

embq_status cli_fit_budget(cli_conversion *conversion, embq_method method, int64_t bytes) {
  /* A row outside the sample that a format cannot hold would otherwise fail the save. */
  const int64_t checked_bytes = conversion->device.kind == EMBQ_DEVICE_META ? 0 : INT64_MAX;
  fitting work = {conversion, method, bytes,
                  .evaluator = {conversion, CLI_USUAL_SAMPLE_ROWS, CLI_USUAL_SEED,
                                .most_checked_bytes = checked_bytes}};
  work.evaluator.tries[method] = true;
  const embq_status status = fit(&work);
  cli_evaluator_free(&work.evaluator);
  free(work.groups);
  return status;
}
