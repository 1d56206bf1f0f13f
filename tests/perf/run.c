/* No test here depends on how long anything takes. */
#include "tests/cli/sharded_batch.h"
#include "tests/perf/results.h"
#include "tests/support/target.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

TestSuite(run, .init = enter_scratch_folder, .timeout = 300);

static ran perf_on_target(int code, const char *program, const char *arguments) {
  return run_program(code, text_of("%s run --check --scratch . -o out --device %s %s", program,
                                   embq_device_to_name(target).text, arguments));
}

static void expect_samples(const json_t *samples, size_t count) {
  cr_assert(json_is_array(samples) && json_array_size(samples) == count);
  for (size_t index = 0; index < count; index++)
    cr_assert(json_number_value(json_array_get(samples, index)) > 1);
}

Test(run, the_result_has_raw_samples_and_says_where_they_are_from) {
  MENTIONS(perf(0, "run --device cpu --filter *16MiB* --filter *int8*/cached/* --samples 2 "
                   "--seed 9 --scratch . -o out")
               .output,
           "5 cases on cpu", "quantize/int4", "prepack/int4", "load/int4", "sharded/int8", "gather",
           "copy", "read", "over limit");
  json_t *document = read_results("out");
  int version = 0;
  int seed = 0;
  const char *texts[5];
  json_t *cases;
  cr_assert(json_unpack(document, "{s:i, s:i, s:s, s:s, s:s, s:s, s:s, s:o}", "version", &version,
                        "seed", &seed, "commit", texts, "host", texts + 1, "device", texts + 2,
                        "driver", texts + 3, "hardware", texts + 4, "cases", &cases) == 0);
  char host[256] = "";
  cr_assert(gethostname(host, sizeof host - 1) == 0 && strcmp(host, texts[1]) == 0);
  cr_assert(version == 1 && seed == 9 && strcmp(texts[2], "cpu") == 0);
  cr_assert(strspn(*texts, "0123456789abcdef") == 40 || strcmp(*texts, "unknown") == 0);
  cr_assert(json_array_size(cases) == 5);
  for (size_t index = 0; index < 5; index++) {
    const json_t *entry = json_array_get(cases, index);
    expect_samples(json_object_get(entry, "samples_ns"), 2);
    expect_samples(json_object_get(json_object_get(entry, "limit"), "samples_ns"), 2);
  }
  json_decref(document);
  cr_assert(strcmp(listing("*"), "out ") == 0);
}

Test(run, other_kernels_count_as_other_hardware) {
  use_cpu_kernels("avx2");
  perf(0, "run " QUICK " --samples 1 -o avx2");
  setenv("EMBQ_CPU", "scalar", 1);
  perf(0, "run " QUICK " --samples 1 -o scalar");
  MENTIONS(perf(2, "compare avx2 scalar").errors, "hardware differs", "avx2'", "scalar'");
}

Test(run, the_suites_cover_what_the_manual_says) {
  MENTIONS(perf(0, "run --suite full --list --device cpu --memory 1GiB").output,
           "lookup/int8/dim32/cached/ids20/uniform/batch2048\n", "/int2/dim256/uncached/",
           "/dim75/", "/ids1/", "/ids100/", "/ragged20/", "/weighted\n", "/zipf/", "/batch1\n",
           "/batch65536\n", "lookup/fp16/", "quantize/int2/dim75/256MiB\n", "/mse\n",
           "prepack/int8/", "/by-column\n", "mlperf/int4/1GiB/",
           "sharded/int8/1GiB/batch1024/row\n");
  cr_assert(!*listing("*"));
}

CONFORMANCE(every_case_gives_the_right_result) {
  enter_scratch_folder();
  MENTIONS(perf_on_target(0, EMBQ_PERF, "--suite full").output, "Every result is right");
}

GPU_CASE(hot_rows_run_beside_an_all_gpu_table_and_their_hit_rate_is_kept) {
  enter_scratch_folder();
  perf_on_target(0, EMBQ_PERF, "--suite hot");
  MENTIONS(read_file("out", NULL), "hot/int8/dim128/10percent/ids20/zipf/", "\"all-GPU\"",
           "\"hit_rate\": 0.");
  cr_assert(!strstr(read_file("out", NULL), "\"hit_rate\": 0.0"));
}

CONFORMANCE(a_wrong_result_stops_the_run_and_keeps_the_old_file) {
  enter_scratch_folder();
  write_file("out", "old", 3);
  setenv("PLANT_WRONG", "1", 1);
  for (const char *const *name =
           WORDS("lookup/int2", "lookup/*to-f16", "lookup/*weighted", "mlperf/",
                 "quantize/int8/dim32", "prepack/", "load/", "step/int4");
       *name; name++)
    MENTIONS(perf_on_target(1, EMBQ_PLANTED, text_of("--suite full --filter %s*", *name)).errors,
             text_of("embq-perf: %.5s", *name), "wrong result");
  cr_assert(strcmp(listing("*"), "out ") == 0 && strcmp(read_file("out", NULL), "old") == 0);
}

CONFORMANCE(a_users_checkpoint_and_batch_are_checked_under_every_pooling) {
  write_model_and_batch();
#define OWN "--checkpoint model --batch batch"
  for (const char *const *pooling = WORDS("sum", "mean --padding-id 1", "max", "none"); *pooling;
       pooling++)
    MENTIONS(perf_on_target(0, EMBQ_PERF, text_of(OWN " --pooling %s", *pooling)).errors,
             "are in no bag");
  MENTIONS(read_file("out", NULL), "user/features2/bytes48/ids11/batch5/none");
  setenv("PLANT_WRONG", "1", 1);
  MENTIONS(perf_on_target(1, EMBQ_PLANTED, OWN).errors, "wrong result for");

  WRITE_TENSORS("batch", TENSOR("users.indices", "I32", "2", (int32_t[]){1, 3}),
                TENSOR("users.weights", "F32", "2", (float[]){2, -1}),
                TENSOR("users.offsets", "I32", "2", (int32_t[]){0, 2}));
  MENTIONS(perf_on_target(1, EMBQ_PERF, OWN).errors, "users", "id 3");
  perf_on_target(0, EMBQ_PERF, OWN " --padding-id 3");
  MENTIONS(perf(2, "run " OWN " -o batch").errors, "would replace one of the inputs");
}

GPU_CASE(cold_and_warm_are_apart_and_a_simulated_device_is_never_timed) {
  enter_scratch_folder();
  const ran result = perf(0, "run --device cuda:0 --samples 5 --scratch . -o out");
  MENTIONS(read_file("out", NULL), "/cold\"", "/warm\"", "CUDA ", "multiprocessors");
  if (!target_is_simulated()) {
    MENTIONS(result.output, "gather", "over limit");
    return;
  }
  MENTIONS(result.output, "Nothing was timed, since the device is simulated");
  json_t *document = read_results("out");
  const json_t *cases = json_object_get(document, "cases");
  for (size_t index = 0; index < json_array_size(cases); index++)
    expect_samples(json_object_get(json_array_get(cases, index), "samples_ns"), 0);
  json_decref(document);
  MENTIONS(perf(2, "compare out out").errors, "no timings");
  MENTIONS(perf(1, "report out -o page").errors, "no timings");
}

GPU_CASE(every_placement_is_checked_over_all_gpus) {
  write_model_and_batch();
  char *devices = "cuda:0";
  for (int index = 1; index <= embq_min(target.index, 2); index++)
    devices = text_of("%s,cuda:%d", devices, index);
  /* A process for each, since the simulator slows with every stream that it has seen. */
  for (const char *const *name =
           WORDS("replicate/cold", "table/warm", "row/cold", "column/warm", "auto/cold", "user/");
       *name; name++) {
    perf(0, text_of("run --suite sharded " OWN " --filter *%s* --check --devices %s -o out", *name,
                    devices));
    MENTIONS(read_file("out", NULL), *name);
  }
  MENTIONS(perf(2, "run --suite sharded --device cuda:0 -o out").errors, "needs --devices");
}

/* Gives the number of cases. */
static size_t expect_slowest_of_ranks(const char *path, size_t ranks, size_t samples) {
  json_t *document = read_results(path);
  const json_t *listed = json_object_get(document, "ranks");
  cr_assert(json_array_size(listed) == ranks);
  cr_assert(json_is_string(json_object_get(json_array_get(listed, ranks - 1), "host")));
  const json_t *cases = json_object_get(document, "cases");
  const size_t count = json_array_size(cases);
  for (size_t index = 0; index < count * samples; index++) {
    const json_t *entry = json_array_get(cases, index / samples);
    double slowest = 0;
    for (size_t rank = 0; rank < ranks; rank++) {
      const json_t *own = json_array_get(json_object_get(entry, "rank_samples_ns"), rank);
      expect_samples(own, samples);
      slowest = fmax(slowest, json_number_value(json_array_get(own, index % samples)));
    }
    cr_assert(slowest == json_number_value(json_array_get(json_object_get(entry, "samples_ns"),
                                                          index % samples)));
  }
  json_decref(document);
  return count;
}

#define ON_RANKS "--filter sharded/* --filter lookup/int8/* --samples 2"

Test(run, ranks_keep_their_own_samples_and_the_slowest_counts) {
  perf(0, "run --devices cpu,cpu,cpu " ON_RANKS " -o out");
  cr_assert(expect_slowest_of_ranks("out", 3, 2) == 2);
  perf(0, "run --devices cpu,cpu,cpu,cpu,cpu --suite sharded --check -o out");
}

#ifdef EMBQ_HAS_MPI
Test(run, processes_under_mpirun_write_one_result) {
  hide_gpus();
  run_program(0, MPIRUN "-np 2 " EMBQ_PERF " run " ON_RANKS " -o out");
  cr_assert(expect_slowest_of_ranks("out", 2, 2) == 2);
  MENTIONS(run_program(1, MPIRUN "-np 2 " EMBQ_PERF " run -o absent/out").errors,
           "there is no folder 'absent'");
}
#endif

Test(run, alternating_gathers_each_builds_samples_and_compares_them) {
  MENTIONS(
      perf(2, "alternate " EMBQ_PERF " " EMBQ_PLANTED " --devices cpu,cpu " ON_RANKS " -o pair")
          .output,
      "sharded/int8", "too few samples");
  cr_assert(expect_slowest_of_ranks("pair/base.json", 2, 2) == 2);
  cr_assert(expect_slowest_of_ranks("pair/new.json", 2, 2) == 2);
  setenv("PLANT_WRONG", "1", 1);
  MENTIONS(perf(2, "alternate " EMBQ_PERF " " EMBQ_PLANTED " " QUICK " -o pair").errors,
           "wrong result", "planted run' ended with exit status 1");
  MENTIONS(perf(2, "alternate ./absent " EMBQ_PERF " -o pair").errors,
           getenv("EMBQ_UNDER_QEMU") ? "exit status 127" /* its posix_spawn cannot tell */
                                     : "cannot run './absent'");
  cr_assert(strcmp(listing("pair/*"), "pair/base.json pair/new.json ") == 0);
}

Test(run, builds_take_turns_under_their_launcher) {
  const char *script = "printf %s $1 >>order; shift; exec " EMBQ_PERF " \"$@\"";
  write_file("launch", script, (int64_t)strlen(script));
  const char *command = EMBQ_PERF " alternate A B --launcher 'sh launch' --device cpu --filter "
                                  "'*int8*/cached/*' --samples 3 -o pair";
  write_file("job", command, (int64_t)strlen(command));
  run_program(2, "sh job");
  cr_assert(strcmp(read_file("order", NULL), "ABBAAB") == 0);
}

Test(run, the_new_build_can_have_its_own_checkpoint_and_placement) {
  const char *script =
      "echo \"$@\" >>calls; exec " EMBQ_PERF " run --samples 1 --output $6 --device "
      "cpu --filter '*int8*/cached/*'";
  write_file("launch", script, (int64_t)strlen(script));
  const char *command =
      EMBQ_PERF " alternate A B --launcher 'sh launch' --samples 1 -o pair --name "
                "n --checkpoint old --shard row --new-checkpoint new --new-plan p";
  write_file("job", command, (int64_t)strlen(command));
  run_program(2, "sh job");
  MENTIONS(read_file("calls", NULL), "turn.json --name n --checkpoint old --shard row\nB run",
           "turn.json --name n --checkpoint new --plan p\n");
}

/* Each has at least that many samples, and as many of its limit. */
static size_t count_cases_of(const char *path, size_t least_samples) {
  json_t *document = read_results(path);
  const json_t *cases = json_object_get(document, "cases");
  const size_t count = json_array_size(cases);
  for (size_t index = 0; index < count; index++) {
    const json_t *entry = json_array_get(cases, index);
    const size_t samples = json_array_size(json_object_get(entry, "samples_ns"));
    cr_assert(samples >= least_samples);
    expect_samples(json_object_get(json_object_get(entry, "limit"), "samples_ns"), samples);
  }
  json_decref(document);
  return count;
}

/* Stops a long run once `kept` holds a case. */
static ran stop_run(int signal, const char *kept) {
  const pid_t process = start_program(EMBQ_PERF " run --suite full --filter load/* --filter "
                                                "*/cached/* --device cpu --scratch . -o out");
  while (!exists(kept))
    usleep(10000);
  kill(process, signal);
  const ran result = wait_for_embq(process);
  cr_assert(WIFSIGNALED(result.status));
  json_t *document = read_results(kept);
  cr_assert(json_is_true(json_object_get(document, "unfinished")));
  json_decref(document);
  cr_assert(count_cases_of(kept, 3) >= 1);
  return result;
}

Test(run, a_stopped_run_keeps_its_finished_cases_and_nothing_else) {
  MENTIONS(stop_run(SIGINT, "out").errors, "unfinished", "'out' keeps");
  cr_assert(strcmp(listing("*"), "out ") == 0);
  MENTIONS(wait_for_embq(start_program(EMBQ_PERF " compare out out")).output, "'out' was stopped");
  perf(0, "report out -o page");
}

Test(run, a_killed_run_keeps_them_too_and_spares_an_earlier_result) {
  write_file("out", "old", 3);
  stop_run(SIGKILL, "out.partial");
  cr_assert(strcmp(read_file("out", NULL), "old") == 0);
  perf(0, "run " QUICK " --samples 2 -o out");
  cr_assert(!exists("out.partial") && !strstr(read_file("out", NULL), "unfinished"));
}

Test(run, wrong_calls_say_what_is_wrong) {
  const char *const calls[][2] = {{"run", "needs -o FILE"},
                                  {"run -o out --suite fast", "'fast'"},
                                  {"run -o out --filter nothing", "no case matches"},
                                  {"run -o out --suite hot --device cpu", "needs a GPU"},
                                  {"run -o out --suite user", "needs --checkpoint"},
                                  {"run -o out --batch batch", "go together"},
                                  {"run -o out --pooling max", "are for --checkpoint"},
                                  {"run -o out --memory lots", "'lots'"},
                                  {"run -o out --samples 0", "--samples"},
                                  {"run -o out --device meta", "no work to time"},
                                  {"alternate a b -o out --threshold x", "--threshold"},
                                  {"alternate a b -o out --new-plan p", "needs --name"},
                                  {"compare one", "BASE.json NEW.json"}};
  for (int index = 0; index < EMBQ_COUNT_OF(calls); index++)
    MENTIONS(perf(2, calls[index][0]).errors, calls[index][1]);
  MENTIONS(perf(1, "run --device cpu --filter load/* --scratch absent -o out").errors, "absent");
  cr_assert(!*listing("*"));
}

/* There is no Slurm here, so srun is a stand-in that starts one task. */
Test(run, the_slurm_script_keeps_a_baseline_and_exits_as_compare_does) {
  const char *srun =
      "#!/bin/sh\nshift\nSLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 SLURM_LOCALID=0 exec \"$@\"";
  write_file("srun", srun, (int64_t)strlen(srun));
  cr_assert(chmod("srun", 0755) == 0);
  setenv("PATH", text_of(".:%s", getenv("PATH")), 1);
#define JOB(id)                                                                                    \
  "env SLURM_JOB_ID=" #id " " EMBQ_RECIPES "/slurm.sbatch " EMBQ_PERF " kept --samples 4 "
  MENTIONS(run_program(0, JOB(1) QUICK).output, "No regression");
  MENTIONS(run_program(1, JOB(2) "--device cpu --filter quantize/*").output, "MISSING");
  MENTIONS(read_file("kept/report.html", NULL), "runs 1 to 2");
  MENTIONS(listing("kept/runs/*"), "-1.json", "-2.xml");
  run_program(2, JOB(3) "--scratch absent --filter load/* --device cpu");
}
