/* A communicator's insides: exchanges with a deadline. The functions that take a scope need it to
 * be on the communicator's device, and break the communicator if they fail. */
#ifndef EMBQ_COMM_COMMUNICATOR_H
#define EMBQ_COMM_COMMUNICATOR_H

#include "embq/communicator.h"
#include "host/base/error.h"
#include "host/comm/neighbours.h"
#include "host/device/scope.h"

#include <stdatomic.h>

struct embq_communicator {
  _Atomic int64_t references;
  embq_transport transport;
  int64_t timeout_ms;
  bool is_broken;
  bool may_touch_memory; /* its transport could not be stopped */
  embq_saved_error failure;

  /* For the collectives. It is all allocated at first, so that they cannot fail alone. */
  uint8_t *slots; /* on the device: one for each rank */
  int64_t slot_bytes;
  embq_message *messages;
  struct embq_vote *votes;
  void *stream;
  void *event;
  void *last_exchange; /* an event after the latest lookup's messages, in whichever stream */
  _Atomic uint32_t *broken_flag; /* pinned, for kernels to read; NULL until one needs it */
  embq_neighbours *neighbours;   /* NULL unless embq started its NCCL */
};

embq_status embq_check_rank(int32_t rank, int32_t ranks);
embq_status embq_read_timeout(const embq_communicator_options *options, int64_t *timeout_ms);

embq_communicator *embq_communicator_retain(embq_communicator *communicator);

/* Fails, with what broke it, if it is broken. */
embq_status embq_check_unbroken(const embq_communicator *communicator);

/* Passes `status` through. A failure breaks it, since this rank will not keep step. */
embq_status embq_break_if_failed(embq_communicator *communicator, embq_status status);

embq_status embq_begin_exchange(embq_communicator *communicator, const embq_scope *scope,
                                const embq_message *messages, int64_t count);

/* Polls until the messages are delivered, or on a GPU queued. */
embq_status embq_finish_exchange(embq_communicator *communicator);

/* On a GPU: a word that is set once it is broken, and before its transport is aborted. */
embq_status embq_get_broken_flag(embq_communicator *communicator, const embq_scope *scope,
                                 const uint32_t **flag);

/* Puts the stream `to` after the work that `from` has now. */
embq_status embq_hand_over(const embq_scope *scope, void *event, void *from, void *to);

enum { EMBQ_EXCHANGE_EVENTS = 2 };

typedef embq_status embq_exchanging(void *context, embq_communicator *communicator,
                                    const embq_scope *scope);

/* Has `work` queued in order with the scope's stream. NCCL launches from a thread of its own, to
 * which CUDA's per-thread stream is another stream, so for that it takes the communicator's. */
embq_status embq_in_shared_stream(embq_communicator *communicator, const embq_scope *scope,
                                  void *const events[EMBQ_EXCHANGE_EVENTS], embq_exchanging *work,
                                  void *context);

/* Waits for those of its ranks that are threads of this process. */
embq_status embq_wait_for_neighbours(embq_communicator *communicator);

/* The next two functions wait for its GPU, if it has one: for all that the scope's stream has now,
 * and for the messages of all its lookups. */
embq_status embq_await_stream(embq_communicator *communicator, const embq_scope *scope);
embq_status embq_await_lookups(embq_communicator *communicator, const embq_scope *scope);

/* Whether its messages' memory can be freed, and on a GPU any memory. It waits if it must. */
bool embq_memory_is_idle(embq_communicator *communicator, const embq_scope *scope);

enum { EMBQ_VOTE_MESSAGE_BYTES = 1000 };

typedef struct embq_vote {
  uint64_t fingerprint;
  int32_t status;
  int32_t rank;
  char message[EMBQ_VOTE_MESSAGE_BYTES];
} embq_vote;

/* embq_communicator_agree, which also fails unless all ranks have one fingerprint. `what` names
 * what that was taken of. */
embq_status embq_agree_on(embq_communicator *communicator, embq_status status, uint64_t fingerprint,
                          const char *what);

#endif
