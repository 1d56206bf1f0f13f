/* The transport between threads of one process. A sender leaves its message in view, and the
 * receiver copies it straight into place. */
#include "embq/plan.h"
#include "host/base/memory.h"
#include "host/comm/communicator.h"
#include "host/threads/lock.h"

#include <stdlib.h>

typedef struct rank_state {
  struct meeting *meeting;
  /* Held for reading by a peer that copies from this rank, so that it cannot leave meanwhile. */
  embq_lock lock;
  const embq_message *messages;
  atomic_bool *delivered;
  int64_t count;
  int64_t capacity;
  bool has_left;
} rank_state;

typedef struct meeting {
  _Atomic int32_t users;
  int32_t ranks;
  rank_state states[];
} meeting;

static const char *start(void *context, const embq_message *messages, int64_t count, void *stream) {
  (void)stream;
  rank_state *self = context;
  embq_lock_briefly(&self->lock, EMBQ_TO_WRITE);
  atomic_bool *delivered =
      embq_grow_array(self->delivered, sizeof *delivered, count, &self->capacity);
  if (delivered) {
    self->delivered = memset(delivered, 0, (size_t)count * sizeof *delivered);
    self->messages = messages;
    self->count = count;
  }
  embq_lock_release(&self->lock);
  return delivered ? NULL : "out of memory";
}

static const char *receive(rank_state *self, int64_t index, rank_state *peer) {
  const int32_t rank = (int32_t)(self - self->meeting->states);
  const embq_message *wanted = &self->messages[index];
  for (int64_t other = 0; other < peer->count; other++) {
    /* A peer whose messages are all delivered may have freed them. */
    if (peer->delivered[other] || !peer->messages[other].is_send ||
        peer->messages[other].peer != rank)
      continue;
    if (peer->messages[other].bytes != wanted->bytes)
      return "a message has another size at its other end, so the ranks made different calls";
    memcpy(wanted->data, peer->messages[other].data, wanted->bytes);
    self->delivered[index] = peer->delivered[other] = true;
    return NULL;
  }
  return NULL;
}

static const char *advance(rank_state *self, int64_t index) {
  const embq_message *message = &self->messages[index];
  rank_state *peer = &self->meeting->states[message->peer];
  embq_lock_briefly(&peer->lock, EMBQ_TO_READ);
  const char *failure = NULL;
  if (peer->has_left && !self->delivered[index])
    failure = "another rank has given up, or has freed its communicator";
  else if (!message->is_send)
    failure = receive(self, index, peer);
  embq_lock_release(&peer->lock);
  return failure;
}

static void withdraw(rank_state *self, bool leaves) {
  embq_lock_briefly(&self->lock, EMBQ_TO_WRITE);
  self->count = 0;
  self->has_left = leaves;
  embq_lock_release(&self->lock);
}

static const char *poll_messages(void *context, bool *done) {
  rank_state *self = context;
  *done = true;
  for (int64_t index = 0; index < self->count; index++) {
    if (self->delivered[index])
      continue;
    const char *failure = advance(self, index);
    if (failure)
      return failure;
    *done &= self->delivered[index];
  }
  if (*done)
    withdraw(self, false);
  return NULL;
}

static bool give_up(void *context) {
  withdraw(context, true);
  return true;
}

static void leave(void *context) {
  meeting *all = ((rank_state *)context)->meeting;
  withdraw(context, true);
  if (--all->users > 0)
    return;
  for (int32_t rank = 0; rank < all->ranks; rank++)
    free(all->states[rank].delivered);
  free(all);
}

embq_status embq_communicator_create_threads(embq_communicator **communicators, int32_t ranks,
                                             const embq_communicator_options *options) {
  EMBQ_REQUIRE(communicators);
  if (ranks < 1 || ranks > EMBQ_MAX_RANKS)
    return EMBQ_FAIL_ARGUMENT("there are 1 to %d ranks, not %d", EMBQ_MAX_RANKS, ranks);
  memset(communicators, 0, (size_t)ranks * sizeof(embq_communicator *));
  meeting *all;
  EMBQ_TRY_ALLOC(all, embq_alloc_array(1, (int64_t)(sizeof *all + ranks * sizeof *all->states)));
  all->users = all->ranks = ranks;
  for (int32_t rank = 0; rank < ranks; rank++)
    all->states[rank].meeting = all;
  embq_status status = EMBQ_OK;
  for (int32_t rank = 0; rank < ranks; rank++) {
    const embq_transport transport = {sizeof transport,
                                      &all->states[rank],
                                      rank,
                                      ranks,
                                      embq_cpu(),
                                      start,
                                      poll_messages,
                                      give_up,
                                      leave};
    const embq_status made = embq_communicator_create(&communicators[rank], &transport, options);
    status = status == EMBQ_OK ? made : status;
  }
  for (int32_t rank = 0; rank < ranks && status != EMBQ_OK; rank++) {
    embq_communicator_free(communicators[rank]);
    communicators[rank] = NULL;
  }
  return status;
}
