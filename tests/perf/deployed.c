/* The `user` suite on a model as a server has it: features, keys, and a plan or a kind of shard. */
#include "tests/perf/results.h"
#include "tests/support/target.h"

#include <stdlib.h>

TestSuite(deployed, .init = enter_scratch_folder, .timeout = 300);

#define DEPLOYED "--checkpoint model --features features --batch request"

static void write_json(const char *path, const char *text) {
  const char *json = double_quoted(text_of("%s", text));
  write_file(path, json, (int64_t)strlen(json));
}

static void write_features(const char *list) {
  write_json("features", text_of("{'format':'embq-features','version':1,'features':[%s]}", list));
}

static void quantize_model(const char *options) {
  embq(0, text_of("quantize source -o model --keys users=ids --device cpu %s", options));
}

/* Two samples. The key 99 is unknown, and -1 is padding. */
static void write_deployed_model(void) {
  enter_scratch_folder();
  float tame[8 * 16];
  for (int at = 0; at < EMBQ_COUNT_OF(tame); at++)
    tame[at] = (float)(at * 37 % 101) / 50 - 1;
  WRITE_TENSORS("source", TENSOR("ids", "I64", "4", (int64_t[]){50, -7, INT64_C(1) << 40, 3}),
                {"users", "F32", "4,16", tame, 256}, {"items", "F32", "4,16", tame + 64, 256});
  quantize_model("--format int8 --unknown 2");
  write_features("{'table':'users','pooling':'mean','padding_id':-1},"
                 "{'table':'items','pooling':'max','max_ids':9},{'table':'users'},"
                 "{'table':'users','pooling':'none','output':'history'}");
  WRITE_TENSORS("request",
                TENSOR("ids", "I64", "1,13",
                       (int64_t[]){50, -1, 99, 3, 0, 3, 1, INT64_C(1) << 40, -7, -7, 3, 99, 50}),
                TENSOR("offsets", "I64", "1,9", (int64_t[]){0, 3, 4, 6, 7, 8, 10, 11, 13}));
}

static ran check(int code, const char *options) {
  return perf(code, text_of("run --check -o out " DEPLOYED " %s", options));
}

CONFORMANCE(a_deployed_model_is_checked_with_its_keys_and_each_features_pooling) {
  write_deployed_model();
  const char *device = text_of("--device %s", embq_device_to_name(target).text);
  for (const char *const *unknown = WORDS("2", "skip"); *unknown; unknown++) {
    quantize_model(text_of("--format int8 --unknown %s", *unknown));
    MENTIONS(check(0, device).output, "Every result is right");
  }
  MENTIONS(read_file("out", NULL), "user/features3/bytes288/ids10/batch2/mixed",
           "user/features1/bytes96/ids3/batch2/none/from-feature3");
  cr_assert(!*check(0, device).errors);
  setenv("PLANT_WRONG", "1", 1);
  MENTIONS(
      run_program(1, text_of(EMBQ_PLANTED " run --check -o out " DEPLOYED " %s", device)).errors,
      "wrong result for 'users'");
  quantize_model("--format int8");
  MENTIONS(check(1, device).errors, "key 99");
}

Test(deployed, a_feature_whose_keys_are_mostly_unknown_is_warned_of) {
  write_deployed_model();
  write_features("{'table':'users'}");
  WRITE_TENSORS("request", TENSOR("ids", "I64", "1,3", (int64_t[]){50, 98, 99}),
                TENSOR("offsets", "I64", "1,2", (int64_t[]){0, 3}));
  MENTIONS(check(0, "--device cpu").errors, "'users' lacks 2 of its feature's 3 keys");
  write_features("{'table':'use'}");
  MENTIONS(check(1, "--device cpu").errors, "no table 'use'", "such names as 'users'");
}

static void check_every_sharding(const char *devices) {
  for (const char *const *kind = WORDS("replicate", "table", "row", "column"); *kind; kind++) {
    check(0, text_of("--devices %s --shard %s", devices, *kind));
    MENTIONS(read_file("out", NULL), text_of("/mixed/%s", *kind));
  }
  for (const char *const *wire = WORDS("fp32", "fp16", "bf16", "int8"); *wire; wire++) {
    const char *plan =
        embq(0, text_of("plan model --ranks 2 --shard table --wire %s --json", *wire)).output;
    write_file("plan", plan, (int64_t)strlen(plan));
    check(0, text_of("--devices %s --plan plan", devices));
    MENTIONS(read_file("out", NULL), "/mixed/plan");
  }
}

Test(deployed, a_plan_or_a_kind_of_shard_places_the_tables) {
  write_deployed_model();
  check_every_sharding("cpu,cpu");
  MENTIONS(check(1, "--devices cpu,cpu,cpu --plan plan").errors, "for 2 ranks, but there are 3");
  MENTIONS(perf(2, "run -o plan --devices cpu,cpu --plan plan " DEPLOYED).errors, "would replace");
  edit_file("plan", "\"items\"", "\"other\"");
  MENTIONS(check(1, "--devices cpu,cpu --plan plan").errors, "the plan has no table 'items'");
}

GPU_CASE(a_deployed_model_is_sharded_over_gpus) {
  if (target.index == 0)
    cr_skip_test("it needs two GPUs");
  write_deployed_model();
  check(0, "--devices cuda:0,cuda:1 --shard row --filter */cold");
}

static json_int_t gathered_bytes(const char *path) {
  json_t *document = read_results(path);
  const json_t *first = json_array_get(json_object_get(document, "cases"), 0);
  const json_int_t bytes = json_integer_value(json_object_get(first, "limit_bytes"));
  json_decref(document);
  return bytes;
}

Test(deployed, a_name_keeps_a_case_comparable_in_another_format) {
  write_deployed_model();
  perf(0, "run --device cpu --samples 5 -o base --name <ranker> " DEPLOYED);
  quantize_model("--format int4 --unknown 2");
  perf(0, "run --device cpu --samples 5 -o new --name <ranker> " DEPLOYED);
  MENTIONS(perf(0, "compare base new --threshold 100000").output, "user/<ranker> ",
           "user/<ranker>/from-feature3", "reads other bytes", "No regression");
  /* Nine of the ids have rows, by their keys. */
  cr_assert(gathered_bytes("base") == 9L * 24 && gathered_bytes("new") == 9L * 12);
}

Test(deployed, weights_are_for_the_pooled_features) {
  write_deployed_model();
  write_features("{'table':'users'},{'table':'items','pooling':'none'}");
  const file_tensor ids = TENSOR("ids", "U64", "3", (uint64_t[]){(uint64_t)-7, 50, 1});
  const file_tensor offsets = TENSOR("offsets", "I32", "3", (int32_t[]){0, 2, 3});
  WRITE_TENSORS("request", ids, offsets, TENSOR("weights", "F32", "2", (float[]){2, -3}));
  check(0, "--device cpu");
  check(0, "--devices cpu,cpu --shard row");
  WRITE_TENSORS("request", ids, offsets, TENSOR("weights", "F32", "3", (float[]){2, -3, 1}));
  MENTIONS(check(1, "--device cpu").errors, "3 weights for the 2 ids of the pooled");
}

Test(deployed, a_request_that_does_not_fit_the_features_is_refused) {
  write_deployed_model();
  write_features("{'table':'items','max_ids':2},{'table':'items'}");
  const file_tensor ids = TENSOR("ids", "I32", "3", (int32_t[]){0, 1, 2});
  const struct {
    file_tensor other;
    const char *words;
  } cases[] = {{TENSOR("offsets", "I32", "2", (int32_t[]){0, 3}), "1 bags cannot be as many"},
               {TENSOR("offsets", "I32", "3", (int32_t[]){0, 2, 1}), "must not decrease"},
               {TENSOR("offsets", "I32", "3", (int32_t[]){0, 1, 2}), "from 0 to its 3 ids"},
               {TENSOR("offsets", "I32", "3", (int32_t[]){0, 3, 3}), "max_ids of 2"},
               {TENSOR("offsets", "F32", "3", (float[]){0, 1, 3}), "of integers"},
               {TENSOR("weights", "F32", "3", (float[]){0, 1, 3}), "'offsets' is missing"},
               {TENSOR("items.offsets", "I32", "1", (int32_t[]){0}), "it has 'items.offsets'"}};
  for (int index = 0; index < EMBQ_COUNT_OF(cases); index++) {
    WRITE_TENSORS("request", ids, cases[index].other);
    MENTIONS(check(1, "--device cpu").errors, "batch 'request'", cases[index].words);
  }
  write_features("{'table':'absent'}");
  MENTIONS(check(1, "--device cpu").errors, "'features'", "no table 'absent'");
}

Test(deployed, options_that_do_not_go_together_are_refused) {
  write_deployed_model();
  const char *const calls[][2] = {{"--pooling max", "do not go with --features"},
                                  {"--shard row", "need --devices"},
                                  {"--devices cpu --shard row --plan p", "does not go with"},
                                  {"--name \xff", "UTF-8"}};
  for (int index = 0; index < EMBQ_COUNT_OF(calls); index++)
    MENTIONS(check(2, calls[index][0]).errors, calls[index][1]);
  MENTIONS(perf(2, "run -o out --name mine").errors, "are for --checkpoint");
  MENTIONS(perf(2, "run -o features " DEPLOYED).errors, "would replace");
}
