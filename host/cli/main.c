/* The embq command: picks a subcommand, and turns its status into an exit code. */
#include "host/base/sizes.h"
#include "host/cli/command.h"
#include "host/cli/console.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum { EXIT_WRONG_CALL = 2 };

static const cli_command *const commands[] = {
    &cli_demo,   &cli_devices, &cli_quantize, &cli_prepack, &cli_lookup, &cli_export, &cli_inspect,
    &cli_verify, &cli_reshard, &cli_resize,   &cli_load,    &cli_plan,   NULL};

/* A checkpoint keeps a file open for each shard, and the usual limit is 1,024. */
static void allow_many_files(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
    return;
  limit.rlim_cur = limit.rlim_max;
  (void)setrlimit(RLIMIT_NOFILE, &limit);
}

static void print_overview(FILE *stream) {
  (void)fputs("Usage: embq COMMAND [ARGUMENT]...\n\n"
              "Quantizes embedding tables row by row, and serves pooled lookups from them.\n\n"
              "Commands:\n",
              stream);
  for (const cli_command *const *command = commands; *command; command++)
    (void)fprintf(stream, "  %-10s %s\n", (*command)->name, (*command)->summary);
  (void)fputs("\nRun 'embq COMMAND --help' for its options, or 'embq --version'.\n"
              "Exit status: 0 on success, 1 on bad data or a failed run, 2 on a wrong call.\n",
              stream);
}

static int run(const cli_command *command, int count, char **words) {
  cli_call call;
  embq_status status = cli_misuse(&call, cli_parse(command, count, words, &call));
  if (status == EMBQ_OK && call.wants_help) {
    cli_print_help(command);
  } else if (status == EMBQ_OK) {
    allow_many_files();
    cli_catch_interrupts();
    status = command->run(&call);
  }
  free(call.settings);
  if (status != EMBQ_OK)
    cli_say("embq: %s", embq_last_error());
  if (call.misused)
    cli_say("Run 'embq %s --help' for its usage.", command->name);
  cli_finish();
  return status == EMBQ_OK ? EXIT_SUCCESS : call.misused ? EXIT_WRONG_CALL : EXIT_FAILURE;
}

static int dispatch(int count, char **words) {
  if (count < 1) {
    print_overview(stderr);
    return EXIT_WRONG_CALL;
  }
  if (strcmp(*words, "--version") == 0) {
    cli_print("embq %s", embq_version());
    return EXIT_SUCCESS;
  }
  const bool help =
      strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0 || strcmp(*words, "help") == 0;
  if (help && count == 1) {
    print_overview(stdout);
    return EXIT_SUCCESS;
  }
  const char *name = words[help ? 1 : 0];
  const cli_command *const *command = commands;
  while (*command && strcmp((*command)->name, name) != 0)
    command++;
  if (!*command) {
    cli_say("embq: there is no command '%s'", name);
    cli_say("Run 'embq --help' for the commands.");
    return EXIT_WRONG_CALL;
  }
  if (!help)
    return run(*command, count - 1, words + 1);
  cli_print_help(*command);
  return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
  const int code = dispatch(argc - 1, argv + 1);
  if (fflush(stdout) == 0 && !ferror(stdout))
    return code;
  perror("embq: cannot write to standard output");
  return EXIT_FAILURE;
}
