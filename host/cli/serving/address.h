/* Where a server listens: one address, and three ports in a row. */
#ifndef EMBQ_CLI_SERVING_ADDRESS_H
#define EMBQ_CLI_SERVING_ADDRESS_H

#include "host/cli/command.h"

#include <netdb.h>

enum { CLI_HTTP, CLI_GRPC, CLI_METRICS, CLI_PORTS };

typedef struct cli_address {
  char number[NI_MAXHOST];     /* such as 127.0.0.1 or ::1 */
  char in_url[NI_MAXHOST + 2]; /* how a client on this host reaches it */
  bool is_ipv6;
  bool is_loopback;
  int first_port;
} cli_address;

/* Reads --host and --port, and fails unless the three ports are free. */
embq_status cli_get_address(cli_call *call, cli_address *address);

bool cli_is_listening(const cli_address *address, int service);

#endif
