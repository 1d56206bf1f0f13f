/* `plan`, and `lookup` with a thread for each rank. */
#include "tests/cli/sharded_batch.h"

#define LOOKUP "lookup model --batch batch -o sharded"

/* As many as there are, up to `most`. */
static const char *devices(int most) {
  const bool on_gpus = target.kind == EMBQ_DEVICE_CUDA;
  char *list = "";
  for (int rank = 0; rank < (on_gpus ? embq_min(most, target.index + 1) : most); rank++)
    list = text_of("%s%s%s", list, rank ? "," : "",
                   on_gpus ? embq_device_to_name(embq_cuda(target.index - rank)).text : "cpu");
  return list;
}

CONFORMANCE(lookup_on_several_devices_gives_the_whole_batchs_output) {
  write_model_and_batch();
  const char *const cases[][2] = {{"auto", ""},
                                  {"replicate", "--pooling none"},
                                  {"table", "--pooling max --padding-id 2"},
                                  {"row", "--pooling mean"},
                                  {"row", "--pooling none"},
                                  {"column", ""}};
  for (int index = 0; index < EMBQ_COUNT_OF(cases); index++) {
    embq(0, text_of(LOOKUP " --devices %s --shard %s %s", devices(index == 5 ? 8 : 3),
                    cases[index][0], cases[index][1]));
    expect_unsharded_output(cases[index][1]);
  }
  WRITE_TENSORS("batch", TENSOR("users.indices", "I32", "3", (int32_t[]){2, 0, 1}),
                TENSOR("users.offsets", "I32", "3", (int32_t[]){0, 1, 3}),
                TENSOR("users.weights", "F32", "3", (float[]){2, -1, 0.5F}));
  embq(0, text_of(LOOKUP " --devices %s --shard column --wire fp16", devices(2)));
  expect_unsharded_output("");
}

CONFORMANCE(a_bad_batch_on_one_rank_fails_the_command_and_writes_nothing) {
  write_model_and_batch();
  const char *command = text_of(LOOKUP " --devices %s --shard row", devices(3));
  WRITE_TENSORS("batch", TENSOR("users.indices", "I32", "3", (int32_t[]){2, 0, 3}),
                TENSOR("users.offsets", "I32", "4", (int32_t[]){0, 1, 2, 3}));
  MENTIONS(embq(1, command).errors, "the batch for 'users'", "id 3 ", "counting from bag");
  WRITE_TENSORS("batch", TENSOR("users.indices", "I32", "3", (int32_t[]){2, 0, 1}),
                TENSOR("users.offsets", "I32", "4", (int32_t[]){0, 2, 1, 3}));
  MENTIONS(embq(1, command).errors, "bag 1 has offsets 2 and 1");
  cr_assert(!exists("sharded") && !*listing("*.partial"));
}

static void set_up(void) {
  hide_gpus();
  write_model_and_batch();
}

TestSuite(plans, .init = set_up);

Test(plans, a_plan_is_edited_and_given_to_reshard_and_lookup) {
  const char *plan = embq(0, "plan model --ranks 3 --shard row --batch 2 --json").output;
  write_file("plan", plan, (int64_t)strlen(plan));
  edit_file("plan", "\"sizes\": [1, 1, 1", "\"sizes\": [2, 0, 1");
  MENTIONS(embq(0, "reshard model -o model --plan plan").errors, "for 3 ranks, by the plan");
  read_tensor(strtok(listing("model/*-00000.safetensors"), " "), "users", "F16 [2, 4]");
  embq(0, LOOKUP " --devices cpu,cpu,cpu --plan plan");
  expect_unsharded_output("");
  MENTIONS(embq(1, LOOKUP " --devices cpu,cpu --plan plan").errors, "for 3 ranks, but there are 2");
  edit_file("plan", "\"fp16\"", "\"int8\"");
  MENTIONS(embq(1, LOOKUP " --devices cpu,cpu,cpu --plan plan").errors, "fp16 [3, 4]",
           "int8 [3, 4]");
  MENTIONS(embq(1, "reshard model -o model --plan plan").errors, "fp16 [3, 4]", "int8 [3, 4]");
}

Test(plans, a_spec_gets_a_table_of_ranks_or_what_it_lacks) {
  const char *spec = double_quoted("{'tables': [{'name': 'big', 'rows': 40000000, 'dim': 128, "
                                   "'format': 'int8', 'ids_per_bag': 3}]}");
  write_file("spec", spec, (int64_t)strlen(spec));
  MENTIONS(embq(0, "plan spec --ranks 2 --memory 4GB --wire fp16").output,
           "big: 40000000 x 128, int8, 5.1 GiB, 3 ids a bag: by column on ranks 0 1",
           "rank  shards      tables     buffers       reads       sends    receives",
           "    1       1     3.0 GiB");
  MENTIONS(embq(0, "plan spec --ranks 2").output, "replicated", "sends 0 B", "No --memory");
  MENTIONS(embq(0, "plan spec --ranks 2 --memory 1.5G,5GiB --json").output, "\"row\"",
           "1610612736");
  MENTIONS(embq(0, "plan spec --ranks 2 --json").output, "\"weighted\": false");
  MENTIONS(embq(0, "plan spec --ranks 2 --json --weighted").output, "\"weighted\": true");
  MENTIONS(embq(1, "plan spec --ranks 2 --memory 2GB").errors, "'big'", "does not fit",
           "more on each rank");
  MENTIONS(embq(0, "plan model --ranks 2 --ids-per-bag 4 --ids-per-bag u*=2.5").output,
           "24 B, 2.5 ids a bag", "24 B, 4 ids a bag");
}

Test(plans, each_ranks_load_is_a_bar_and_groups_and_hot_rows_are_told) {
  const char *spec = double_quoted(
      "{'tables': [{'name': 'big', 'rows': 40000000, 'dim': 128, 'format': 'int8', 'ids_per_bag': "
      "30, 'kind': 'row', 'ranks': [0, 1], 'sizes': [30000000, 10000000]}]}");
  write_file("spec", spec, (int64_t)strlen(spec));
  MENTIONS(embq(0, "plan spec --ranks 4 --group-ranks 2").output, "load: # reads, = traffic",
           "  ############============\n", "  ####============\n", "2 groups of 2 ranks");
  const char *bars = embq(0, "plan spec --ranks 4 --group-ranks 2").output;
  cr_assert(!strstr(strstr(bars, " ####=") + 1, " ####="), "only one group is listed");
  MENTIONS(embq(1, "plan spec --ranks 6 --group-ranks 3 --gpus-per-host 2").errors, "straddle");
  edit_file("spec", strstr(spec, ", \"kind"), "}]}");
  MENTIONS(embq(0, "plan spec --ranks 64 --memory 1GB --gpus-per-host 8").output, "groups of 8");
  MENTIONS(embq(0, "plan spec --ranks 2 --memory 1GB --host-memory 9GB").output,
           "in host memory with 25% hot", "on host      misses");
}

Test(plans, a_plan_with_groups_is_given_to_reshard_and_lookup) {
  const char *plan = embq(0, "plan model --ranks 4 --group-ranks 2 --shard row --json").output;
  write_file("plan", plan, (int64_t)strlen(plan));
  embq(0, "reshard model -o model --plan plan");
  embq(0, LOOKUP " --devices cpu,cpu,cpu,cpu --plan plan");
  expect_unsharded_output("");
}

Test(plans, a_misspelt_path_is_named_before_the_options_that_depend_on_it) {
  MENTIONS(embq(1, "plan modle --ranks 2 --ids-per-bag 2").errors, "'modle'", "No such file");
  MENTIONS(embq(1, "plan modle --ranks 2 --shard row").errors, "'modle'", "No such file");
}

Test(plans, a_wrong_call_exits_with_2) {
  const char *const cases[][2] = {
      {"plan model", "needs --ranks"},
      {"plan model --ranks 2 --memory lots", "'lots'"},
      {"plan model --ranks 2 --memory 1G,1G,1G", "3 sizes"},
      {"plan model --ranks 2 --wire int4", "'int4'"},
      {"reshard model -o model", "--shards N or --plan FILE"},
      {"reshard model -o model --plan p --shards 2", "does not go with"},
      {LOOKUP " --shard row", "needs --devices"},
      {LOOKUP " --devices cpu --device cpu", "does not go with"},
      {LOOKUP " --devices cpu --shard row --plan p", "does not go with"},
      {LOOKUP " --devices cpu,cuda:0", "all cpu, or all GPUs"},
      {LOOKUP " --devices cuda:0,cuda:0", "cuda:0 twice"}};
  for (int index = 0; index < EMBQ_COUNT_OF(cases); index++)
    MENTIONS(embq(2, cases[index][0]).errors, cases[index][1]);
}

GPU_CASE(the_manuals_example_serves_a_sharded_model) {
  enter_scratch_folder();
  const ran result = wait_for_embq(start_program(EMBQ_EXAMPLE));
  cr_assert(result.status == 0, "%s", result.errors);
  MENTIONS(result.output, "rank 0 on cuda:0: 1 0 0 0 20 10 1068\n");
}

Test(plans, the_manuals_example_runs_on_the_cpu_too) {
  const ran result = wait_for_embq(start_program(EMBQ_EXAMPLE));
  cr_assert(result.status == 0, "%s", result.errors);
  MENTIONS(result.output, "rank 0 on cpu: 1 0 0 0 20 10 1068\n",
           "rank 1 on cpu: 1 0 0 0 20 20 1988\n");
}
