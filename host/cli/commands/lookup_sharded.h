/* `lookup` on several ranks. */
#ifndef EMBQ_CLI_COMMANDS_LOOKUP_SHARDED_H
#define EMBQ_CLI_COMMANDS_LOOKUP_SHARDED_H

#include "host/cli/commands/requests.h"
#include "host/cli/ranks.h"

/* `requests` has its options, and is not yet open. */
embq_status cli_look_up_sharded(cli_requests *requests, const cli_ranks *ranks, cli_call *call);

#endif
