/* The MPI transport at MPI's edges: before and after its life, across a fork, and past an int. */
#include "embq/mpi.h"
#include "tests/support/require.h"

#include <mpi.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void expect_failure(const char *failure, const char *cause) {
  require(failure && strstr(failure, cause), cause);
}

static void exchange(const embq_transport *transport, const embq_message *messages, int count) {
  const char *failure = transport->start(transport->context, messages, count, NULL);
  for (bool done = false; !failure && !done;)
    failure = transport->poll(transport->context, &done);
  require(!failure, failure);
}

/* The source is mostly untouched pages, which take no memory. */
static void send_to_self(const embq_transport *transport, size_t bytes) {
  char *sent = calloc(bytes, 1);
  char *received = calloc(bytes + 1, 1);
  require(sent && received, "no memory");
  for (size_t at = 0; at < bytes; at += 9999991)
    sent[at] = (char)(at % 127 + 1);
  sent[bytes - 1] = 1;
  exchange(transport,
           (embq_message[]){{.data = received, .bytes = bytes},
                            {.data = sent, .bytes = bytes, .is_send = true}},
           2);
  require(memcmp(sent, received, bytes) == 0 && !received[bytes], "the message differs");
  free(sent);
  free(received);
}

static void exit_in_a_child(const embq_transport *transport) {
  const pid_t child = fork();
  if (child == 0) {
    expect_failure(transport->start(transport->context, NULL, 0, NULL), "fork");
    transport->free(transport->context);
    exit(0);
  }
  int status;
  require(waitpid(child, &status, 0) == child && status == 0, "the child failed");
}

int main(void) {
  embq_transport transport = {.struct_size = sizeof transport};
  MPI_Comm world = MPI_COMM_WORLD;
  expect_failure(embq_mpi_transport(&transport, &world), "has not been started");
  const char *failure = embq_mpi_transport(&transport, NULL);
  require(!failure, failure);
  for (bool done = false; !done;)
    require(!transport.poll(transport.context, &done), "the communicator was not duplicated");
  exit_in_a_child(&transport);
  send_to_self(&transport, ((size_t)1 << 31) + 5);
  require(MPI_Finalize() == MPI_SUCCESS, "MPI did not end");
  expect_failure(transport.start(transport.context, NULL, 0, NULL), "finalized");
  transport.free(transport.context);
  expect_failure(embq_mpi_transport(&transport, NULL), "finalized");
  return 0;
}
