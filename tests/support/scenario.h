/* Running a lookup on the target, and holding it to the oracle bit for bit. */
#ifndef EMBQ_TESTS_SCENARIO_H
#define EMBQ_TESTS_SCENARIO_H

#include "tests/support/keys.h"

typedef struct test_feature {
  const test_table *table;
  embq_pooling pooling;
  bool has_padding_id;
  int64_t padding_id;
  int64_t ids_per_bag;
  int64_t id_capacity;
  const embq_plan_table *planned; /* in a sharded lookup */
  int64_t batch;
  const test_mapping *mapping; /* that the table has been given */
} test_feature;

typedef struct scenario {
  const test_feature *features;
  int64_t feature_count;
  numbers ids;
  numbers offsets;
  const float *weights;
  bool wide_ids;
  bool wide_offsets;
  bool omits_offsets; /* they are 0 and the number of ids, and the library is given none */
  bool tolerate_bad_ids;
  embq_dtype output_dtype; /* F32 by default */
  placement place;
  embq_communicator *communicator; /* these two make it sharded */
  const embq_plan *plan;
  numbers batch_sizes; /* they make it uneven */
  numbers inverse;     /* [features, samples]; it is expanded if `at` is set */
  numbers first_bags;
  int64_t samples;        /* with those, unless it is uneven */
  embq_bag_form bag_form; /* the library is given only the offsets that this form has */
} scenario;

int64_t bags_of(const scenario *plan, int64_t feature);
int64_t output_rows(const scenario *plan);
int64_t output_columns(const scenario *plan);
embq_dtype output_dtype(const scenario *plan);

/* Whether ids become row numbers before anything else. An owner locates its own hot rows. */
bool resolves(const scenario *plan);

/* The number of an id's row, or -1 if it adds nothing. */
int64_t row_for(const test_feature *feature, int64_t id, embq_faults *faults);

bool is_bad_bag(const scenario *plan, const int64_t *ends);

/* The caller frees it. */
embq_lookup *lookup_of(const scenario *plan);

/* A scenario's lookup and its buffers, on the target. */
typedef struct staged_lookup {
  embq_lookup *lookup;
  embq_batch batch;
  guarded ids;
  guarded offsets;
  guarded weights;
  guarded output;
  guarded workspace;
  guarded inverse;
} staged_lookup;

staged_lookup stage(const scenario *plan);

/* With `staged` in scope: its batch is refused once `change` has been made to a copy, `batch`. */
#define BATCH_REFUSED(change, ...)                                                                 \
  do {                                                                                             \
    embq_batch batch = staged.batch;                                                               \
    change;                                                                                        \
    REFUSED(embq_lookup_run(staged.lookup, &batch, NULL), __VA_ARGS__);                            \
  } while (0)

/* Checks the guards, frees everything, and gives the output as floats. */
float *unstage(staged_lookup *staged);

typedef struct outcome {
  float *values;
  embq_faults faults;
  const char *error; /* "" if there was none */
} outcome;

/* What the oracle says: the values, and the counts of faults. */
outcome predict(const scenario *plan);

void expect_values(const scenario *plan, const float *values);

/* Stages, runs and checks, and asserts that the outcome is the predicted one. */
outcome run_scenario(const scenario *plan);

/* The same for one feature, with int64 ids and offsets. */
outcome run_bags(test_feature feature, numbers ids, numbers offsets, const float *weights);

/* Fills in ids and offsets for bags of the given lengths, with each id within its table, or as
 * draw_id gives it. */
void draw_bags(scenario *plan, embq_random *random, numbers lengths);

/* Gives an uneven batch inverse indices for that many samples. One into no bags is bad. */
void draw_inverse(scenario *plan, embq_random *random, int64_t samples);

const float *random_weights(embq_random *random, int64_t count);

#endif
