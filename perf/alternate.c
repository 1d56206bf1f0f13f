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
  char *launcher; /* cut into words in place */
  const char **words;
  char *path;
  embq_output output;
  json_t *document;
} build;

typedef struct alternation {
  build builds[BUILDS];
  char *scratch;
  char *turn_path;
} alternation;

static const char *const replacements[][2] = {
    {"--new-checkpoint", "--checkpoint"}, {"--new-plan", "--plan"}, {"--new-shard", "--shard"}};

/* The name by which a build's run gets that option, or NULL. A new plan also ousts --shard. */
static const char *name_for_run(const cli_call *call, const char *name, bool is_new) {
  static const cli_option passed[] = {PERF_CASE_OPTIONS};
  const bool places = strcmp(name, "--plan") == 0 || strcmp(name, "--shard") == 0;
  if (is_new && places && (cli_get(call, "--new-plan") || cli_get(call, "--new-shard")))
    return NULL;
  for (int index = 0; is_new && index < EMBQ_COUNT_OF(replacements); index++) {
    if (strcmp(name, replacements[index][0]) == 0)
      return replacements[index][1];
    if (strcmp(name, replacements[index][1]) == 0 && cli_get(call, replacements[index][0]))
      return NULL;
  }
  for (int index = 0; index < EMBQ_COUNT_OF(passed); index++)
    if (strcmp(name, passed[index].name) == 0)
      return name;
  return NULL;
}

static embq_status list_words(const alternation *run, const cli_call *call, build *own) {
  const char *launcher = cli_get(call, "--launcher");
  EMBQ_TRY_ALLOC(own->launcher, embq_copy_text(launcher ? launcher : ""));
  const char *const command[] = {own->program, "run", "--samples", "1", "--output", run->turn_path};
  const int64_t most =
      (int64_t)strlen(own->launcher) + EMBQ_COUNT_OF(command) + 2 * (int64_t)call->setting_count;
  EMBQ_TRY_ALLOC(own->words, embq_alloc_array(most + 1, sizeof *own->words));
  const char **next = own->words;
  char *rest;
  for (char *word = strtok_r(own->launcher, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
    *next++ = word;
  memcpy(next, command, sizeof command);
  next += EMBQ_COUNT_OF(command);
  for (const cli_setting *setting = call->settings; setting < call->settings + call->setting_count;
       setting++) {
    const char *name = name_for_run(call, setting->option->name, own != run->builds);
    if (name)
      *next++ = name;
    if (name && setting->option->value)
      *next++ = setting->value;
  }
  return EMBQ_OK;
}

/* Its table is dropped, and its errors are the user's to see. */
static embq_status run_program(const build *own) {
  posix_spawn_file_actions_t actions;
  pid_t child = 0;
  int error = posix_spawn_file_actions_init(&actions);
  if (!error) {
    error = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    error = error ? error
                  : posix_spawnp(&child, *own->words, &actions, NULL, (char **)own->words, environ);
    posix_spawn_file_actions_destroy(&actions);
  }
  errno = error;
  int ending;
  if (error || waitpid(child, &ending, 0) != child)
    return EMBQ_FAIL_ERRNO("cannot run '%s'", *own->words);
  EMBQ_TRY(embq_check_interrupt());
  if (ending != 0)
    return EMBQ_FAIL(EMBQ_ERROR_IO, "'%s run' ended with %s %d", own->program,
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
  EMBQ_TRY(run_program(own));
  perf_results turn = {0};
  embq_status status = perf_results_read(&turn, run->turn_path);
  if (status == EMBQ_OK)
    status = add_turn(own, &turn);
  perf_results_free(&turn);
  EMBQ_TRY_AS(status, "the result of '%s'", own->program);
  return EMBQ_OK;
}

static embq_status check_comparable(const alternation *run) {
  perf_results results[BUILDS] = {0};
  embq_status status = EMBQ_OK;
  for (int index = 0; index < BUILDS && status == EMBQ_OK; index++)
    status = perf_results_borrow(&results[index], run->builds[index].document,
                                 run->builds[index].program);
  if (status == EMBQ_OK)
    status = perf_check_comparable(&results[0], &results[1]);
  perf_results_free(&results[0]);
  perf_results_free(&results[1]);
  return status;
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
  EMBQ_TRY(perf_get_rule(call, &(perf_rule){0}));
  EMBQ_TRY(perf_get_markup(call, &(perf_markup){PERF_PLAIN}));
  for (int index = 0; index < EMBQ_COUNT_OF(replacements); index++)
    if (cli_get(call, replacements[index][0]) && !cli_get(call, "--name"))
      return CLI_FAIL_USAGE(call, "%s needs --name, so that both sides' cases have one name",
                            replacements[index][0]);
  EMBQ_TRY(open_outputs(run, call));
  for (build *own = run->builds; own < run->builds + BUILDS; own++)
    EMBQ_TRY(list_words(run, call, own));
  for (int64_t sample = 0; sample < samples; sample++) {
    if (isatty(STDERR_FILENO))
      cli_say("sample %" PRId64 " of %" PRId64, sample + 1, samples);
    for (int turn = 0; turn < BUILDS; turn++) /* A B, then B A, so that neither is always first */
      EMBQ_TRY(take_turn(run, &run->builds[(sample + turn) % BUILDS]));
    if (sample == 0)
      EMBQ_TRY(check_comparable(run));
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
    free(run.builds[index].words);
    free(run.builds[index].launcher);
  }
  cli_scratch_free(run.scratch);
  free(run.turn_path);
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
            {.name = "--new-checkpoint",
             .value = "CKPT",
             .help = "for NEW_PROGRAM, in place of --checkpoint"},
            {.name = "--new-plan", .value = "FILE", .help = "likewise for --plan"},
            {.name = "--new-shard", .value = "KIND", .help = "likewise for --shard"},
            PERF_THRESHOLD_OPTION,
            PERF_STRICT_OPTION,
            PERF_MARKUP_OPTION,
            PERF_CASE_OPTIONS,
            {0}},
    .run = run_command,
};
