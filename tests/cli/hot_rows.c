/* The commands' options for tables that exceed memory. */
#include "tests/cli/sharded_batch.h"
#include "tests/support/hot.h"
#include "tests/support/keys.h"

enum { ROWS = 2000, DIM = 8, IDS = 1000, FEW_ROWS = 8 };

/* Every other id is one of a few, and the rest never repeat. `keyed` has the same by its keys. */
static void write_model_and_trace(void) {
  enter_scratch_folder();
  embq_table *plain = owned(random_table(&(embq_random){1}, EMBQ_FORMAT_INT8, ROWS, DIM).handle);
  OK(save_tables("model", TABLES({"plain", plain}, {"keyed", keyed_table(1, ROWS, ROWS, DIM)}),
                 NULL));
  int64_t ids[IDS];
  int64_t keys[IDS];
  for (int at = 0; at < IDS; at++)
    keys[at] = key_of(ids[at] = at % 2 ? FEW_ROWS + at : at / 2 % FEW_ROWS);
  WRITE_TENSORS("batch", TENSOR("plain.indices", "I64", "1000", ids),
                TENSOR("plain.offsets", "I32", "3", (int32_t[]){0, 9, IDS}),
                TENSOR("keyed.indices", "I64", "1000", keys),
                TENSOR("keyed.offsets", "I32", "2", (int32_t[]){0, IDS}));
}

#define LOOKUP "lookup model --batch batch -o sharded"

GPU_CASE(lookup_with_hot_rows_gives_the_cpus_output) {
  write_model_and_trace();
  embq_on_target(0, LOOKUP " --hot 2KiB");
  expect_unsharded_output("");
  embq(0, text_of(LOOKUP " --hot 2KiB --shard table --devices %s", target_name()));
  expect_unsharded_output("");
  MENTIONS(embq_on_target(1, LOOKUP " --hot 100").errors, "100 bytes are too few");
}

GPU_CASE(load_shows_how_many_rows_can_be_hot) {
  write_model_and_trace();
  MENTIONS(embq_on_target(0, "load model --hot 4KiB").output, "in host memory", "can be hot");
  expect_none_of(embq_on_target(0, "load model").output, WORDS("hot"), HERE);
}

TestSuite(beyond_memory, .init = hide_gpus);

Test(beyond_memory, lookup_may_ask_for_pages_ahead_and_wrong_pairs_are_named) {
  write_model_and_trace();
  embq(0, LOOKUP " --map --prefetch");
  expect_unsharded_output("");
  embq(0, LOOKUP " --map --prefetch --devices cpu,cpu --shard table");
  expect_unsharded_output("");
  MENTIONS(embq(2, LOOKUP " --prefetch").errors, "needs --map");
  MENTIONS(embq(2, LOOKUP " --hot 1MB --map").errors, "--hot is for a GPU");
  MENTIONS(embq(2, "export model -o models --as triton --hot-refresh-ms 5").errors, "needs --hot");
  MENTIONS(embq(1, LOOKUP " --hot 1MB").errors, "for a GPU", "--map");
}

Test(beyond_memory, eval_gives_a_traces_hit_rate_at_each_size) {
  write_model_and_trace();
  const char *shown = embq(0, "eval model --trace batch").output;
  MENTIONS(shown, "plain: 2000 x 8, int8, 62.6 KiB on a GPU, 1000 ids", "keyed: ", "hit rate",
           " 50.0% ", "100.0%");
  const char *json = embq(0, "eval model --trace batch --hot 2KiB,1MB --json").output;
  MENTIONS(json, "\"name\": \"keyed\"", "\"hit_rate\": 0.5,", "\"hit_rate\": 1.0,");
  MENTIONS(embq(0, "eval model --trace batch --trace batch --padding-id 3").output, "1874 ids",
           "2000 ids");
  cr_assert(!strstr(embq(0, "eval model --trace batch --hot 2KiB --refresh-ids 1000 --json").output,
                    "\"hit_rate\": 0.5"));
}

Test(beyond_memory, a_trace_says_which_ids_it_leaves_out) {
  write_model_and_trace();
  const int64_t ids[] = {7, 1, 2, 3, 0, 0};
  WRITE_TENSORS("padded", TENSOR("plain.indices", "I64", "6", ids),
                TENSOR("plain.offsets", "I32", "2", (int32_t[]){1, 4}),
                TENSOR("keyed.indices", "I64", "2", (int64_t[]){key_of(ROWS), key_of(ROWS + 1)}));
  MENTIONS(embq(0, "eval model --trace padded").output, "3 ids");
  MENTIONS(embq(0, "eval model --trace padded --refresh-ids 2").errors, "in no bag",
           "'keyed' lacks 2", "'keyed' is left out", "'plain' has 3 ids, so no refresh");
  WRITE_TENSORS("wrong", TENSOR("plain.indices", "I64", "6", ids),
                TENSOR("plain.offsets", "I32", "2", (int32_t[]){4, 1}));
  MENTIONS(embq(1, "eval model --trace wrong").errors, "'plain.offsets'", "must not decrease");
}

Test(beyond_memory, a_wrong_trace_is_named) {
  write_model_and_trace();
  MENTIONS(embq(2, "eval model --hot 1MB").errors, "needs --trace");
  MENTIONS(embq(2, "eval model --trace batch --formats int4").errors, "does not go with");
  MENTIONS(embq(2, "eval model --trace batch --hot lots").errors, "'lots'");
  MENTIONS(embq(1, "eval model --trace batch --hot 50").errors, "too few");
  MENTIONS(embq(1, "eval batch --trace batch").errors, "takes a checkpoint");
  MENTIONS(embq(1, "eval model --trace absent").errors, "'absent'");
  WRITE_TENSORS("wrong", TENSOR("plian.indices", "I32", "2", (int32_t[]){1, 2}));
  MENTIONS(embq(1, "eval model --trace wrong").errors, "'wrong'", "'plian.indices'");
  WRITE_TENSORS("wrong", TENSOR("plain.indices", "I32", "2", (int32_t[]){1, ROWS}));
  MENTIONS(embq(1, "eval model --trace wrong").errors, "id 2000 at plain.indices[1]");
  WRITE_TENSORS("wrong", TENSOR("plain.indices", "I32", "1", (int32_t[]){1}));
  MENTIONS(embq(1, "eval model --trace wrong").errors, "fewer than two");
}
