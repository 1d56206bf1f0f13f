/* Merging a batch's requests, and failing only the bad ones. */
#include "tests/support/files.h"
#include "tests/support/keys.h"
#include "tests/triton/traffic.h"

#if EMBQ_SIMULATED
#include "tests/cudasim/cudasim.h"
#endif

enum { MOST_REQUESTS = 24 };

static embq_random dice;
static question asked[MOST_REQUESTS];
static TRITONBACKEND_Request requests[MOST_REQUESTS];

static embq_device any_device(void) {
  const int64_t choice = random_between(&dice, 0, 2);
  return choice == 0 || target.kind == EMBQ_DEVICE_CPU ? embq_cpu()
         : choice == 1                                 ? target
                                                       : embq_cuda(0);
}

static void ask(int index, batch_form form, int64_t samples, bool has_weights) {
  asked[index] = random_question(&dice, form, samples, has_weights);
  requests[index] = request_for(&asked[index], embq_cpu(), 1);
}

/* It gives the feature that has a bad id, or -1. */
static int ask_at_random(int index) {
  const batch_form form = (batch_form)random_between(&dice, 0, BATCH_FORMS - 1);
  question *made = &asked[index];
  *made = random_question(&dice, form, random_between(&dice, 0, MOST_SAMPLES),
                          random_between(&dice, 0, 3) == 0);
  const int guilty = made->samples > 0 && random_between(&dice, 0, 7) == 0
                         ? (int)random_between(&dice, 0, FEATURES - 1)
                         : -1;
  if (guilty >= 0)
    made->ids[first_id_of(made, guilty)] = 777;
  requests[index] =
      request_for(made, any_device(), (uint32_t)random_between(&dice, 1, MOST_PIECES));
  if (random_between(&dice, 0, 1))
    requests[index].output_device = any_device();
  static const char *const only_second[] = {"second", NULL};
  if (random_between(&dice, 0, 5) == 0)
    requests[index].wanted = only_second;
  return guilty;
}

static void serve_random_batches(int batches) {
  int64_t bad = 0;
  for (int batch = 0; batch < batches; batch++) {
    int guilty[MOST_REQUESTS];
    const int count = batch % 2 ? 1 : (int)random_between(&dice, 2, MOST_REQUESTS);
    for (int index = 0; index < count; index++)
      guilty[index] = ask_at_random(index);
    execute(0, requests, count);
    for (int index = 0; index < count; index++) {
      bad += guilty[index] >= 0;
      if (guilty[index] < 0)
        expect_answer(&requests[index], &asked[index]);
      else
        EXPECT_ERROR(&requests[index], TRITON_INVALID_ARG, "777",
                     text_of("feature %d,", guilty[index]));
    }
  }
  cr_assert(metric("embq_faults_total", "bad_id") == (double)bad && bad > 0);
  cr_assert(metric("embq_faults_total", NULL) == (double)bad && triton.errors_logged == 0);
  unload_model();
}

CONFORMANCE(any_mixture_of_requests_gets_its_answers) {
  begin_with_a_checkpoint();
  SERVE(1, NULL);
  serve_random_batches(40);
}

CONFORMANCE(any_mixture_of_requests_gets_its_answers_from_ranks) {
  begin_with_a_checkpoint();
  for (const char *const *kind = WORDS("row", "column", "table", "replicate", "auto"); *kind;
       kind++) {
    trying("%s", *kind);
    SERVE(kind[1] ? 3 : 2, "shard", *kind);
    serve_random_batches(8);
  }
}

static void expect_lookups(int count, int64_t expected) {
  triton.lookups = 0;
  execute(0, requests, count);
  for (int index = 0; index < count; index++)
    expect_answer(&requests[index], &asked[index]);
  cr_assert(triton.lookups == expected, "%d lookups", (int)triton.lookups);
}

CONFORMANCE(a_batch_is_one_lookup_if_the_buffers_hold_it) {
  begin_with_a_checkpoint();
  for (int32_t ranks = 1; ranks <= 2; ranks++) {
    SERVE(ranks, "max_samples", "4", "shard", "row");
    for (int count = 4; count <= 16; count *= 2) {
      for (int index = 0; index < count; index++)
        ask(index, EVEN, 1, false);
      expect_lookups(count, embq_ceil_div(count, 4 * (int64_t)ranks));
    }
    unload_model();
  }
}

CONFORMANCE(requests_whose_ids_pass_the_limit_together_take_two_lookups) {
  begin_with_a_checkpoint();
  SERVE(1, "max_ids", "18");
  for (int index = 0; index < 2; index++) {
    do
      asked[index] = random_question(&dice, EVEN, 1, false);
    while (first_id_of(&asked[index], FEATURES) < 10);
    requests[index] = request_for(&asked[index], embq_cpu(), 1);
  }
  expect_lookups(2, 2);
  unload_model();
}

Test(scalar, large_results_on_the_cpu_go_straight_to_tritons_buffers) {
  enum { DIM = 10000 }; /* so two samples make a large result */
  const char *const *wanted = WORDS("pooled");
  enter_scratch_folder();
  embq_table *table =
      owned(table_of_values(EMBQ_FORMAT_FP32, temporary(DIM * sizeof(float)), 1, DIM).handle);
  OK(save_tables("c", TABLES({"wide", table}), NULL));
  cr_assert(load_model(WORDS("checkpoint", "c", "devices", "cpu", "max_samples", "8"), 1), "%s",
            triton.failure);
  const int samples[] = {2, 2, 1, 1, 2};
  for (int index = 0; index < EMBQ_COUNT_OF(samples); index++) {
    requests[index] = (TRITONBACKEND_Request){.wanted = wanted};
    give_input(&requests[index], TRITON_IDS, (int64_t[]){0}, 1, target, 1);
    give_input(&requests[index], TRITON_OFFSETS, (int64_t[]){0, 1, 1}, samples[index] + 1, target,
               1);
  }
  execute(0, requests, EMBQ_COUNT_OF(samples));
  cr_assert(triton.lookups == 4, "only the two small ones share a lookup");
  for (int index = 0; index < EMBQ_COUNT_OF(samples); index++)
    free_request(&requests[index]);
  unload_model();
}

static void replace(int input, numbers values) {
  give_input(&requests[1], input, values.at, values.count, embq_cpu(), 1);
}

/* The request in the middle has two samples, of one id for each bag. */
static void ask_three(batch_form form) {
  ask(0, EVEN, 2, false);
  ask(2, WITH_INVERSE, 3, false);
  const int64_t key = key_of(1);
  asked[1] = (question){form,
                        false,
                        2,
                        {2, 2, 2, 2, 2, 2},
                        {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12},
                        12,
                        {1, 1, key, key, 1, 1, 1, 1, 1, 1, key, key},
                        .inverse = {0, 1, 0, 1, 0, 1}};
  requests[1] = request_for(&asked[1], embq_cpu(), 1);
}

static void expect_only_the_middle_fails(const char *kind, const char *const *texts,
                                         const char *place) {
  const double before = metric("embq_faults_total", kind);
  execute(0, requests, 3);
  expect_answer(&requests[0], &asked[0]);
  expect_answer(&requests[2], &asked[2]);
  expect_error(&requests[1], strcmp(kind, "internal") == 0 ? TRITON_INTERNAL : TRITON_INVALID_ARG,
               texts, place);
  cr_assert(metric("embq_faults_total", kind) == before + 1, "%s", place);
}

#define SPOIL(form, spoiling, kind, ...)                                                           \
  (ask_three(form), (spoiling), expect_only_the_middle_fails(kind, WORDS(__VA_ARGS__), HERE))
#define MALFORMED(form, spoiling, ...) SPOIL(form, spoiling, "malformed", __VA_ARGS__)

static void spoil_id(int64_t position, int64_t id) {
  asked[1].ids[position] = id;
  replace(TRITON_IDS, (numbers){asked[1].ids, 12});
}

static void fail_each_way(void) {
  const int64_t *zeros = temporary(300 * sizeof(int64_t));
  MALFORMED(EVEN, replace(TRITON_OFFSETS, (numbers){asked[1].offsets, 12}),
            "6 * samples + 1 offsets", "has 12");
  MALFORMED(EVEN, replace(TRITON_OFFSETS, (numbers){zeros, 0}), "has 0");
  MALFORMED(EVEN, replace(TRITON_OFFSETS, NUMBERS(1, 2, 4, 6, 8, 10, 12)), "from 1 to 12");
  MALFORMED(EVEN, replace(TRITON_OFFSETS, NUMBERS(0, 2, 4, 6, 8, 10, 11)), "from 0 to 11",
            "ids, 12");
  MALFORMED(EVEN, replace(TRITON_OFFSETS, NUMBERS(0, INT64_MAX, INT64_MIN, 6, 8, 10, 12)), "bag 1",
            "not decrease");
  MALFORMED(EVEN, requests[1].inputs[TRITON_OFFSETS].name = NULL, "both ids and offsets");
  MALFORMED(EVEN, requests[1].inputs[TRITON_IDS].name = "indices", "no input 'indices'");
  MALFORMED(EVEN, requests[1].inputs[TRITON_IDS].dtype = TRITON_FP32, "ids must be INT64");
  MALFORMED(EVEN, requests[1].inputs[TRITON_IDS].shape[0] = 2, "ids must have the shape [1, n]");
  MALFORMED(EVEN, requests[1].inputs[TRITON_IDS].shape[1] += INT64_C(1) << 61,
            "ids must have the shape [1, n]");
  MALFORMED(EVEN, requests[1].inputs[TRITON_IDS].pieces = 0, "do not add up");
  MALFORMED(EVEN, replace(TRITON_WEIGHTS, (numbers){zeros, 12}),
            "12 weights for 6 ids of pooled features");
  MALFORMED(EVEN, replace(TRITON_INVERSE, (numbers){zeros, 6}), "no batch_sizes");
  MALFORMED(EVEN, requests[1].wanted = WORDS("pooled", "other"), "no output 'other'");
  MALFORMED(ONE_OR_ALL, replace(TRITON_BATCH_SIZES, NUMBERS(6, 6)), "2 batch_sizes for 6 features");
  MALFORMED(ONE_OR_ALL, replace(TRITON_BATCH_SIZES, NUMBERS(2, 2, 2, -2, 4, 4)),
            "batch_sizes[3] is -2");
  MALFORMED(ONE_OR_ALL, replace(TRITON_BATCH_SIZES, NUMBERS(2, 2, 2, 2, 2, 3)),
            "add up to 13 bags");
  MALFORMED(ONE_OR_ALL, replace(TRITON_BATCH_SIZES, NUMBERS(2, 1, 3, 2, 2, 2)), "both 2 and 3");
  MALFORMED(WITH_INVERSE, replace(TRITON_INVERSE, (numbers){zeros, 7}), "7 inverse_indices",
            "3 for each sample");
  MALFORMED(WITH_INVERSE, replace(TRITON_INVERSE, NUMBERS(0, 1, 0, 2, 0, 1)),
            "inverse_indices[1][1] is 2");
  MALFORMED(WITH_INVERSE, replace(TRITON_INVERSE, NUMBERS(-1, 1, 0, 1, 0, 1)),
            "inverse_indices[0][0] is -1");

  SPOIL(EVEN, replace(TRITON_IDS, (numbers){zeros, 201}), "oversized", "201 ids", "max_ids is 200");
  SPOIL(EVEN, replace(TRITON_OFFSETS, (numbers){zeros, 21 * FEATURES + 1}), "oversized",
        "21 samples", "max_samples is 20");
  SPOIL(ONE_OR_ALL, replace(TRITON_BATCH_SIZES, NUMBERS(1, INT64_MAX, INT64_MAX, 1, 1, 1)),
        "oversized", "max_samples is 20");
  SPOIL(WITH_INVERSE, replace(TRITON_INVERSE, (numbers){zeros, 63}), "oversized", "21 samples");
  SPOIL(EVEN,
        (replace(TRITON_IDS, (numbers){zeros, 19}),
         replace(TRITON_OFFSETS, NUMBERS(0, 0, 0, 0, 19, 19, 19))),
        "oversized", "feature 3, table 'narrow', has 19 ids", "max_ids is 18");

  SPOIL(EVEN, spoil_id(5, ROWS), "bad_id",
        "feature 2, table 'wide': id 40 at indices[5] is outside");
  SPOIL(EVEN, spoil_id(3, 5), "bad_id",
        "feature 1, table 'keyed': key 5 at indices[3] is not in the table");
  SPOIL(EVEN, spoil_id(9, -1), "bad_id", "feature 4, table 'narrow': -1 is neither");
  cr_assert(metric("embq_unknown_keys_total", NULL) == 1);
  SPOIL(EVEN, requests[1].lacks_output_memory = true, "internal", "too small");
}

CONFORMANCE(a_bad_request_fails_alone_and_says_why) {
  begin_with_a_checkpoint();
  for (int32_t ranks = 1; ranks <= 2; ranks++) {
    SERVE(ranks, "shard", "row");
    fail_each_way();
    cr_assert(model_is_ready());
    unload_model();
  }
}

CONFORMANCE(ids_are_counted_once_for_each_table) {
  begin_with_a_checkpoint();
  SERVE(1, NULL);
  ask_three(EVEN);
  spoil_id(0, ROWS);
  execute(0, requests, 3);
  int64_t keys = 0;
  for (int index = 0; index < 3; index++) {
    for (int feature = 1; index != 1 && feature < FEATURES; feature += 4)
      keys += first_id_of(&asked[index], feature + 1) - first_id_of(&asked[index], feature);
    free_request(&requests[index]);
  }
  cr_assert(metric("embq_ids_total", "keyed") == (double)keys);
  cr_assert(metric("embq_ids_total", NULL) ==
            (double)(first_id_of(&asked[0], FEATURES) + first_id_of(&asked[2], FEATURES)));
  unload_model();
}

static int64_t bytes_in(const TRITONBACKEND_Request *request) {
  int64_t bytes = 0;
  for (int index = 0; index < request->output_count; index++)
    bytes += request->outputs[index].bytes.rows;
  return bytes;
}

CONFORMANCE(serving_allocates_nothing_but_tritons_outputs) {
  begin_with_a_checkpoint();
  for (int32_t ranks = 1; ranks <= 2; ranks++) {
    SERVE(ranks, "shard", "row", "poll_ms", "1000000");
    for (int index = 0; index < 8; index++)
      ask(index, (batch_form)(index % BATCH_FORMS), 2, true);
    (void)counted();
    execute(0, requests, 8);
    int64_t bytes = counted().bytes_allocated;
    for (int index = 0; index < 8; index++) {
      bytes -= bytes_in(&requests[index]);
      expect_answer(&requests[index], &asked[index]);
    }
    cr_assert(bytes == 0);
    unload_model();
  }
}

GPU_CASE(a_single_requests_gpu_buffers_are_used_in_place) {
  begin_with_a_checkpoint();
  SERVE(1, "poll_ms", "1000000");
  *asked = random_question(&dice, EVEN, MOST_SAMPLES, true);
  *requests = request_for(asked, target, 1);
  requests->wanted = WORDS("pooled", "keyed");
  (void)counted();
  execute(0, requests, 1);
  const int64_t offsets_down = asked->bags + 1;
  const int64_t offsets_up = POOLED_FEATURES * MOST_SAMPLES + 1 + 3 + 2;
  cr_assert(counted().bytes_copied == (offsets_down + offsets_up) * (int64_t)sizeof(int64_t));
  cr_assert(requests->outputs->bytes.device.index == target.index &&
            requests->outputs->bytes.device.kind == target.kind);
  expect_answer(requests, asked);
  unload_model();
}

#if EMBQ_SIMULATED
static int64_t bytes_sent_for(int64_t samples) {
  ask(0, EVEN, samples, false);
  const int64_t before = cudasim_get_counts().nccl_sent_bytes[target.index];
  expect_lookups(1, 1);
  return cudasim_get_counts().nccl_sent_bytes[target.index] - before;
}

GPU_CASE(a_small_sharded_batch_does_not_pay_for_the_limits) {
  begin_with_a_checkpoint();
  int64_t bytes[2];
  for (int index = 0; index < 2; index++) {
    dice = (embq_random){0};
    SERVE(2, "shard", "row", "max_samples", index ? "256" : "16", "max_ids",
          index ? "4096" : "256");
    bytes[index] = bytes_sent_for(1);
    unload_model();
  }
  cr_assert(bytes[0] > 0 && bytes[1] <= bytes[0], "%d and %d", (int)bytes[0], (int)bytes[1]);
}
#endif
