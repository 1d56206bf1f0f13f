/* verify, reshard, resize and load, and meta and tied tables on the command line. */
#include "tests/cli/program.h"

#include <stdlib.h>
#include <unistd.h>

static void set_up(void) {
  enter_scratch_folder();
  hide_gpus();
  write_model("source");
  embq(0, "quantize source -o model");
}

TestSuite(checkpoints, .init = set_up);

static void expect_users(const char *checkpoint, const float *values, int64_t rows) {
  const test_table expected = {EMBQ_FORMAT_INT8, rows, 4,
                               oracle_quantize(EMBQ_FORMAT_INT8, values, rows, 4), NULL};
  expect_rows(loaded(checkpoint, "users", NULL), &expected);
}

Test(checkpoints, reshard_keeps_the_bytes_also_in_place) {
  const char *const layouts[][2] = {{"--shards 2", "00001"},
                                    {"--shards 3 --shard column", "00002"},
                                    {"--shards 5 --shard row", "00004"},
                                    {"--shards 2 --shard table", "00001"},
                                    {"--shards 1", "00000"}};
  for (int index = 0; index < EMBQ_COUNT_OF(layouts); index++) {
    embq(0, text_of("reshard model -o ./model/ %s", layouts[index][0]));
    MENTIONS(listing("model/*"), text_of("%s.safetensors model/manifest.json", layouts[index][1]));
    expect_users("model", SAMPLE, 3);
    MENTIONS(embq(0, "verify model").output, "ok       users", "is sound: 2 tables");
  }
  MENTIONS(embq(2, "reshard model -o model --shards 0").errors, "1 to 65536");
}

Test(checkpoints, resize_grows_and_truncates_only_when_asked) {
  float grown[16] = {[12] = 10, 11, 12, 13};
  memcpy(grown, SAMPLE, sizeof SAMPLE);
  embq(0, "reshard model -o model --shards 2");
  embq(0, "resize model -o mean --table users --rows 4 --fill mean");
  expect_users("mean", grown, 4);
  MENTIONS(embq(0, "resize model -o model --table users --rows 4").errors, "had 3 rows, and has 4");
  memset(grown + 12, 0, 4 * sizeof(float));
  expect_users("model", grown, 4);
  MENTIONS(embq(1, "resize model -o model --table users --rows 1").errors, "[4, 4]", "[1, 4]");
  expect_users("model", grown, 4);
  embq(0, "resize model -o model --table users --rows 1 --truncate");
  expect_users("model", SAMPLE, 1);
  cr_assert(info_of(loaded("model", "items", NULL)).rows == 3);
  MENTIONS(embq(1, "resize model -o model --table user --rows 9").errors, "no table 'user'");
}

Test(checkpoints, verify_lists_every_table_and_a_damaged_source_is_not_rewritten) {
  flip_bit(data_file_of("model"), -400);
  const ran result = embq(1, "verify model");
  MENTIONS(result.output, "damaged  users", "ok       items");
  MENTIONS(result.errors, data_file_of("model"), "rows 0 to 2", "1 damaged table");
  const char *before = listing("model/*");
  MENTIONS(embq(1, "reshard model -o model --shards 2").errors, "checksum");
  MENTIONS(embq(1, "resize model -o other --table items --rows 9").errors, "checksum");
  cr_assert(strcmp(listing("model/*"), before) == 0 && !exists("other"));
}

Test(checkpoints, the_tables_of_the_other_files_survive_a_missing_one) {
  embq(0, "reshard model -o model --shards 2 --shard table");
  const char *lost = strtok(listing("model/*-00001.safetensors"), " ");
  cr_assert(unlink(lost) == 0);
  const ran result = embq(1, "verify model");
  MENTIONS(result.output, "ok       users", "damaged  items");
  MENTIONS(result.errors, "'items'", "rows 0 to 2", lost);
  embq(0, "export model -o rows --table users");
  MENTIONS(embq(1, "export model -o rows").errors, "'items'", lost);
}

Test(checkpoints, a_meta_table_is_carried_along_and_cannot_be_read) {
  MENTIONS(embq(1, "quantize source -o model --meta items").errors, "'items'",
           "--discard-stored-rows");
  embq(0, "quantize source -o model --meta items --discard-stored-rows");
  embq(0, "reshard model -o model --shards 2");
  embq(0, "resize model -o model --table items --rows 1000 --fill mean");
  MENTIONS(embq(0, "verify model").output, "meta     items: 1000 x 4", "ok       users");
  MENTIONS(embq(0, "load model").output, "11.7 KiB, on meta for cpu");
  WRITE_TENSORS("batch", TENSOR("items.indices", "I32", "1", (int32_t[]){1}),
                TENSOR("items.offsets", "I32", "2", (int32_t[]){0, 1}));
  MENTIONS(embq(1, "lookup model --batch batch -o pooled").errors, "'items'", "meta");
  MENTIONS(embq(1, "export model -o rows").errors, "'items'", "meta");
  embq(0, "export model -o rows --table users");
  expect_users("model", SAMPLE, 3);
}

Test(checkpoints, a_100_gb_source_is_quantized_to_meta_from_its_header) {
  write_sparse_model("source", 25000000, 1000);
  const ran result = wait_for_embq(
      start_embq_under("strace -o trace -P source -e /read|mmap -E ASAN_OPTIONS=detect_leaks=0",
                       "quantize source -o shapes --device meta --format int4"));
  MENTIONS(result.errors, "25000000 x 1000, int4, 11.7 GiB, meta", "from 93.1 GiB");
  int64_t bytes_read = 0;
  for (const char *at = read_file("trace", NULL); (at = strstr(at, ") = ")); at++)
    bytes_read += strtoll(at + 4, NULL, 0);
  cr_assert(result.status == 0 && bytes_read > 0 && bytes_read < 200);
  cr_assert(strcmp(listing("shapes/*"), "shapes/manifest.json ") == 0);
}

Test(checkpoints, quantizing_a_second_time_changes_nothing) {
  embq(0, "quantize source -o model --format fp32");
  embq(0, "reshard model -o model --shards 2 --shard column");
  embq(0, "quantize model -o model");
  expect_users("model", SAMPLE, 3);
  const char *report = embq(0, "inspect model").output;
  MENTIONS(embq(0, "quantize model -o model --format int2").errors, "already int8");
  expect_users("model", SAMPLE, 3);
  cr_assert(strcmp(embq(0, "inspect model").output, report) == 0);
}

Test(checkpoints, tied_tensors_that_are_both_stored_must_agree) {
  const char *header = "{'__metadata__':{'head':'input','input':'input'},"
                       "'head':{'dtype':'F32','shape':[1,2],'data_offsets':[0,8]},"
                       "'input':{'dtype':'F32','shape':[1,2],'data_offsets':[8,16]}}";
  write_raw_tensors("tied", header, (float[]){1, 2, 1, 2}, 16);
  MENTIONS(embq(0, "quantize tied -o model").errors, "1 table,", "head: tied to input");
  MENTIONS(embq(0, "load model").output, "head: the same table as input");
  write_raw_tensors("tied", header, (float[]){1, 2, 1, 3}, 16);
  MENTIONS(embq(1, "quantize tied -o model").errors, "'input' and 'head'", "different values");
}

Test(checkpoints, load_resizes_to_the_descriptors_only_when_asked) {
  const char *layout = embq(0, "load model --json").output;
  write_file("layout", layout, (int64_t)strlen(layout));
  edit_file("layout", "\"rows\": 3", "\"rows\": 5");
  MENTIONS(embq(1, "load model --like layout").errors, "[3, 4]", "[5, 4]");
  MENTIONS(embq(0, "load model --like layout --grow --fill mean").output, "users: 5 x 4");
  MENTIONS(embq(0, "load model --map").output, "mapped on cpu");
  MENTIONS(embq(2, "load model --grow").errors, "needs --like");
}

Test(checkpoints, a_1_gb_checkpoint_is_rewritten_and_verified_in_under_512_mb) {
  write_sparse_model("source", 260000, 1024);
  embq(0, "quantize source -o model --format fp32");
  for (const char *const *command =
           WORDS("reshard model -o model --shards 3 --shard column",
                 "resize model -o model --table big --rows 270000 --fill mean", "verify model");
       *command; command++) {
    const int64_t bytes = embq(0, *command).peak_bytes;
    cr_assert(bytes < 512000000, "%s took %lld bytes", *command, (long long)bytes);
  }
}
