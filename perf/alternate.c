/* `embq-perf alternate`. Each sample comes from a process of its own, and the two builds take
 * turns, so whatever the machine does falls on both alike. */
#include "host/base/clock.h"
#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/cli/console.h"
#include "host/cli/scratch.h"
#include "perf/commands.h"
#include "perf/compare.h"
#include "perf/results/printing.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BUILDS = 2, USUAL_SAMPLES = 20 };

typedef struct build {
  const char *program;
  char *path;
  embq_output output;
  json_t *document;
} build;

typedef struct alternation {
  build builds[BUILDS];
  char *launcher; /* cut into words in place */
  const char **words;
  int program_at;
  char *scratch;
  char *turn_path;
} alternation;

static bool is_passed_on(const cli_option *option) {
  static const cli_option passed[] = {PERF_CASE_OPTIONS};
  for (int index = 0; index < EMBQ_COUNT_OF(passed); index++)
    if (strcmp(option->name, passed[index].name) == 0)
      return true;
  return false;
}

static embq_status list_words(alternation *run, const cli_call *call) {
  const char *launcher = cli_get(call, "--launcher");
  EMBQ_TRY_ALLOC(run->launcher, embq_copy_text(launcher ? launcher : ""));
  const char *const command[] = {"", "run", "--samples", "1", "--output", run->turn_path};
  const int64_t most =
      (int64_t)strlen(run->launcher) + EMBQ_COUNT_OF(command) + 2 * (int64_t)call->setting_count;
  EMBQ_TRY_ALLOC(run->words, embq_alloc_array(most + 1, sizeof *run->words));
  char *rest;
  for (char *word = strtok_r(run->launcher, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
    run->words[run->program_at++] = word;
  memcpy(run->words + run->program_at, command, sizeof command);
  const char **next = run->words + run->program_at + EMBQ_COUNT_OF(command);
  for (int index = 0; index < call->setting_count; index++) {
    const cli_setting *setting = &call->settings[index];
    if (is_passed_on(setting->option))
      *next++ = setting->option->name;
    if (is_passed_on(setting->option) && setting->option->value)
      *next++ = setting->value;
  }
  return EMBQ_OK;
}

/* Its table is dropped, and its errors are the user's to see. */
static embq_status run_program(const alternation *run, const char *program) {
  run->words[run->program_at] = program;
  posix_spawn_file_actions_t actions;
  pid_t child = 0;
  int error = posix_spawn_file_actions_init(&actions);
  if (!error) {
    error = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    error = error ? error
                  : posix_spawnp(&child, *run->words, &actions, NULL, (char **)run->words, environ);
    posix_spawn_file_actions_destroy(&actions);
  }
  errno = error;
  int ending;
  if (error || waitpid(child, &ending, 0) != child)
    return EMBQ_FAIL_ERRNO("cannot run '%s'", *run->words);
  EMBQ_TRY(embq_check_interrupt());
  if (ending != 0)
    return EMBQ_FAIL(EMBQ_ERROR_IO, "'%s run' ended with %s %d", program,
                     WIFEXITED(ending) ? "exit status" : "signal",
                     WIFEXITED(ending) ? WEXITSTATUS(ending) : WTERMSIG(ending));
  return EMBQ_OK;
}

static bool add_samples(json_t *all, const json_t *turn) {
  return json_array_extend(json_object_get(all, "samples_ns"),
                           json_object_get(turn, "samples_ns")) == 0;
}

static bool add_case(json_t *all, const json_t *turn) {
  bool is_added = json_equal(json_object_get(all, "name"), json_object_get(turn, "name")) &&
                  add_samples(all, turn) &&
                  add_samples(json_object_get(all, "limit"), json_object_get(turn, "limit"));
  const json_t *by_rank = json_object_get(all, "rank_samples_ns");
  for (int64_t rank = 0; is_added && rank < embq_json_length(by_rank); rank++)
    is_added = json_array_extend(embq_json_at(by_rank, rank),
                                 embq_json_at(json_object_get(turn, "rank_samples_ns"), rank)) == 0;
  return is_added;
}

static embq_status add_turn(build *own, const perf_results *turn) {
  if (!own->document) {
    own->document = json_incref(turn->document);
    return EMBQ_OK;
  }
  const json_t *all = json_object_get(own->document, "cases");
  const json_t *added = json_object_get(turn->document, "cases");
  bool is_added = embq_json_length(all) == turn->count;
  for (int64_t index = 0; is_added && index < turn->count; index++)
    is_added = add_case(embq_json_at(all, index), embq_json_at(added, index));
  return is_added ? EMBQ_OK
                  : EMBQ_FAIL(EMBQ_ERROR_FILE, "its cases differ from those of its first turn");
}

static embq_status take_turn(const alternation *run, build *own) {
  (void)unlink(run->turn_path);
  EMBQ_TRY(run_program(run, own->program));
  perf_results turn = {0};
  embq_status status = perf_results_read(&turn, run->turn_path);
  if (status == EMBQ_OK)
    status = add_turn(own, &turn);
  perf_results_free(&turn);
  EMBQ_TRY_AS(status, "the result of '%s'", own->program);
  return EMBQ_OK;
}

static embq_status open_outputs(alternation *run, const cli_call *call) {
  static const char *const names[BUILDS] = {"base.json", "new.json"};
  const char *folder = cli_get(call, "--output");
  if (mkdir(folder, 0777) != 0 && !embq_path_is_folder(folder))
    return EMBQ_FAIL_ERRNO("cannot create the folder '%s'", folder);
  for (int index = 0; index < BUILDS; index++) {
    build *own = &run->builds[index];
    own->program = call->operands[index];
    EMBQ_TRY_ALLOC(own->path, embq_path_join(folder, names[index]));
    EMBQ_TRY(embq_output_open(&own->output, own->path, NULL));
  }
  EMBQ_TRY(cli_scratch_create(&run->scratch, folder)); /* where launched ranks can reach it */
  EMBQ_TRY_ALLOC(run->turn_path, embq_path_join(run->scratch, "turn.json"));
  return EMBQ_OK;
}

static embq_status alternate(alternation *run, cli_call *call) {
  int64_t samples = USUAL_SAMPLES;
  EMBQ_TRY(cli_get_integer(call, "--samples", 1, PERF_MOST_SAMPLES, &samples));
  EMBQ_TRY(perf_get_threshold(call, &(double){0}));
  EMBQ_TRY(perf_get_markup(call, &(perf_markup){PERF_PLAIN}));
  EMBQ_TRY(open_outputs(run, call));
  EMBQ_TRY(list_words(run, call));
  for (int64_t sample = 0; sample < samples; sample++) {
    if (isatty(STDERR_FILENO))
      cli_say("sample %" PRId64 " of %" PRId64, sample + 1, samples);
    for (int turn = 0; turn < BUILDS; turn++) /* A B, then B A, so that neither is always first */
      EMBQ_TRY(take_turn(run, &run->builds[(sample + turn) % BUILDS]));
  }
  const json_int_t mark = (json_int_t)(1e6 * embq_seconds()); /* that only these two files share */
  for (build *own = run->builds; own < run->builds + BUILDS; own++)
    EMBQ_TRY(perf_results_write(&own->output, embq_json_put(json_incref(own->document),
                                                            "alternation", json_integer(mark))));
  return perf_compare_files(call, run->builds[0].path, run->builds[1].path);
}

static embq_status run_command(cli_call *call) {
  alternation run = {0};
  call->exit_code = PERF_EXIT_NOT_COMPARABLE;
  const embq_status status = alternate(&run, call);
  for (int index = 0; index < BUILDS; index++) {
    embq_output_close(&run.builds[index].output);
    json_decref(run.builds[index].document);
    free(run.builds[index].path);
  }
  cli_scratch_free(run.scratch);
  free(run.turn_path);
  free(run.words);
  free(run.launcher);
  return status;
}

const cli_command perf_alternate = {
    .name = "alternate",
    .operand = "BASE_PROGRAM NEW_PROGRAM",
    .further_operands = 1,
    .summary = "Run two builds of embq-perf by turns, and compare them",
    .details =
        "For noisy machines: each build runs once for every sample, so that noise falls on both\n"
        "alike. It writes base.json and new.json, and then prints and exits as 'compare' does.\n\n"
        "Examples:\n"
        "  embq-perf alternate main/bin/embq-perf branch/bin/embq-perf -o results\n"
        "  embq-perf alternate ./old ./new --suite sharded --launcher 'mpirun -n 8' -o results",
    .options =
        (const cli_option[]){
            CLI_OUTPUT_OPTION("FOLDER", "where to write or replace the two results"),
            {.name = "--samples", .value = "N", .help = "for each case and build; 20 by default"},
            {.name = "--launcher",
             .value = "COMMAND",
             .help = "what starts each run; it is split at spaces, with no shell"},
            PERF_THRESHOLD_OPTION,
            PERF_MARKUP_OPTION,
            PERF_CASE_OPTIONS,
            {0}},
    .run = run_command,
};
