/* A communicator's insides: exchanges with a deadline. The functions that take a scope need it to
 * be on the communicator's device, and break the communicator if they fail. */
#ifndef EMBQ_RUNTIME_RANKS_COMMUNICATOR_H
#define EMBQ_RUNTIME_RANKS_COMMUNICATOR_H

#include "embq/communicator.h"
#include "host/base/error.h"
#include "host/runtime/scope.h"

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
};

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

/* Waits for an event of its GPU. On the CPU there is nothing to wait for. */
embq_status embq_await_event(embq_communicator *communicator, const embq_scope *scope, void *event);

/* The same for all that the scope's stream has now, which it marks with `event`. */
embq_status embq_await_stream(embq_communicator *communicator, const embq_scope *scope,
                              void *event);

/* Whether memory that was last used before `event` can be freed. It waits if it must. */
bool embq_memory_is_idle(embq_communicator *communicator, const embq_scope *scope, void *event);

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
