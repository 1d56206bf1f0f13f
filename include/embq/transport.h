/* Transports: the functions that move bytes between ranks. NCCL, MPI and threads each fill in
 * this table, and so can a program. */
#ifndef EMBQ_TRANSPORT_H
#define EMBQ_TRANSPORT_H

#include "embq/device.h"

#ifdef __cplusplus
extern "C" {
#endif

/* How long a rank waits for another, unless it is given a timeout. */
#define EMBQ_DEFAULT_TIMEOUT_MS 300000

typedef struct embq_message {
  void *data;   /* on the transport's device */
  size_t bytes; /* never 0, and the same at both ends */
  int32_t peer; /* never this rank */
  bool is_send;
} embq_message;

/* Each function is called with the device current, by one thread at a time, and none should wait
 * for a peer: embq keeps the deadline. Those that return a text return NULL for success, or else
 * a message that lives until the next call. After a failure only `abort` and `free` are called. */
typedef struct embq_transport {
  size_t struct_size;
  void *context;
  int32_t rank;
  int32_t ranks;
  embq_device device;

  /* Starts all the messages. At most one goes each way between two ranks. The array stays unchanged
   * until `poll` says done, and nothing else is started until then. */
  const char *(*start)(void *context, const embq_message *messages, int64_t count, void *stream);

  /* Makes progress, and says whether the messages are done: on the CPU delivered, and on a GPU
   * queued in their stream. Before the first start it says whether the transport is ready. It is
   * also called while embq waits for a GPU, to learn of failures. */
  const char *(*poll)(void *context, bool *done);

  /* Optional. Gives up, and returns whether the messages' memory will now be left alone. If not,
   * embq never frees that memory while it may be in use. */
  bool (*abort)(void *context);

  /* Optional. */
  void (*free)(void *context);
} embq_transport;

#ifdef __cplusplus
}
#endif
#endif
