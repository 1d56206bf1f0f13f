/* The commands that take a device, on each of them. */
#include "tests/cli/program.h"

#include <math.h>
#include <stdlib.h>

static void expect_export(const char *name, embq_format format, const float *values, int64_t rows,
                          int64_t dim) {
  const int64_t row_bytes = oracle_row_bytes(format, dim);
  embq(0, "export model -o rows");
  SAME_BYTES(read_tensor("rows", name, text_of("U8 [%d, %d]", (int)rows, (int)row_bytes)),
             oracle_quantize(format, values, rows, dim), rows * row_bytes);
}

CONFORMANCE(quantize_and_export_give_the_oracles_bytes) {
  enter_scratch_folder();
  write_model("source");
  EACH_FORMAT(format) {
    const ran result = embq_on_target(
        0, text_of("quantize source -o model --format %s", embq_format_name(format)));
    MENTIONS(result.errors, "left out: bias, F32 [12]", "left out: steps", "2 tables",
             embq_device_to_name(target).text);
    cr_assert(!*result.output && !strchr(result.errors, '\r'));
    expect_export("users", format, SAMPLE, 3, 4);
    expect_export("items", format, SAMPLE, 3, 4);
    embq(0, "export model -o values --as float");
    SAME_BYTES(read_tensor("values", "users", "F32 [3, 4]"),
               oracle_decode(format, oracle_quantize(format, SAMPLE, 3, 4), 3, 4), 48);
  }
}

CONFORMANCE(a_bad_row_leaves_the_output_as_it_was) {
  enter_scratch_folder();
  write_model("source");
  WRITE_TENSORS("bad", TENSOR("fine", "F32", "3,4", SAMPLE),
                TENSOR("w", "F32", "2,1", (float[]){1, NAN}));
  MENTIONS(embq_on_target(1, "quantize bad -o model").errors, "'w'", "row 1 ", "NaN");
  cr_assert(!exists("model"));
  embq_on_target(0, "quantize source -o model");
  const char *before = listing("model/*");
  embq_on_target(1, "quantize bad -o model");
  cr_assert(strcmp(listing("model/*"), before) == 0);
  expect_export("users", EMBQ_FORMAT_INT8, SAMPLE, 3, 4);
}

CONFORMANCE(exported_rows_prepack_to_the_same_table) {
  enter_scratch_folder();
  WRITE_TENSORS("source", TENSOR("odd", "F32", "4,3", SAMPLE));
  const char *const forms[] = {"packed", "tbe", "tbe --row-align 16"};
  for (int index = 0; index < EMBQ_COUNT_OF(forms); index++) {
    embq(0, "quantize source -o first --format int4 --device cpu");
    embq(0, text_of("export first -o exported --as %s", forms[index]));
    read_tensor("exported", "odd", index == 2 ? "U8 [4, 16]" : "U8 [4, 6]");
    embq_on_target(0, text_of("prepack exported -o model --format int4 --from %s", forms[index]));
    expect_export("odd", EMBQ_FORMAT_INT4, SAMPLE, 4, 3);
    MENTIONS(embq(0, "inspect model --json").output, "\"dim\": 3");
  }
  MENTIONS(embq(1, "prepack exported -o model --format int2 --from tbe").errors,
           "'tbe int4 dim 3'");
  MENTIONS(embq(1, "prepack exported -o model --format int4 --from tbe --dim 4").errors,
           "dim is 3");
}

CONFORMANCE(prepack_takes_other_libraries_rows) {
  enter_scratch_folder();
  WRITE_TENSORS("packed", {"w", "U8", "1,6", "\x50\xfa\x66\x32\x00\x49", 6});
  WRITE_TENSORS("tbe", TENSOR("w", "U8", "1,16", (uint8_t[16]){0x66, 0x32, 0, 0x49, 0x50, 0xfa}));
  WRITE_TENSORS("codes", TENSOR("w", "U8", "1,4", (uint8_t[]){0, 5, 10, 15}),
                TENSOR("w.scale", "F32", "1,1,1", (float[]){0.2F}),
                TENSOR("w.zero_point", "F32", "1", (float[]){-50}));
  for (const char *const *source =
           WORDS("packed --from packed", "tbe --from tbe --dim w=4 --dim 9", "codes --from codes");
       *source; source++) {
    embq_on_target(0, text_of("prepack %s --format int4 -o model", *source));
    expect_export("w", EMBQ_FORMAT_INT4, SAMPLE + 4, 1, 4);
  }
  MENTIONS(embq_on_target(1, "prepack codes --from codes --format int2 -o model").errors, "'w'",
           "row 0 ", "code 5");
  MENTIONS(embq(1, "prepack tbe --from tbe --format int4 -o model").errors, "give --dim");
  MENTIONS(embq(1, "prepack tbe --from tbe --format int4 -o model --dim 4 --row-align 1").errors,
           "16 bytes", "takes 6");
  MENTIONS(embq(1, "prepack packed --from packed --format int8 -o model").errors, "6 bytes");
  MENTIONS(embq(2, "prepack tbe --from tbe --format int8 -o model").errors, "int8h");
}

CONFORMANCE(lookup_pools_each_table_of_the_batch) {
  enter_scratch_folder();
  write_model("source");
  embq(0, "quantize source -o model --device cpu");
  WRITE_TENSORS("batch", TENSOR("users.indices", "I64", "3", (int64_t[]){0, 1, 2}),
                TENSOR("users.offsets", "I32", "3", (int32_t[]){0, 3, 3}),
                TENSOR("items.indices", "I32", "1", (int32_t[]){2}),
                TENSOR("items.offsets", "I64", "2", (int64_t[]){0, 1}));
  const struct {
    const char *options;
    float first;
  } cases[] = {{"", 30},
               {"--pooling mean", 10},
               {"--pooling max", 20},
               {"--pooling=MEAN --padding-id 0", 15},
               {"--padding-id -1", 30}};
  for (int index = 0; index < EMBQ_COUNT_OF(cases); index++) {
    embq_on_target(0, text_of("lookup model --batch batch -o pooled %s", cases[index].options));
    const float *users = read_tensor("pooled", "users", "F32 [2, 4]");
    cr_assert(users[0] == cases[index].first && users[4] == 0);
    cr_assert(*(float *)read_tensor("pooled", "items", "F32 [1, 4]") == 20);
  }
  embq_on_target(0, "lookup model --batch batch -o pooled --pooling none");
  cr_assert(((float *)read_tensor("pooled", "users", "F32 [3, 4]"))[8] == 20);

  WRITE_TENSORS("batch", TENSOR("users.indices", "I32", "2", (int32_t[]){1, 3}),
                TENSOR("users.offsets", "I32", "2", (int32_t[]){0, 2}),
                TENSOR("users.weights", "F32", "2", (float[]){0.5F, 9}));
  embq_on_target(0, "lookup model --batch batch -o pooled --padding-id 3");
  MENTIONS(embq_on_target(1, "lookup model --batch batch -o pooled").errors, "'users'", "id 3 ");
  cr_assert(*(float *)read_tensor("pooled", "users", "F32 [1, 4]") == 5 && !*listing("*.partial"));
}

GPU_CASE(a_gpu_is_the_default_device) {
  enter_scratch_folder();
  write_model("source");
  MENTIONS(embq(0, "quantize source -o model").errors, "on cuda:0");
  MENTIONS(embq(0, "demo").output, "Device: cuda:0", "int2");
  MENTIONS(embq(0, "devices").output, "cuda:0", "sm_");
  if (!target_is_simulated())
    return;
  setenv("CUDASIM_DRIVER", "11040", 1);
  MENTIONS(embq(0, "quantize source -o model").errors, "warning: using the CPU", "11.4", "on cpu");
}

CONFORMANCE(another_process_rebuilds_the_described_layout_and_loads_into_it) {
  enter_scratch_folder();
  write_model("source");
  embq(0, "quantize source -o model --device cpu");
  const char *layout =
      embq(0, text_of("load model --devices %s,cpu --shard column --json", target_name())).output;
  write_file("layout", layout, (int64_t)strlen(layout));
  cr_assert(strcmp(embq(0, "load model --like layout --json").output, layout) == 0);
  const ran planned = embq(0, "load model --like layout --device meta");
  MENTIONS(planned.output, text_of("column 0: 3 x 2, int8, 30 B, on meta for %s", target_name()));
  MENTIONS(planned.errors, "0 B read, 0 B allocated, 0 B copied");
}

GPU_CASE(devices_shows_memory_peers_and_what_is_near) {
  enter_scratch_folder();
  place_simulated_gpu(7, "1", "16-31,48-63");
  const char *listed = embq(0, "devices").output;
  MENTIONS(listed, target_name(), "GiB", "NUMA node", "peer access:");
  if (target_is_simulated())
    MENTIONS(listed, "NUMA node 1, CPUs 16-31,48-63\n        peer access: cuda:4 cuda:5 cuda:6\n");
  MENTIONS(embq(0, "devices --json").output, "memory_bytes", "numa_node", "cpus", "peers");
}
