/* A small model with every kind of feature, random requests for it, and their right answers. Its
 * values are whole numbers, so sums are exact in any order. */
#ifndef EMBQ_TESTS_TRITON_TRAFFIC_H
#define EMBQ_TESTS_TRITON_TRAFFIC_H

#include "tests/support/models.h"
#include "tests/triton/stand_in.h"

enum { FEATURES = 6, POOLED_FEATURES = 3, ROWS = 40, MOST_SAMPLES = 6, LONGEST_BAG = 3 };
enum { MOST_BAGS = FEATURES * MOST_SAMPLES, MOST_IDS = MOST_BAGS * LONGEST_BAG };

/* Saves the checkpoint "c". Each version changes a row of every table, and what it adds shows in
 * the last column. */
void publish_version(int64_t version, const embq_save_options *options);

/* Saves version 0, in a scratch folder. */
void begin_with_a_checkpoint(void);

/* Loads it, with these further parameters, on the target or on that many ranks of its kind. */
bool try_to_serve(int32_t ranks, int instances, const char *const *parameters);
#define SERVE(ranks, ...)                                                                          \
  cr_assert(try_to_serve(ranks, 1, WORDS(__VA_ARGS__)), "%s", triton.failure)

typedef enum batch_form { EVEN, ONE_OR_ALL, WITH_INVERSE, BATCH_FORMS } batch_form;

typedef struct question {
  batch_form form;
  bool has_weights;
  int64_t samples;
  int64_t sizes[FEATURES];
  int64_t offsets[MOST_BAGS + 1];
  int64_t bags;
  int64_t ids[MOST_IDS];
  float weights[MOST_IDS];
  int64_t inverse[POOLED_FEATURES * MOST_SAMPLES];
} question;

question random_question(embq_random *random, batch_form form, int64_t samples, bool has_weights);

/* Where a feature's ids start. */
int64_t first_id_of(const question *asked, int feature);

/* It asks for every output. */
TRITONBACKEND_Request request_for(const question *asked, embq_device device, uint32_t pieces);

/* These two free the request. */
void expect_answer(TRITONBACKEND_Request *request, const question *asked);
#define EXPECT_ERROR(request, expected, ...)                                                       \
  expect_error(request, expected, WORDS(__VA_ARGS__), HERE)
void expect_error(TRITONBACKEND_Request *request, triton_code code, const char *const *texts,
                  const char *place);

/* Fails the test unless the condition comes to hold. */
#define EVENTUALLY(condition)                                                                      \
  for (int tries_ = 0; !(condition); tries_++)                                                     \
  wait_a_moment(tries_, #condition)
void wait_a_moment(int tries, const char *condition);

#endif
