/* What does not depend on the device: usage, selection, reports, signals and streaming. */
#include "tests/cli/program.h"

#include <fcntl.h>
#include <jansson.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void set_up(void) {
  enter_scratch_folder();
  hide_gpus();
  write_model("source");
}

TestSuite(commands, .init = set_up);

Test(commands, every_command_has_help) {
  const char *overview = embq(0, "--help").output;
  for (const char *const *name =
           WORDS("demo", "devices", "quantize", "prepack", "lookup", "export", "inspect", "verify",
                 "reshard", "resize", "load", "plan", "eval");
       *name; name++) {
    MENTIONS(overview, *name);
    MENTIONS(embq(0, text_of("%s --help", *name)).output, text_of("Usage: embq %s", *name),
             "Options:");
  }
  MENTIONS(embq(0, "help lookup").output, "NAME.offsets");
  MENTIONS(embq(0, "--version").output, embq_version());
}

Test(commands, a_wrong_call_exits_with_2) {
  const char *const cases[][2] = {
      {"", "Usage"},
      {"quantise", "no command 'quantise'"},
      {"quantize -o model", "needs SRC"},
      {"quantize source", "needs -o CKPT"},
      {"quantize source -o", "needs a value"},
      {"quantize source -o --format int4", "needs a value"},
      {"quantize source more -o model", "unexpected argument 'more'"},
      {"quantize source -o model --form int4", "no option '--form'"},
      {"quantize source -o model -o other", "twice"},
      {"quantize source -o model --format int3", "'int3'"},
      {"quantize source -o model --table users=int3", "'int3'"},
      {"quantize source -o model --method best", "'best'"},
      {"quantize source -o model --device tpu", "'tpu'"},
      {"prepack source -o model --from tbe --format int4 --dim 0", "1 to 65536"},
      {"export model -o rows --row-align 16", "only for the tbe"},
      {"lookup model --batch b -o rows --padding-id one", "whole number"},
      {"devices --json=yes", "takes no value"}};
  for (int index = 0; index < EMBQ_COUNT_OF(cases); index++)
    MENTIONS(embq(2, cases[index][0]).errors, cases[index][1]);
  cr_assert(!exists("model"));
}

Test(commands, a_failed_run_exits_with_1) {
  embq(0, "quantize source -o model");
  WRITE_TENSORS("vector", TENSOR("v", "F32", "12", SAMPLE));
  WRITE_TENSORS("signed", TENSOR("w", "I8", "1,1", (int8_t[]){1}),
                TENSOR("w.scale", "F32", "1", (float[]){1}));
  WRITE_TENSORS("unscaled", TENSOR("w", "U8", "1,1", (uint8_t[]){1}));
  WRITE_TENSORS("half", TENSOR("users.indices", "I32", "1", (int32_t[]){1}));
  WRITE_TENSORS("floats", TENSOR("users.indices", "F32", "1", (float[]){1}));
  write_raw_tensors("empty", "{}", "", 0);
  cr_assert(mkdir("bare", 0777) == 0);
  const char *const cases[][2] = {
      {"quantize absent -o out", "'absent'"},
      {"quantize bare -o out", "no manifest.json"},
      {"prepack model -o out --from packed --format int8", "a folder"},
      {"quantize empty -o out", "no tensors"},
      {"quantize vector -o out", "no 2-D float tensor"},
      {"quantize source -o out --table user", "'user' matches no"},
      {"quantize source -o out --device cuda:0", "no cuda:0"},
      {"quantize source -o source", "Not a directory"},
      {"quantize source -o out/deeper", "No such file"},
      {"prepack signed -o out --from codes --format int8", "I8 [1, 1]"},
      {"prepack unscaled -o out --from codes --format int8", "'w.scale' is missing"},
      {"export source -o out", "not a checkpoint"},
      {"export model -o out --as tbe", "int8h"},
      {"export model -o out/deeper", "no folder 'out'"},
      {"export model -o model", "a folder"},
      {"lookup model --batch vector -o out", "'v' is not NAME.indices"},
      {"lookup model --batch half -o out", "'users.offsets' is missing"},
      {"lookup model --batch floats -o out", "F32 [1]"},
      {"inspect absent", "'absent'"}};
  for (int index = 0; index < EMBQ_COUNT_OF(cases); index++)
    MENTIONS(embq(1, cases[index][0]).errors, cases[index][1]);
  cr_assert(!exists("out"));
  MENTIONS(embq(2, "export model -o model/manifest.json").errors, "one of the inputs");
}

static void expect_table(const json_t *report, size_t index, const char *expected) {
  const char *name;
  const char *format;
  int rows;
  int dim;
  int bytes;
  cr_assert(json_unpack(json_array_get(json_object_get(report, "tables"), index),
                        "{s:s, s:i, s:i, s:s, s:i, s:[], s:[]}", "name", &name, "rows", &rows,
                        "dim", &dim, "format", &format, "bytes", &bytes, "aliases", "shards") == 0);
  MENTIONS(text_of("%s %d %d %s %d.", name, rows, dim, format, bytes), expected);
}

Test(commands, tables_are_chosen_by_pattern_and_inspected) {
  embq(0, "quantize source -o model --table users=fp16 --table *s=int2");
  json_t *report = json_loads(embq(0, "inspect model --json").output, 0, NULL);
  expect_table(report, 0, "users 3 4 fp16 24.");
  expect_table(report, 1, "items 3 4 int2 15.");
  json_decref(report);
  report = json_loads(embq(0, "inspect source --json").output, 0, NULL);
  expect_table(report, 1, "items 3 4 bf16 24.");
  json_decref(report);
  MENTIONS(embq(0, "inspect source").output, "users", "bias, F32 [12]");
  MENTIONS(embq(0, "quantize source -o model --table i* --format int4").errors, "left out: users");
  MENTIONS(embq(0, "inspect model").output, "int4", "1 table, 18 B");
}

Test(commands, f64_is_rounded_and_names_stay_text) {
  WRITE_TENSORS("source", TENSOR("../%s\\u001b[2J", "F64", "1,2", (double[]){0.1, 1e-50}));
  const ran result = embq(0, "quantize source -o model --format fp32");
  cr_assert(!strchr(result.errors, '\033') && !strchr(embq(0, "inspect model").output, '\033'));
  embq(0, "export model -o values --as float");
  const float *values = read_tensor("values", "../%s\033[2J", "F32 [1, 2]");
  cr_assert(values[0] == 0.1F && values[1] == 0);
  WRITE_TENSORS("source", TENSOR("w", "F64", "2,1", (double[]){1, 1e300}));
  MENTIONS(embq(1, "quantize source -o model").errors, "'w'", "row 1 ", "too large");
}

Test(commands, an_alias_can_be_looked_up) {
  const test_table table = table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4);
  OK(save_tables("model", TABLES({"a", table.handle}, {"b", table.handle}), NULL));
  embq_table_free(table.handle);
  WRITE_TENSORS("batch", TENSOR("b.indices", "I32", "1", (int32_t[]){1}),
                TENSOR("b.offsets", "I32", "2", (int32_t[]){0, 1}));
  embq(0, "lookup model --batch batch -o pooled");
  cr_assert(*(float *)read_tensor("pooled", "b", "F32 [1, 4]") == 10);
}

Test(commands, tied_names_and_mixed_formats_survive_a_round_trip) {
  write_raw_tensors("source",
                    "{'__metadata__':{'format':'pt','input':'head','note':'nothing'},"
                    "'head':{'dtype':'F32','shape':[2,3],'data_offsets':[0,24]},"
                    "'pt':{'dtype':'F32','shape':[2,3],'data_offsets':[24,48]}}",
                    SAMPLE, 48);
  embq(0, "quantize source -o first --table input=int4 --table pt=fp16");
  embq(0, "export first -o rows");
  embq(0, "prepack rows -o model --from packed --format int4 --table * --table pt=fp16");
  const char *report = embq(0, "inspect model").output;
  MENTIONS(report, "alias  input", "int4", "fp16", "2 tables");
  cr_assert(strcmp(report, embq(0, "inspect first").output) == 0 &&
            !strstr(report, "alias  format"));
}

Test(commands, likely_mistakes_get_a_warning) {
  embq(0, "quantize source -o model");
  WRITE_TENSORS("batch", TENSOR("users.indices", "I32", "3", (int32_t[]){0, 1, 2}),
                TENSOR("users.offsets", "I32", "2", (int32_t[]){0, 2}));
  MENTIONS(embq(0, "lookup model --batch batch -o pooled").errors, "warning", "0 to 2", "3 ids");
  cr_assert(*(float *)read_tensor("pooled", "users", "F32 [1, 4]") == 10);
  write_raw_tensors("shard",
                    "{'__metadata__':{'DCP_SHARDING_INFO':'{\\'w\\':{\\'saved_offsets\\':[0,0]}}'},"
                    "'w':{'dtype':'F32','shape':[3,4],'data_offsets':[0,48]}}",
                    SAMPLE, 48);
  MENTIONS(embq(0, "quantize shard -o model").errors, "warning", "part of each table");
}

Test(commands, demo_and_devices_work_without_a_gpu) {
  setenv("TMPDIR", ".", 1);
  MENTIONS(embq(0, "demo").output, "Device: cpu", "int8", "3.8x", "0.55%", " ms");
  cr_assert(!*listing("embq-*"));
  MENTIONS(embq(0, "devices --json").output, "\"device\": \"cpu\"", "\"default\": true");
}

Test(commands, a_source_of_several_pieces_keeps_its_rows_in_order) {
  enum { ROWS = 9000, DIM = 1001 };
  float *values = random_values(&(embq_random){1}, ROWS, DIM);
  const file_tensor tensor = {"w", "F32", "9000,1001", values, (int64_t)ROWS * DIM * 4};
  WRITE_TENSORS("source", tensor);
  embq(0, "quantize source -o first --format int4");
  embq(0, "export first -o tbe --as tbe --row-align 16");
  embq(0, "prepack tbe -o model --from tbe --format int4");
  embq(0, "export model -o rows");
  SAME_BYTES(read_tensor("rows", "w", "U8 [9000, 505]"),
             oracle_quantize(EMBQ_FORMAT_INT4, values, ROWS, DIM), (int64_t)ROWS * 505);
  values[(int64_t)8765 * DIM] = INFINITY;
  WRITE_TENSORS("source", tensor);
  MENTIONS(embq(1, "quantize source -o model").errors, "row 8765 ");
}

Test(commands, a_4_gb_source_is_quantized_in_under_512_mb) {
  write_sparse_model("source", 1100000, 1024);
  const ran result = embq(0, "quantize source -o model --format int4");
  MENTIONS(result.errors, "541.3 MiB from 4.2 GiB");
  cr_assert(result.peak_bytes < 512000000, "it took %lld bytes", (long long)result.peak_bytes);
}

Test(commands, a_terminal_gets_a_progress_bar_and_an_interrupt_leaves_nothing) {
  write_sparse_model("source", 100000000, 1024);
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  cr_assert(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
  const pid_t process = start_embq("quantize source -o model --format int2", ptsname(terminal));
  char shown[256] = "";
  const ssize_t bytes = read(terminal, shown, sizeof shown - 1);
  cr_assert(kill(process, SIGINT) == 0 && bytes > 0);
  const int status = wait_for_embq(process).status;
  MENTIONS(shown, "\rquantizing [", "0% of 381.5 GiB");
  cr_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGINT && !exists("model"));
  cr_assert(close(terminal) == 0);
}
