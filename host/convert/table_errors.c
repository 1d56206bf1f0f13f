#include "host/convert/table_errors.h"

#include "host/base/random.h"
#include "host/checkpoint/manifest/blocks.h"
#include "host/format/portable.h"
#include "host/format/trellis.h"
#include "host/quantize/rows.h"

#include <math.h>
#include <stdio.h>

/* A batch of the sample stays in the cache while every format is tried on it. */
enum { BATCH_VALUES = 1 << 17, LEAST_BATCH_ROWS = 32 };

typedef struct evaluating {
  embq_evaluator *evaluator;
  int64_t index;
  const embq_stored_table *table;
  embq_evaluation *result;
  embq_random random;
  embq_view batch;   /* F32; its rows are those gathered so far */
  embq_view numbers; /* of those rows; its rows are the batch's capacity */
} evaluating;

/* The sample has a row from each of equal stretches of the table, so it comes in order. */
static int64_t draw_row(evaluating *work, int64_t stretch) {
  const int64_t count = work->result->sampled_rows;
  const int64_t length = work->table->rows / count;
  const int64_t longer = work->table->rows % count;
  if (stretch == count)
    return work->table->rows;
  /* Stretches of 1 and 2 rows, say, are mixed evenly, or the table's ends would weigh unequally. */
  const int64_t first = stretch * length + (int64_t)((__int128)stretch * longer / count);
  const int64_t end = (stretch + 1) * length + (int64_t)((__int128)(stretch + 1) * longer / count);
  return first + embq_random_below(&work->random, end - first);
}

/* Its error is about the row alone, with no operation before it. */
static embq_status pack(evaluating *work, const embq_view *values, embq_quantize_options options,
                        embq_view *packed) {
  *packed = embq_matrix(NULL, EMBQ_DTYPE_U8, values->rows,
                        embq_row_bytes(options.format, values->columns), embq_cpu());
  EMBQ_TRY(embq_buffer_back(&work->evaluator->packed, packed));
  return embq_quantize_rows(values, packed, &options, NULL);
}

static void note_refusal(evaluating *work, embq_format format) {
  if (!*work->result->refusals[format])
    (void)snprintf(work->result->refusals[format], sizeof *work->result->refusals, "%s",
                   embq_last_error());
}

static embq_status try_format(evaluating *work, const embq_view *values, int64_t first_row,
                              embq_format format, bool *holds) {
  embq_view packed;
  const embq_status status = pack(
      work, values, (embq_quantize_options){.format = format, .first_row = first_row}, &packed);
  *holds = status == EMBQ_OK;
  if (status == EMBQ_ERROR_VALUE)
    note_refusal(work, format);
  return status == EMBQ_ERROR_VALUE ? EMBQ_OK : status;
}

/* Encoding takes far too long to try on every row, so it is tried only on one that must fail. */
static embq_status try_trellis(evaluating *work, const embq_view *values, int64_t first_row,
                               embq_format format) {
  const int64_t row_bytes = values->columns * embq_dtype_bytes(values->dtype);
  bool holds = !*work->result->refusals[format];
  for (int64_t row = 0; holds && row < values->rows; row++) {
    const embq_view one = embq_matrix((uint8_t *)values->data + row * row_bytes, values->dtype, 1,
                                      values->columns, embq_cpu());
    if (!embq_magnitudes_are_under(one.data, one.dtype, one.columns, EMBQ_TRELLIS_PEAK_LIMIT))
      EMBQ_TRY(try_format(work, &one, first_row + row, format, &holds));
  }
  return EMBQ_OK;
}

static embq_status check_formats(evaluating *work, const embq_view *values, int64_t first_row) {
  work->result->checked_rows += values->rows;
  bool fp16_holds;
  EMBQ_TRY(try_format(work, values, first_row, EMBQ_FORMAT_FP16, &fp16_holds));
  for (embq_format format = 0; (int)format < EMBQ_FORMAT_COUNT; format++) {
    const embq_encoding encoding = embq_encoding_of(format);
    bool holds;
    if (format == EMBQ_FORMAT_FP16 || !embq_tries_format(work->evaluator, format))
      continue;
    if (embq_is_trellis(encoding))
      EMBQ_TRY(try_trellis(work, values, first_row, format));
    else if (!(fp16_holds && embq_holds_all_of_fp16(encoding)))
      EMBQ_TRY(try_format(work, values, first_row, format, &holds));
  }
  return EMBQ_OK;
}

static void score_row(embq_errors *score, const float *values, const float *decoded, int64_t dim,
                      int64_t number) {
  double norm = 0;
  double decoded_norm = 0;
  double product = 0;
  double change = 0;
  for (int64_t column = 0; column < dim; column++) {
    const double before = values[column];
    const double after = decoded[column];
    norm += before * before;
    decoded_norm += after * after;
    product += before * after;
    change += (before - after) * (before - after);
  }
  const double error = change == 0 ? 0 : sqrt(change / norm); /* a row of zeros stays one */
  score->mean_error += error;
  if (change == 0 || product != 0)
    score->mean_cosine += change == 0 ? 1 : fmin(1, product / sqrt(norm * decoded_norm));
  if (error > score->worst_error) {
    score->worst_error = error;
    score->worst_row = number;
  }
}

static embq_status score_choice(evaluating *work, embq_format format, embq_method method) {
  const embq_view *batch = &work->batch;
  embq_view packed;
  embq_view decoded = *batch;
  EMBQ_TRY(pack(work, batch, (embq_quantize_options){.format = format, .method = method}, &packed));
  EMBQ_TRY(embq_buffer_back(&work->evaluator->decoded, &decoded));
  EMBQ_TRY(embq_dequantize(&packed, format, &decoded, NULL));
  for (int64_t row = 0; row < batch->rows; row++)
    score_row(&work->result->scores[format][method], (float *)batch->data + row * batch->columns,
              (float *)decoded.data + row * batch->columns, batch->columns,
              ((int64_t *)work->numbers.data)[row]);
  return EMBQ_OK;
}

static embq_status score_batch(evaluating *work) {
  for (embq_format format = 0; (int)format < EMBQ_FORMAT_COUNT; format++) {
    for (embq_method method = 0; (int)method < EMBQ_METHOD_COUNT; method++) {
      const bool is_tried = embq_has_methods(embq_encoding_of(format))
                                ? work->evaluator->tries[method]
                                : method == EMBQ_METHOD_MINMAX;
      if (is_tried && embq_tries_format(work->evaluator, format) &&
          !*work->result->refusals[format])
        EMBQ_TRY(score_choice(work, format, method));
    }
  }
  work->batch.rows = 0;
  return EMBQ_OK;
}

static embq_status gather(evaluating *work, const embq_view *values, int64_t row, int64_t number) {
  const int64_t dim = values->columns;
  const int64_t bytes = dim * embq_dtype_bytes(values->dtype);
  const embq_view source =
      embq_matrix((uint8_t *)values->data + row * bytes, EMBQ_DTYPE_U8, 1, bytes, embq_cpu());
  const embq_view target = embq_matrix((float *)work->batch.data + work->batch.rows * dim,
                                       EMBQ_DTYPE_F32, 1, dim, embq_cpu());
  EMBQ_TRY(embq_dequantize(&source, embq_format_of_floats(values->dtype), &target, NULL));
  ((int64_t *)work->numbers.data)[work->batch.rows++] = number;
  return work->batch.rows == work->numbers.rows ? score_batch(work) : EMBQ_OK;
}

static int64_t rows_to_read(const embq_evaluator *evaluator, int64_t index) {
  const int64_t rows = evaluator->conversion->pending.tables[index].rows;
  return rows * evaluator->conversion->inputs[index].row_bytes <= evaluator->most_checked_bytes
             ? rows
             : embq_min(rows, evaluator->sample_rows);
}

void embq_evaluator_expect(embq_evaluator *evaluator, int64_t index) {
  evaluator->expected_bytes = embq_capped_add(evaluator->expected_bytes,
                                              rows_to_read(evaluator, index) *
                                                  evaluator->conversion->inputs[index].row_bytes);
  embq_tracker_begin(&evaluator->conversion->tracker, "measuring", evaluator->expected_bytes);
}

/* A checkpoint is verified in blocks, so the rest of a row's block costs nothing more. */
static int64_t end_of_piece(const evaluating *work, int64_t first, bool reads_all) {
  const embq_checkpoint *checkpoint = work->evaluator->conversion->checkpoint;
  const int64_t rows = reads_all ? embq_piece_rows(work->table) : 1;
  return embq_min(work->table->rows,
                  checkpoint
                      ? embq_piece_end(&checkpoint->manifest.tables[work->index], first, rows)
                      : first + rows);
}

static embq_status read_and_score(evaluating *work) {
  embq_evaluator *evaluator = work->evaluator;
  const int64_t row_bytes = evaluator->conversion->inputs[work->index].row_bytes;
  const bool reads_all = rows_to_read(evaluator, work->index) == work->table->rows;
  int64_t drawn = 0;
  int64_t wanted = draw_row(work, drawn);
  for (int64_t first = reads_all ? 0 : wanted; first < work->table->rows;) {
    const int64_t end = end_of_piece(work, first, reads_all);
    const int64_t drawn_before = drawn;
    embq_view values;
    const embq_status status = embq_read_floats(evaluator->conversion, &evaluator->piece,
                                                work->index, first, end - first, &values);
    if (status == EMBQ_ERROR_VALUE && !evaluator->conversion->checkpoint) { /* an F64 past fp32 */
      for (embq_format format = 0; (int)format < EMBQ_FORMAT_COUNT; format++)
        note_refusal(work, format);
      return EMBQ_OK;
    }
    EMBQ_TRY(status);
    EMBQ_TRY(check_formats(work, &values, first));
    for (; wanted < end; wanted = draw_row(work, ++drawn))
      EMBQ_TRY(gather(work, &values, wanted - first, wanted));
    EMBQ_TRY(embq_tracker_advance(&evaluator->conversion->tracker,
                                  (reads_all ? end - first : drawn - drawn_before) * row_bytes));
    first = reads_all ? end : wanted;
  }
  return score_batch(work);
}

embq_status embq_evaluate_table(embq_evaluator *evaluator, int64_t index, embq_evaluation *result) {
  const embq_stored_table *table = &evaluator->conversion->pending.tables[index];
  *result = (embq_evaluation){.sampled_rows = embq_min(table->rows, evaluator->sample_rows)};
  const int64_t capacity =
      embq_min(result->sampled_rows, embq_max(LEAST_BATCH_ROWS, BATCH_VALUES / table->dim));
  evaluating work = {evaluator,
                     index,
                     table,
                     result,
                     {evaluator->seed},
                     embq_matrix(NULL, EMBQ_DTYPE_F32, capacity, table->dim, embq_cpu()),
                     embq_matrix(NULL, EMBQ_DTYPE_I64, capacity, 1, embq_cpu())};
  EMBQ_TRY(embq_buffer_back(&evaluator->sample, &work.batch));
  EMBQ_TRY(embq_buffer_back(&evaluator->sample_numbers, &work.numbers));
  work.batch.rows = 0;
  if (table->rows > 0)
    EMBQ_TRY(read_and_score(&work));
  const double count = (double)result->sampled_rows;
  for (int format = 0; format < EMBQ_FORMAT_COUNT; format++) {
    for (embq_errors *score = result->scores[format];
         score < result->scores[format] + EMBQ_METHOD_COUNT; score++) {
      score->mean_error = count > 0 ? score->mean_error / count : 0;
      score->mean_cosine = count > 0 ? score->mean_cosine / count : 1;
    }
  }
  return EMBQ_OK;
}

void embq_evaluator_free(embq_evaluator *evaluator) {
  embq_buffer_free(&evaluator->piece);
  embq_buffer_free(&evaluator->sample);
  embq_buffer_free(&evaluator->sample_numbers);
  embq_buffer_free(&evaluator->packed);
  embq_buffer_free(&evaluator->decoded);
}
