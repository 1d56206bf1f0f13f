/* Measuring what each format and method would do to a table. */
#ifndef EMBQ_CONVERT_EVALUATION_H
#define EMBQ_CONVERT_EVALUATION_H

#include "host/cli/formats.h"
#include "host/convert/float_tables.h"

enum { CLI_METHODS = EMBQ_METHOD_MSE + 1, CLI_USUAL_SAMPLE_ROWS = 8192, CLI_USUAL_SEED = 1 };

/* A row's error is the L2 norm of its change over its own. */
typedef struct cli_score {
  double mean_error;
  double worst_error;
  int64_t worst_row;
  double mean_cosine;
} cli_score;

typedef struct cli_evaluation {
  int64_t sampled_rows;
  int64_t checked_rows;                       /* for whether the formats hold them */
  char refusals[CLI_FORMATS][256];            /* why each does not, or "" */
  cli_score scores[CLI_FORMATS][CLI_METHODS]; /* a float format has only minmax's */
} cli_evaluation;

/* The first five fields are the caller's to set. */
typedef struct cli_evaluator {
  const cli_conversion *conversion;
  int64_t sample_rows;
  uint64_t seed;
  bool tries[CLI_METHODS];
  int64_t most_checked_bytes; /* of a larger table only the sample is read */
  cli_progress progress;
  cli_buffer piece;
  cli_buffer sample;
  cli_buffer sample_numbers;
  cli_buffer packed;
  cli_buffer decoded;
} cli_evaluator;

/* Counts a drafted table towards the progress bar. */
void cli_evaluator_expect(cli_evaluator *evaluator, int64_t index);

embq_status cli_evaluate(cli_evaluator *evaluator, int64_t index, cli_evaluation *result);

void cli_evaluator_free(cli_evaluator *evaluator);

#endif
