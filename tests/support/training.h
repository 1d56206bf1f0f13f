/* Taking an optimizer's steps on the target, and holding them to the oracle bit for bit. */
#ifndef EMBQ_TESTS_TRAINING_H
#define EMBQ_TESTS_TRAINING_H

#include "tests/support/oracle_step.h"
#include "tests/support/ranks.h"

#define OPTIMIZING(...)                                                                            \
  (&(const embq_optimizer_options){.struct_size = sizeof(embq_optimizer_options), __VA_ARGS__})
#define ADAGRAD EMBQ_OPTIMIZER_ROWWISE_ADAGRAD
#define DRAWING(...) (&(const embq_random_options){sizeof(embq_random_options), __VA_ARGS__})
#define EACH_TRAINED_FORMAT(format)                                                                \
  EACH_FORMAT(format) if (!oracle_is_trellis(format) && oracle_bits(format) >= 4)

enum { MOST_TRAINED = 8 };

typedef struct training {
  embq_optimizer *optimizer;
  embq_optimizer_options options;
  const test_feature *features;
  int64_t feature_count;
  oracle_trained *tables[MOST_TRAINED]; /* of each feature; features may share one */
  int64_t steps;
  int32_t rank;
  int32_t ranks;
} training;

/* The scenario gives the features, and any communicator and plan. Unless the options have their
 * own, an optimizer on one device makes room as it goes. */
training begin_training(const scenario *model, const embq_optimizer_options *options);

void end_training(training *run);

/* A rank's batch, with a gradient in the shape of its output. */
typedef struct trained_batch {
  scenario batch;
  float *gradient;
} trained_batch;

/* Its values are held exactly by the batch's output dtype. */
trained_batch with_gradient(const scenario *batch, embq_random *random);

/* The oracle's step alone, over a batch for each rank. It gives the faults of this rank's batch,
 * and the rows that any rank keeps. */
embq_faults predict_step(training *run, const trained_batch *batches);

typedef struct step_outcome {
  embq_status status;
  const char *error;
  embq_faults faults;
} step_outcome;

/* Takes the step with this rank's batch, and asserts that its faults and its shards are the
 * oracle's. */
step_outcome take_step(training *run, const trained_batch *batches);

/* Asserts that this rank's rows and state are the oracle's. */
void expect_trained(const training *run);

/* A staged batch's gradient, on the target. */
guarded stage_gradient(const trained_batch *given, const staged_lookup *staged);

/* A batch of the model's features, with up to that many ids in each bag. */
trained_batch draw_batch(const scenario *model, embq_random *random, int64_t samples,
                         int64_t longest);

/* Of values near 1, on the target, and owned. */
test_table bell_table(embq_random *random, embq_format format, int64_t rows, int64_t dim);

#endif
