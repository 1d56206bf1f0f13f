/* Finding, starting and ending tritonserver. */
#ifndef EMBQ_CLI_SERVING_TRITON_PROCESS_H
#define EMBQ_CLI_SERVING_TRITON_PROCESS_H

#include "host/cli/serving/address.h"

#include <sys/types.h>

typedef struct cli_triton {
  const char *repository; /* the caller sets these four, and zeroes the last */
  const cli_address *address;
  bool uses_gpus;
  bool is_verbose;
  pid_t process;
} cli_triton;

/* Returns once it serves. Whatever ends this process ends that one too. */
embq_status cli_triton_start(cli_triton *server);

/* Gives EMBQ_ERROR_CANCELLED at an interrupt, or another failure if the server ends first. */
embq_status cli_triton_watch(cli_triton *server);

/* Lets it finish its requests, for a few seconds. */
void cli_triton_stop(cli_triton *server);

#endif
