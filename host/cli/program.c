#include "host/cli/program.h"

#include "host/cli/console.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

/* A checkpoint keeps a file open for each shard, and the usual limit is 1,024. */
static void allow_many_files(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
    return;
  limit.rlim_cur = limit.rlim_max;
  (void)setrlimit(RLIMIT_NOFILE, &limit);
}

static void print_overview(const cli_program *program, FILE *stream) {
  (void)fprintf(stream, "Usage: %s COMMAND [ARGUMENT]...\n\n%s.\n\nCommands:\n", program->name,
                program->summary);
  for (const cli_command *const *command = program->commands; *command; command++)
    (void)fprintf(stream, "  %-10s %s\n", (*command)->name, (*command)->summary);
  (void)fprintf(stream,
                "\nRun '%s COMMAND --help' for its options, or '%s --version'.\n"
                "Exit status: 0 on success, 1 on bad data or a failed run, 2 on a wrong call.\n",
                program->name, program->name);
}

static int run(const cli_program *program, const cli_command *command, int count, char **words) {
  cli_call call;
  embq_status status = cli_misuse(&call, cli_parse(command, count, words, &call));
  if (status == EMBQ_OK && call.wants_help) {
    cli_print_help(program->name, command);
  } else if (status == EMBQ_OK) {
    allow_many_files();
    cli_catch_interrupts(cli_get(&call, "--output"));
    status = command->run(&call);
  }
  cli_call_free(&call);
  if (status != EMBQ_OK)
    cli_say("%s: %s", program->name, embq_last_error());
  if (call.misused)
    cli_say("Run '%s %s --help' for its usage.", program->name, command->name);
  cli_finish(status);
  if (status == EMBQ_OK || call.exit_code)
    return call.exit_code;
  return call.misused ? CLI_EXIT_WRONG_CALL : EXIT_FAILURE;
}

static int dispatch(const cli_program *program, int count, char **words) {
  if (count < 1) {
    print_overview(program, stderr);
    return CLI_EXIT_WRONG_CALL;
  }
  if (strcmp(*words, "--version") == 0) {
    cli_print("%s %s", program->name, embq_version());
    return EXIT_SUCCESS;
  }
  const bool help =
      strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0 || strcmp(*words, "help") == 0;
  if (help && count == 1) {
    print_overview(program, stdout);
    return EXIT_SUCCESS;
  }
  const char *name = words[help ? 1 : 0];
  const cli_command *const *command = program->commands;
  while (*command && strcmp((*command)->name, name) != 0)
    command++;
  if (!*command) {
    cli_say("%s: there is no command '%s'", program->name, name);
    cli_say("Run '%s --help' for the commands.", program->name);
    return CLI_EXIT_WRONG_CALL;
  }
  if (!help)
    return run(program, *command, count - 1, words + 1);
  cli_print_help(program->name, *command);
  return EXIT_SUCCESS;
}

int cli_main(const cli_program *program, int argc, char **argv) {
  (void)embq_set_wording(EMBQ_WORDING_COMMAND);
  const int code = dispatch(program, argc - 1, argv + 1);
  if (fflush(stdout) == 0 && !ferror(stdout))
    return code;
  embq_set_system_error("cannot write to standard output");
  cli_say("%s: %s", program->name, embq_last_error());
  return EXIT_FAILURE;
}
