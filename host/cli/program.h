/* A program of subcommands: it picks one, and turns its status into an exit code. */
#ifndef EMBQ_CLI_PROGRAM_H
#define EMBQ_CLI_PROGRAM_H

#include "host/cli/command.h"

enum { CLI_EXIT_WRONG_CALL = 2 };

typedef struct cli_program {
  const char *name;
  const char *summary;
  const cli_command *const *commands; /* ends with NULL */
} cli_program;

int cli_main(const cli_program *program, int argc, char **argv);

#endif
