/* Small collectives over host memory. They go through rank 0, so they connect no other pairs. */
#include "host/base/sizes.h"
#include "host/comm/communicator.h"

#include <stdio.h>

/* It is in every fingerprint, so that releases whose messages differ refuse each other. */
#define PROTOCOL_VERSION UINT64_C(1)

static embq_status copy_slot(const embq_communicator *communicator, const embq_scope *scope,
                             int32_t slot, void *host, int64_t bytes, bool to_host) {
  uint8_t *there = communicator->slots + slot * communicator->slot_bytes;
  return to_host ? embq_download(scope, there, bytes, host)
                 : embq_upload(scope, host, bytes, there);
}

/* Rank 0 sends its slot to every rank, or gets theirs. */
static embq_status exchange_slots(embq_communicator *communicator, const embq_scope *scope,
                                  int64_t bytes, bool gathers) {
  const bool is_root = communicator->transport.rank == 0;
  const int32_t count = is_root ? communicator->transport.ranks - 1 : 1;
  for (int32_t index = 0; index < count; index++) {
    const int32_t peer = is_root ? index + 1 : 0;
    communicator->messages[index] =
        (embq_message){communicator->slots + (gathers ? peer : 0) * communicator->slot_bytes,
                       (size_t)bytes, peer, is_root != gathers};
  }
  EMBQ_TRY(embq_wait_for_neighbours(communicator));
  EMBQ_TRY(embq_begin_exchange(communicator, scope, communicator->messages, count));
  EMBQ_TRY(embq_finish_exchange(communicator));
  return embq_await_stream(communicator, scope);
}

static embq_status broadcast_piece(embq_communicator *communicator, const embq_scope *scope,
                                   uint8_t *data, int64_t bytes) {
  const bool is_root = communicator->transport.rank == 0;
  if (is_root)
    EMBQ_TRY(copy_slot(communicator, scope, 0, data, bytes, false));
  EMBQ_TRY(exchange_slots(communicator, scope, bytes, false));
  return is_root ? EMBQ_OK : copy_slot(communicator, scope, 0, data, bytes, true);
}

static embq_status gather_piece(embq_communicator *communicator, const embq_scope *scope,
                                uint8_t *own, int64_t bytes, uint8_t *all, int64_t stride) {
  const bool is_root = communicator->transport.rank == 0;
  EMBQ_TRY(copy_slot(communicator, scope, 0, own, bytes, false));
  EMBQ_TRY(exchange_slots(communicator, scope, bytes, true));
  for (int32_t rank = 0; is_root && rank < communicator->transport.ranks; rank++)
    EMBQ_TRY(copy_slot(communicator, scope, rank, all + rank * stride, bytes, true));
  return EMBQ_OK;
}

static embq_status check_memory(const embq_communicator *communicator, const void *own,
                                size_t bytes, const void *all, bool gathers) {
  if (bytes > 0 && (!own || (gathers && !all && communicator->transport.rank == 0)))
    return EMBQ_FAIL_ARGUMENT("there are %zu bytes to move, and no memory for them", bytes);
  return EMBQ_OK;
}

static embq_status run_collective(embq_communicator *communicator, uint8_t *own, size_t bytes,
                                  uint8_t *all, bool gathers) {
  EMBQ_REQUIRE(communicator);
  EMBQ_TRY(embq_check_unbroken(communicator));
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, communicator->transport.device, communicator->stream));
  embq_status status = check_memory(communicator, own, bytes, all, gathers);
  for (size_t done = 0; done < bytes && status == EMBQ_OK;
       done += (size_t)communicator->slot_bytes) {
    const int64_t piece = embq_min(communicator->slot_bytes, (int64_t)(bytes - done));
    status = gathers ? gather_piece(communicator, &scope, own + done, piece,
                                    all ? all + done : NULL, (int64_t)bytes)
                     : broadcast_piece(communicator, &scope, own + done, piece);
  }
  return embq_leave(&scope, embq_break_if_failed(communicator, status));
}

embq_status embq_communicator_broadcast(embq_communicator *communicator, void *data, size_t bytes) {
  return run_collective(communicator, data, bytes, NULL, false);
}

embq_status embq_communicator_gather(embq_communicator *communicator, const void *own, size_t bytes,
                                     void *all) {
  return run_collective(communicator, (uint8_t *)own, bytes, all, true);
}

static embq_vote count_votes(const embq_communicator *communicator, const char *what) {
  const embq_vote *votes = communicator->votes;
  const int32_t ranks = communicator->transport.ranks;
  for (int32_t rank = 0; rank < ranks; rank++)
    if (votes[rank].status != EMBQ_OK)
      return votes[rank];
  embq_vote verdict = {0};
  for (int32_t rank = 1; rank < ranks && verdict.status == EMBQ_OK; rank++) {
    if (votes[rank].fingerprint != votes->fingerprint) {
      verdict = (embq_vote){.status = EMBQ_ERROR_ARGUMENT, .rank = rank};
      (void)snprintf(verdict.message, sizeof verdict.message, "it and rank 0 have different %s",
                     what);
    }
  }
  return verdict;
}

embq_status embq_agree_on(embq_communicator *communicator, embq_status status, uint64_t fingerprint,
                          const char *what) {
  const embq_saved_error own_error = embq_save_error();
  embq_vote vote = {fingerprint + PROTOCOL_VERSION, status, communicator->transport.rank, ""};
  if (status != EMBQ_OK)
    (void)snprintf(vote.message, sizeof vote.message, "%.*s", EMBQ_VOTE_MESSAGE_BYTES - 1,
                   own_error.text);
  embq_status outcome =
      embq_communicator_gather(communicator, &vote, sizeof vote, communicator->votes);
  if (outcome == EMBQ_OK && communicator->transport.rank == 0)
    vote = count_votes(communicator, what);
  if (outcome == EMBQ_OK)
    outcome = embq_communicator_broadcast(communicator, &vote, sizeof vote);
  if (status != EMBQ_OK) {
    embq_restore_error(&own_error);
    return status;
  }
  if (outcome != EMBQ_OK || vote.status == EMBQ_OK)
    return outcome;
  return EMBQ_FAIL((embq_status)vote.status, "rank %d: %.*s", vote.rank, EMBQ_VOTE_MESSAGE_BYTES,
                   vote.message);
}

embq_status embq_communicator_agree(embq_communicator *communicator, embq_status status) {
  EMBQ_REQUIRE(communicator);
  return embq_agree_on(communicator, status, 0, "calls in progress");
}
