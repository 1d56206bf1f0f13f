/* Measuring what each format and method would do to a table. */
#ifndef EMBQ_CONVERT_TABLE_ERRORS_H
#define EMBQ_CONVERT_TABLE_ERRORS_H

#include "host/convert/float_tables.h"
#include "host/format/formats.h"

enum {
  EMBQ_METHOD_COUNT = EMBQ_METHOD_MSE + 1,
  EMBQ_USUAL_SAMPLE_ROWS = 8192,
  EMBQ_USUAL_SEED = 1
};

/* A row's error is the L2 norm of its change over its own. */
typedef struct embq_errors {
  double mean_error;
  double worst_error;
  int64_t worst_row;
  double mean_cosine;
} embq_errors;

typedef struct embq_evaluation {
  int64_t sampled_rows;
  int64_t checked_rows;                                     /* for whether the formats hold them */
  char refusals[EMBQ_FORMAT_COUNT][256];                    /* why each does not, or "" */
  embq_errors scores[EMBQ_FORMAT_COUNT][EMBQ_METHOD_COUNT]; /* a float format has only minmax's */
} embq_evaluation;

/* The first six fields are the caller's to set. */
typedef struct embq_evaluator {
  embq_conversion *conversion;
  int64_t sample_rows;
  uint64_t seed;
  bool tries[EMBQ_METHOD_COUNT];
  int64_t most_checked_bytes; /* of a larger table only the sample is read */
  embq_format_set formats;    /* the others are neither checked nor scored */
  int64_t expected_bytes;
  embq_buffer piece;
  embq_buffer sample;
  embq_buffer sample_numbers;
  embq_buffer packed;
  embq_buffer decoded;
} embq_evaluator;

static inline bool embq_tries_format(const embq_evaluator *evaluator, embq_format format) {
  return evaluator->formats >> format & 1;
}

/* Counts a listed table towards the progress. Call it for all before evaluating any. */
void embq_evaluator_expect(embq_evaluator *evaluator, int64_t index);

embq_status embq_evaluate_table(embq_evaluator *evaluator, int64_t index, embq_evaluation *result);

void embq_evaluator_free(embq_evaluator *evaluator);

#endif
