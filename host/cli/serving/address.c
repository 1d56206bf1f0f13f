#include "host/cli/serving/address.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Gives 0 or errno. A socket that is only bound does not keep a server from listening there. */
static int try_to_bind(const cli_address *address, int service) {
  char port[16];
  (void)snprintf(port, sizeof port, "%d", address->first_port + service);
  const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  struct addrinfo *place;
  if (getaddrinfo(address->number, port, &hints, &place) != 0)
    return EINVAL;
  const int probe = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const bool is_free = probe >= 0 &&
                       setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
                       bind(probe, place->ai_addr, place->ai_addrlen) == 0;
  const int error = is_free ? 0 : errno;
  if (probe >= 0)
    (void)close(probe);
  freeaddrinfo(place);
  return error;
}

bool cli_is_listening(const cli_address *address, int service) {
  return try_to_bind(address, service) == EADDRINUSE;
}

/* Triton takes only numbers. Of a name's addresses IPv4 comes first, which every client can reach.
 */
static embq_status resolve(cli_address *address, const char *host) {
  const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
  struct addrinfo *all;
  int error = getaddrinfo(host, NULL, &hints, &all);
  if (error == 0) {
    const struct addrinfo *chosen = all;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
      chosen = chosen->ai_next;
    address->is_ipv6 = chosen->ai_family == AF_INET6;
    error = getnameinfo(chosen->ai_addr, chosen->ai_addrlen, address->number,
                        sizeof address->number, NULL, 0, NI_NUMERICHOST);
    freeaddrinfo(all);
  }
  return error == 0
             ? EMBQ_OK
             : EMBQ_FAIL_ARGUMENT("--host '%s' is no address: %s", host, gai_strerror(error));
}

embq_status cli_get_address(cli_call *call, cli_address *address) {
  int64_t port = 8000;
  EMBQ_TRY(cli_get_integer(call, "--port", 1, UINT16_MAX + 1 - CLI_PORTS, &port));
  address->first_port = (int)port;
  EMBQ_TRY(cli_misuse(
      call, resolve(address, cli_get(call, "--host") ? cli_get(call, "--host") : "127.0.0.1")));
  const char *number = address->number;
  const char *loopback = address->is_ipv6 ? "::1" : "127.0.0.1";
  const bool is_every = strcmp(number, "0.0.0.0") == 0 || strcmp(number, "::") == 0;
  address->is_loopback = strcmp(number, "::1") == 0 || strncmp(number, "127.", strlen("127.")) == 0;
  (void)snprintf(address->in_url, sizeof address->in_url, address->is_ipv6 ? "[%s]" : "%s",
                 is_every ? loopback : number);
  for (int service = 0; service < CLI_PORTS; service++)
    if ((errno = try_to_bind(address, service)) != 0)
      return EMBQ_FAIL_ERRNO("the server needs ports %d to %d, which --port and --host choose, and "
                             "cannot listen on port %d of %s",
                             address->first_port, address->first_port + CLI_METRICS,
                             address->first_port + service, number);
  return EMBQ_OK;
}
