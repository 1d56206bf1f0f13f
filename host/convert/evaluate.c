/* Reporting what each format and method would do to a source's tables. */
#include "host/base/sized_struct.h"
#include "host/convert/table_errors.h"
#include "host/format/formats.h"

#include <stdlib.h>

#define MOST_CHECKED_BYTES (1024 * EMBQ_MIB)

enum { MOST_SCORES = EMBQ_FORMAT_COUNT * EMBQ_METHOD_COUNT };

typedef struct reporting {
  embq_conversion conversion;
  embq_evaluator evaluator;
  embq_format order[EMBQ_FORMAT_COUNT];
  bool counts_gpu_bytes;
  embq_report_handler *handle;
  void *context;
} reporting;

static int largest_first(const void *left, const void *right) {
  const embq_format a = *(const embq_format *)left;
  const embq_format b = *(const embq_format *)right;
  const int64_t difference = embq_row_bytes(b, EMBQ_MAX_DIM) - embq_row_bytes(a, EMBQ_MAX_DIM);
  return difference ? (int)difference : (int)b - (int)a;
}

static embq_score score_of(const embq_stored_table *table, bool on_gpu,
                           const embq_evaluation *result, embq_format format, embq_method method) {
  embq_score score = {sizeof score, format, method, .bytes = embq_size_as(table, format, on_gpu)};
  score.is_larger_than_fp16 = !embq_is_float(embq_encoding_of(format)) &&
                              score.bytes > embq_size_as(table, EMBQ_FORMAT_FP16, on_gpu);
  if (*result->refusals[format]) {
    score.refusal = result->refusals[format];
    return score;
  }
  const embq_errors *errors = &result->scores[format][method];
  score.mean_error = errors->mean_error;
  score.worst_error = errors->worst_error;
  score.worst_row = errors->worst_row;
  score.cosine = errors->mean_cosine;
  score.loses_values = score.cosine < 0.5;
  return score;
}

static embq_status report_table(reporting *work, int64_t index) {
  const embq_stored_table *table = &work->conversion.pending.tables[index];
  embq_evaluation result;
  EMBQ_TRY(embq_evaluate_table(&work->evaluator, index, &result));
  embq_score scores[MOST_SCORES];
  const embq_score *listed[MOST_SCORES];
  embq_table_report report = {sizeof report,       table->name,         table->rows, table->dim,
                              result.sampled_rows, result.checked_rows, listed,      0};
  for (const embq_format *format = work->order; format < work->order + EMBQ_FORMAT_COUNT;
       format++) {
    if (!embq_tries_format(&work->evaluator, *format))
      continue;
    const int methods = embq_has_methods(embq_encoding_of(*format)) ? EMBQ_METHOD_COUNT : 1;
    for (int method = 0; method < methods; method++, report.score_count++) {
      scores[report.score_count] =
          score_of(table, work->counts_gpu_bytes, &result, *format, (embq_method)method);
      listed[report.score_count] = &scores[report.score_count];
    }
  }
  return work->handle(work->context, &report) ? EMBQ_OK
                                              : EMBQ_FAIL(EMBQ_ERROR_CANCELLED, "interrupted");
}

static bool has_values(const embq_conversion *conversion, int64_t index) {
  return !conversion->inputs[index].is_settled && !conversion->pending.tables[index].is_meta;
}

static embq_status report_all(reporting *work) {
  const embq_conversion *conversion = &work->conversion;
  bool has_any = false;
  for (int64_t index = 0; index < conversion->pending.count; index++) {
    const embq_stored_table *table = &conversion->pending.tables[index];
    has_any |= has_values(conversion, index);
    if (has_values(conversion, index))
      embq_evaluator_expect(&work->evaluator, index);
    else if (table->is_meta)
      embq_tracker_note(&conversion->tracker, "left out: %s, which is meta", table->name);
  }
  if (!has_any)
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "the %s has no float table with rows to measure; give the model that it came "
                     "from, or a checkpoint of it in fp32",
                     conversion->checkpoint ? "checkpoint" : "source");
  for (int64_t index = 0; index < conversion->pending.count; index++)
    if (has_values(conversion, index))
      EMBQ_TRY(report_table(work, index));
  return EMBQ_OK;
}

static embq_status evaluate(reporting *work, const embq_source *source,
                            const embq_evaluate_options *theirs) {
  embq_evaluate_options options;
  EMBQ_TRY(embq_struct_read(&options, sizeof options, theirs, "options"));
  if (options.sample_rows < 0)
    return EMBQ_FAIL_ARGUMENT("the sample cannot have %lld rows", (long long)options.sample_rows);
  if (options.seed != 0 && !options.has_seed)
    return EMBQ_FAIL_ARGUMENT("options.seed is set, but options.has_seed is not");
  embq_format_set formats = options.format_count ? 0 : ~0U;
  EMBQ_TRY(embq_read_format_set(options.formats, options.format_count, &formats));
  work->counts_gpu_bytes = options.counts_gpu_bytes;
  const embq_convert_options reading = {sizeof reading, .progress = options.progress};
  EMBQ_TRY(embq_conversion_open(&work->conversion, source, &reading));
  EMBQ_TRY(embq_add_patterns(&work->conversion.selection, options.patterns, options.pattern_count,
                             "patterns"));
  EMBQ_TRY(embq_choose_float_tables(&work->conversion));
  work->evaluator =
      (embq_evaluator){&work->conversion,
                       options.sample_rows ? options.sample_rows : EMBQ_USUAL_SAMPLE_ROWS,
                       options.has_seed ? options.seed : EMBQ_USUAL_SEED,
                       {true, true},
                       .most_checked_bytes = MOST_CHECKED_BYTES,
                       .formats = formats};
  for (int format = 0; format < EMBQ_FORMAT_COUNT; format++)
    work->order[format] = (embq_format)format;
  qsort(work->order, EMBQ_FORMAT_COUNT, sizeof *work->order, largest_first);
  return report_all(work);
}

embq_status embq_evaluate(const embq_source *source, embq_report_handler *handle, void *context,
                          const embq_evaluate_options *options) {
  EMBQ_REQUIRE(handle);
  reporting work = {.handle = handle, .context = context};
  const embq_status status = evaluate(&work, source, options);
  embq_evaluator_free(&work.evaluator);
  embq_conversion_close(&work.conversion);
  return status;
}
