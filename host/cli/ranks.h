/* Starting a command's ranks: a thread for each of --devices, or this process among a launcher's.
 */
#ifndef EMBQ_CLI_RANKS_H
#define EMBQ_CLI_RANKS_H

#include "host/cli/command.h"

/* A zeroed one is empty. */
typedef struct cli_ranks {
  int32_t count;        /* 0 if the command is to run alone */
  embq_device *devices; /* NULL under a launcher */
  embq_launch launch;
  embq_communicator_options options;
  bool binds;
} cli_ranks;

/* As cli_get_devices, and checks that ranks can run on them together. */
embq_status cli_get_rank_devices(cli_call *call, embq_device **devices, int32_t *count);

/* Reads --devices, --device, --timeout, --bind and the launcher's variables. */
embq_status cli_ranks_find(cli_ranks *ranks, cli_call *call);

typedef embq_status cli_rank_body(void *context, embq_communicator *communicator);

/* Runs `body` on this process's ranks, and gives the failure that best explains the others. */
embq_status cli_ranks_run(const cli_ranks *ranks, const cli_call *call, cli_rank_body *body,
                          void *context);

void cli_ranks_free(cli_ranks *ranks);

#endif
