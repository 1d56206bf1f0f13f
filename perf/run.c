/* `embq-perf run`. Every rank goes through the cases together, and rank 0 writes the results. */
#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/base/text.h"
#include "host/cli/ranks.h"

#include "perf/bench/gpu.h"
#include "perf/bench/record.h"
#include "perf/bench/suites.h"
#include "perf/commands.h"
#include "perf/models/user_files.h"
#include "perf/results/result_file.h"
#include "perf/results/summary.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* A case is set up again in each round, so that its samples span the whole run and several
 * placements in memory, rather than one lucky or unlucky moment. */
enum { ROUNDS = 5, USUAL_SAMPLES = 15 };

/* What a process's ranks share. Only rank 0 writes to it once they run. */
typedef struct run_settings {
  cli_call *call;
  cli_ranks ranks;
  embq_device device; /* if the process is alone */
  int64_t samples;
  int64_t seed;
  int64_t memory_bytes;
  perf_user user;
  perf_result_file file;
  embq_status status; /* of opening those two */
  embq_saved_error error;
} run_settings;

typedef struct rank_run {
  run_settings *settings;
  perf_rig rig;
  perf_machine *machines;
  perf_cases cases;
  perf_timing *timings;
  perf_arena arena;
  double *gathered; /* one case's samples, from every rank */
  json_t *records;  /* of the cases that have been reached */
} rank_run;

static embq_status agree(const rank_run *run, embq_status status) {
  const embq_status agreed = embq_communicator_agree(run->rig.communicator, status);
  return status != EMBQ_OK ? status : agreed;
}

static embq_status choose_cases(perf_cases *cases, const run_settings *settings, embq_device device,
                                int64_t usable_bytes, cli_call *call) {
  const bool is_gpu = device.kind == EMBQ_DEVICE_CUDA;
  const perf_site site = {is_gpu, settings->ranks.count || is_gpu ? settings->ranks.count : 1,
                          settings->memory_bytes ? settings->memory_bytes : usable_bytes,
                          settings->user.cases, settings->user.case_count};
  return perf_choose_cases(cases, &site, call);
}

static embq_status prepare_rank(rank_run *run) {
  perf_rig *rig = &run->rig;
  embq_restore_error(&run->settings->error);
  EMBQ_TRY(run->settings->status);
  EMBQ_TRY_ALLOC(run->machines, perf_arena_array(&run->arena, rig->ranks, sizeof *run->machines));
  EMBQ_TRY(perf_describe_machine(run->machines, rig->device));
  EMBQ_TRY(embq_stream_create(&rig->stream, rig->device));
  return rig->device.kind == EMBQ_DEVICE_CUDA ? perf_gpu_create(&rig->gpu, rig->device, rig->stream)
                                              : EMBQ_OK;
}

static embq_status prepare_cases(rank_run *run) {
  cli_call own_call = *run->settings->call; /* a wrong call has been found before the ranks start */
  EMBQ_TRY(choose_cases(&run->cases, run->settings, run->rig.device,
                        perf_usable_memory(run->machines, run->rig.ranks), &own_call));
  const int64_t samples = run->settings->samples;
  EMBQ_TRY_ALLOC(run->timings,
                 perf_arena_array(&run->arena, run->cases.count, sizeof(perf_timing)));
  for (int64_t index = 0; index < run->cases.count; index++) {
    double **sides = run->timings[index].samples_ns;
    EMBQ_TRY_ALLOC(*sides, perf_arena_array(&run->arena, PERF_SIDES * samples, sizeof **sides));
    sides[PERF_LIMIT] = *sides + samples;
  }
  const int64_t ranks = run->rig.rank ? 1 : run->rig.ranks;
  EMBQ_TRY_ALLOC(run->gathered,
                 perf_arena_array(&run->arena, ranks * PERF_SIDES * samples, sizeof(double)));
  EMBQ_TRY_ALLOC(run->records, json_array());
  return EMBQ_OK;
}

static embq_status note_case(rank_run *run, int64_t index) {
  json_t *entry = perf_record_case(&run->cases.items[index], &run->timings[index], run->gathered,
                                   run->settings->samples, run->rig.ranks);
  const int failed = index < embq_json_length(run->records)
                         ? json_array_set_new(run->records, (size_t)index, entry)
                         : json_array_append_new(run->records, entry);
  return failed ? EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory for the results") : EMBQ_OK;
}

static embq_status collect(rank_run *run, int64_t index) {
  const size_t bytes = (size_t)(PERF_SIDES * run->settings->samples) * sizeof(double);
  EMBQ_TRY(embq_communicator_gather(run->rig.communicator, *run->timings[index].samples_ns, bytes,
                                    run->gathered));
  return agree(run, run->rig.rank == 0 ? note_case(run, index) : EMBQ_OK);
}

static json_t *record(const rank_run *run) {
  return embq_json_put(perf_record_run(&run->rig, run->machines), "cases",
                       json_incref(run->records));
}

static embq_status time_cases(rank_run *run) {
  const perf_rig *rig = &run->rig;
  const int64_t samples = run->settings->samples;
  const int64_t rounds = rig->only_checks ? 1 : embq_min(ROUNDS, samples);
  for (int64_t round = 0; round < rounds; round++) {
    if (rig->rank == 0 && rounds > 1 && isatty(STDERR_FILENO))
      cli_say("round %" PRId64 " of %" PRId64, round + 1, rounds);
    for (int64_t index = 0; index < run->cases.count; index++) {
      perf_timing *timing = &run->timings[index];
      EMBQ_TRY(agree(run, embq_check_interrupt()));
      EMBQ_TRY(perf_measure(rig, &run->cases.items[index],
                            samples * (round + 1) / rounds - timing->sample_count, timing));
      const bool is_last = round + 1 == rounds && index + 1 == run->cases.count;
      EMBQ_TRY(collect(run, index));
      if (!is_last && !rig->only_checks)
        EMBQ_TRY(agree(run, rig->rank == 0
                                ? perf_result_file_keep(&run->settings->file, record(run))
                                : EMBQ_OK));
    }
  }
  return EMBQ_OK;
}

static embq_status publish(rank_run *run) {
  json_t *document = record(run);
  embq_status status = perf_result_file_finish(&run->settings->file, json_incref(document));
  if (status == EMBQ_OK && run->rig.only_checks)
    cli_print("Every result is right. Nothing was timed%s.",
              run->machines->is_simulated ? ", since the device is simulated" : "");
  else if (status == EMBQ_OK)
    status = perf_print_summary(document);
  json_decref(document);
  return status;
}

static embq_status run_cases(rank_run *run) {
  perf_rig *rig = &run->rig;
  EMBQ_TRY(agree(run, prepare_rank(run)));
  const size_t bytes = sizeof *run->machines;
  EMBQ_TRY(embq_communicator_gather(rig->communicator, run->machines, bytes, run->machines));
  EMBQ_TRY(
      embq_communicator_broadcast(rig->communicator, run->machines, bytes * (size_t)rig->ranks));
  rig->only_checks |= run->machines->is_simulated;
  EMBQ_TRY(agree(run, prepare_cases(run)));
  if (rig->rank == 0)
    cli_print("%" PRId64 " case%s on %s (%s), %d rank%s, %d thread%s", run->cases.count,
              embq_plural(run->cases.count), run->machines->device.text, run->machines->hardware,
              rig->ranks, embq_plural(rig->ranks), embq_get_num_threads(),
              embq_plural(embq_get_num_threads()));
  (void)fflush(stdout);
  EMBQ_TRY(time_cases(run));
  return agree(run, rig->rank == 0 ? publish(run) : EMBQ_OK);
}

static embq_status run_rank(void *context, embq_communicator *communicator) {
  run_settings *settings = context;
  embq_communicator_info info = {.struct_size = sizeof info};
  EMBQ_TRY(embq_communicator_get_info(communicator, &info));
  rank_run run = {settings, .rig = {settings->ranks.count ? info.device : settings->device,
                                    .communicator = communicator, info.rank, info.ranks,
                                    (uint64_t)settings->seed, cli_get(settings->call, "--check"),
                                    cli_get(settings->call, "--scratch"), &settings->user}};
  const embq_status status = run_cases(&run);
  json_decref(run.records);
  free(run.cases.items);
  perf_arena_free(&run.arena);
  perf_gpu_free(run.rig.gpu);
  embq_stream_free(run.rig.stream, run.rig.device);
  return status;
}

static embq_status run_alone(run_settings *settings) {
  embq_communicator *alone;
  EMBQ_TRY(embq_communicator_create_threads(&alone, 1, NULL));
  const embq_status status = run_rank(settings, alone);
  embq_communicator_free(alone);
  return status;
}

static embq_status read_options(run_settings *settings, cli_call *call) {
  int64_t threads = 1;
  EMBQ_TRY(cli_get_integer(call, "--threads", 1, 1024, &threads));
  EMBQ_TRY(embq_set_num_threads((int32_t)threads));
  EMBQ_TRY(cli_get_integer(call, "--samples", 1, PERF_MOST_SAMPLES, &settings->samples));
  EMBQ_TRY(cli_get_integer(call, "--seed", 0, INT64_MAX, &settings->seed));
  const char *memory = cli_get(call, "--memory");
  if (memory && (!embq_parse_size(memory, &settings->memory_bytes) ||
                 settings->memory_bytes < EMBQ_MIB || settings->memory_bytes > EMBQ_MIB << 24))
    return CLI_FAIL_USAGE(call, "--memory takes a size from 1MiB to 16TiB, not '%s'", memory);
  if (!cli_get(call, "--output") && !cli_get(call, "--list"))
    return CLI_FAIL_USAGE(call, "run needs -o FILE");
  if (!cli_get(call, "--checkpoint") != !cli_get(call, "--batch"))
    return CLI_FAIL_USAGE(call, "--checkpoint and --batch go together");
  static const char *const for_users_own[] = {"--pooling", "--padding-id", "--features",
                                              "--shard",   "--plan",       "--name"};
  for (int index = 0; index < EMBQ_COUNT_OF(for_users_own); index++)
    if (cli_get(call, for_users_own[index]) && !cli_get(call, "--batch"))
      return CLI_FAIL_USAGE(call, "%s and its like are for --checkpoint and --batch",
                            for_users_own[index]);
  EMBQ_TRY(cli_ranks_find(&settings->ranks, call));
  if (settings->ranks.count > 0) {
    settings->device =
        settings->ranks.devices ? *settings->ranks.devices : settings->ranks.launch.device;
    return EMBQ_OK;
  }
  EMBQ_TRY(cli_use_device(call, &settings->device));
  return settings->device.kind == EMBQ_DEVICE_META
             ? CLI_FAIL_USAGE(call, "meta does no work to time; choose cpu or a GPU")
             : EMBQ_OK;
}

/* Finds a wrong choice before any rank waits for another. */
static embq_status preview_cases(const run_settings *settings, cli_call *call) {
  perf_machine machine;
  EMBQ_TRY(perf_describe_machine(&machine, settings->device));
  if (settings->ranks.devices && settings->device.kind == EMBQ_DEVICE_CPU)
    machine.memory_bytes /= settings->ranks.count;
  perf_cases cases = {0};
  const embq_status status =
      choose_cases(&cases, settings, settings->device, perf_usable_memory(&machine, 1), call);
  for (int64_t index = 0; status == EMBQ_OK && index < cases.count; index++)
    if (cli_get(call, "--list") && settings->ranks.launch.rank == 0)
      cli_print("%s", cases.items[index].name);
  free(cases.items);
  return status;
}

static embq_status open_files(run_settings *settings, cli_call *call) {
  const char *path = cli_get(call, "--output");
  if (cli_get(call, "--checkpoint")) {
    EMBQ_TRY(perf_user_open(&settings->user, call, settings->ranks.count));
    EMBQ_TRY(path ? cli_spare_inputs(call, settings->user.requests.checkpoint) : EMBQ_OK);
  }
  EMBQ_TRY(preview_cases(settings, call));
  const bool writes = settings->ranks.launch.rank == 0 && !cli_get(call, "--list");
  return writes ? perf_result_file_open(&settings->file, path) : EMBQ_OK;
}

static embq_status run_all(run_settings *settings, cli_call *call) {
  EMBQ_TRY(read_options(settings, call));
  settings->status = open_files(settings, call);
  settings->error = embq_save_error();
  const bool others_wait = settings->ranks.count > 0 && !settings->ranks.devices;
  if (cli_get(call, "--list") || (settings->status != EMBQ_OK && !others_wait))
    return settings->status;
  return settings->ranks.count > 0 ? cli_ranks_run(&settings->ranks, call, run_rank, settings)
                                   : run_alone(settings);
}

static embq_status run_command(cli_call *call) {
  run_settings settings = {call, .samples = USUAL_SAMPLES, .seed = 1};
  const embq_status status = run_all(&settings, call);
  perf_result_file_close(&settings.file);
  perf_user_close(&settings.user);
  cli_ranks_free(&settings.ranks);
  return status;
}

const cli_command perf_run = {
    .name = "run",
    .summary = "Time a suite of cases, and write their samples as JSON",
    .details =
        "Each case is checked first, and is timed beside its limit: a gather of the same rows, a\n"
        "copy or a plain read. A simulated device is only checked.\n\n"
        "A run that is stopped keeps its samples so far in FILE, or in FILE.partial if FILE was\n"
        "there before.\n\n"
        "With --devices, or under torchrun, mpirun or srun, every rank runs every case, and the\n"
        "slowest rank's time counts. A rank that is slower than the others is named.\n\n"
        "Examples:\n"
        "  embq-perf run -o smoke.json\n"
        "  embq-perf run --suite lookup --filter '*/int4/*' --device cuda:0 -o int4.json\n"
        "  embq-perf run --checkpoint model.embq --batch batch.safetensors -o model.json\n"
        "  embq-perf run --checkpoint model.embq --features features.json --name ranker \\\n"
        "      --batch request.safetensors --devices cuda:0,cuda:1 --plan plan.json -o model.json",
    .options =
        (const cli_option[]){
            {.name = "--output",
             .short_name = "-o",
             .value = "FILE",
             .help = "the JSON file to write or replace; needed unless with --list"},
            {.name = "--list", .help = "only print the cases' names"},
            {.name = "--check", .help = "only check the results, at small sizes"},
            {.name = "--samples", .value = "N", .help = "for each case; 15 by default"},
            PERF_CASE_OPTIONS,
            {0}},
    .run = run_command,
};
