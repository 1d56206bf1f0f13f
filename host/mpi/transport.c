/* The MPI transport: an exchange is a set of nonblocking sends and receives. */
#include "embq/mpi.h"
#include "host/mpi/start.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* MPI counts are ints. */
#define MOST_PIECE_BYTES ((size_t)1 << 30)

enum tag { DATA, FAREWELL };

typedef struct mpi_link {
  MPI_Comm comm;
  MPI_Request *requests; /* at first, that of duplicating the communicator */
  int ranks;
  int count;
  int capacity;
  pid_t process;
  bool is_ready; /* its communicator has been duplicated */
  bool gave_up;
  char failure[MPI_MAX_ERROR_STRING + 16];
} mpi_link;

static const char *describe(mpi_link *link, int code) {
  if (code == MPI_SUCCESS)
    return NULL;
  char text[MPI_MAX_ERROR_STRING] = "";
  int length;
  (void)MPI_Error_string(code, text, &length);
  (void)snprintf(link->failure, sizeof link->failure, "MPI failed: %s", text);
  return link->failure;
}

static MPI_Request *add_request(mpi_link *link) {
  if (link->count == link->capacity) {
    const int capacity = 2 * link->capacity + 16;
    MPI_Request *grown = realloc(link->requests, (size_t)capacity * sizeof(MPI_Request));
    if (!grown)
      return NULL;
    link->requests = grown;
    link->capacity = capacity;
  }
  link->requests[link->count] = MPI_REQUEST_NULL;
  return &link->requests[link->count++];
}

static const char *post(mpi_link *link, const embq_message *message) {
  const char *failure = NULL;
  for (size_t done = 0; done < message->bytes && !failure; done += MOST_PIECE_BYTES) {
    const size_t left = message->bytes - done;
    const int bytes = (int)(left < MOST_PIECE_BYTES ? left : MOST_PIECE_BYTES);
    char *data = (char *)message->data + done;
    MPI_Request *request = add_request(link);
    if (!request)
      return "out of memory";
    failure = describe(
        link, message->is_send
                  ? MPI_Isend(data, bytes, MPI_BYTE, message->peer, DATA, link->comm, request)
                  : MPI_Irecv(data, bytes, MPI_BYTE, message->peer, DATA, link->comm, request));
  }
  return failure;
}

static const char *start(void *context, const embq_message *messages, int64_t count, void *stream) {
  (void)stream;
  mpi_link *link = context;
  if (!embq_mpi_is_running_in(link->process))
    return "MPI has been finalized, or this process is a fork of the rank";
  const char *failure = describe(link, MPI_Comm_set_errhandler(link->comm, MPI_ERRORS_RETURN));
  for (int64_t index = 0; index < count && !failure; index++)
    failure = post(link, &messages[index]);
  return failure;
}

static const char *poll_requests(void *context, bool *done) {
  mpi_link *link = context;
  int all_done = 0;
  const int code = MPI_Testall(link->count, link->requests, &all_done, MPI_STATUSES_IGNORE);
  *done = all_done;
  link->count = all_done ? 0 : link->count;
  link->is_ready |= all_done;
  int has_farewell = 0;
  if (code == MPI_SUCCESS && !all_done && link->is_ready &&
      MPI_Iprobe(MPI_ANY_SOURCE, FAREWELL, link->comm, &has_farewell, MPI_STATUS_IGNORE) ==
          MPI_SUCCESS &&
      has_farewell)
    return "another rank has given up";
  return describe(link, code);
}

/* So that the others need not wait for their timeout.
 * NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): nothing waits for a rank now */
static void say_farewell(const mpi_link *link) {
  for (int peer = 0; peer < link->ranks; peer++) {
    MPI_Request request;
    if (MPI_Isend(NULL, 0, MPI_BYTE, peer, FAREWELL, link->comm, &request) == MPI_SUCCESS)
      (void)MPI_Request_free(&request);
  }
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

/* MPI cannot call back a send, or a receive that has begun, so they are left as they are. */
static bool give_up(void *context) {
  mpi_link *link = context;
  link->gave_up = true;
  embq_mpi_never_finalize();
  if (link->is_ready && embq_mpi_is_running_in(link->process))
    say_farewell(link);
  return link->count == 0;
}

static void release(void *context) {
  mpi_link *link = context;
  if (link->count > 0) /* MPI may yet write to it */
    return;
  if (!link->gave_up && embq_mpi_is_running_in(link->process))
    (void)MPI_Comm_free(&link->comm);
  free(link->requests);
  free(link);
}

const char *embq_mpi_transport(embq_transport *transport, const void *mpi_comm) {
  if (!transport ||
      transport->struct_size < offsetof(embq_transport, free) + sizeof transport->free)
    return "transport is NULL, or its struct_size is not set";
  const char *failure = embq_mpi_require(!mpi_comm);
  if (failure)
    return failure;
  MPI_Comm given = mpi_comm ? *(const MPI_Comm *)mpi_comm : MPI_COMM_WORLD;
  int rank;
  int ranks;
  if (MPI_Comm_rank(given, &rank) != MPI_SUCCESS || MPI_Comm_size(given, &ranks) != MPI_SUCCESS)
    return "MPI does not know the communicator";
  mpi_link *link = calloc(1, sizeof *link);
  MPI_Request *request = link ? add_request(link) : NULL;
  if (!request || MPI_Comm_idup(given, &link->comm, request) != MPI_SUCCESS) {
    free(link ? link->requests : NULL);
    free(link);
    return "MPI could not duplicate the communicator";
  }
  link->process = getpid();
  link->ranks = ranks;
  const size_t size = transport->struct_size;
  memset(transport, 0, size);
  *transport =
      (embq_transport){size, link, rank, ranks, embq_cpu(), start, poll_requests, give_up, release};
  return NULL;
}
