/* What the user sees while a command runs, and the user's wish to stop it. */
#ifndef EMBQ_CLI_CONSOLE_H
#define EMBQ_CLI_CONSOLE_H

#include "embq/caller.h"
#include "embq/progress.h"
#include "host/base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* Writes a line to standard error, with control characters escaped. */
void cli_say(const char *format, ...) EMBQ_PRINTF(1);

/* The same to standard output, for a command's result. */
void cli_print(const char *format, ...) EMBQ_PRINTF(1);

/* Takes over `document`. */
embq_status cli_print_json(json_t *document);

typedef struct cli_progress {
  const char *activity;
  int64_t total;
  int64_t done;
} cli_progress;

/* Counts work as done, and draws a bar if standard error is a terminal. It fails once a signal has
 * asked the command to stop, so that the command removes what it was writing. */
embq_status cli_advance(cli_progress *progress, int64_t amount);

/* The same for a call of the library, whose notes are printed too. It updates `progress`. */
embq_progress cli_watcher(cli_progress *progress);

/* From now on an interrupt cancels the running call, unless the command has replaced its output. */
void cli_catch_interrupts(bool writes_output);

/* Undoes that, for a command that writes nothing and has no progress to count. */
void cli_release_interrupts(void);

/* For a command that is meant to run until it is interrupted: it may then end with success. */
void cli_forget_interrupt(void);

/* Erases the bar, and dies of a caught signal unless the command has written its output. */
void cli_finish(embq_status status);

#endif
