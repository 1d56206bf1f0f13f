/* A folder for files that a command needs only while it runs. */
#ifndef EMBQ_CLI_SCRATCH_H
#define EMBQ_CLI_SCRATCH_H

#include "embq/status.h"

/* Makes a new one inside `parent`, or with NULL under TMPDIR. On failure *folder is NULL. */
embq_status cli_scratch_create(char **folder, const char *parent);

/* Deletes it with all that it holds, or warns. NULL is accepted. */
void cli_scratch_free(char *folder);

#endif
