#include "host/table/band_rounds.h"

#include "host/base/memory.h"
#include "host/comm/communicator.h"
#include "host/device/views.h"

#include <stdlib.h>

typedef struct rounds {
  const embq_band_work *work;
  embq_communicator *communicator;
  embq_band_step step;
  embq_band *bands; /* those that this rank has a piece of, in order */
  int64_t band_count;
  int64_t count;
  int64_t *marks; /* for each rank */
  void *slots;    /* the buffer again, on the communicator's device */
  embq_message *messages;
} rounds;

/* A rank's mark is the first round in which it is free. */
static void schedule(rounds *all, embq_band next) {
  const int64_t rows = next.pieces->kept.rows;
  next.step_rows = embq_min(rows, all->work->most_step_rows(&next, all->step.dim));
  for (int64_t index = 0; index < next.count; index++)
    next.first_round = embq_max(next.first_round, all->marks[next.pieces[index].rank]);
  next.end_round = next.first_round + embq_ceil_div(rows, next.step_rows);
  bool is_own = false;
  for (int64_t index = 0; index < next.count; index++) {
    all->marks[next.pieces[index].rank] = next.end_round;
    is_own |= next.pieces[index].rank == all->step.rank;
  }
  all->count = embq_max(all->count, next.end_round);
  if (is_own)
    all->bands[all->band_count++] = next;
}

static embq_status set_up(rounds *all, const embq_held_piece *pieces, int64_t count) {
  const int32_t ranks = all->communicator->transport.ranks;
  EMBQ_TRY_ALLOC(all->bands, embq_alloc_array(count, sizeof *all->bands));
  EMBQ_TRY_ALLOC(all->marks, embq_alloc_array(ranks, sizeof *all->marks));
  EMBQ_TRY_ALLOC(all->step.peers, embq_alloc_array(ranks, sizeof *all->step.peers));
  EMBQ_TRY_ALLOC(all->messages, embq_alloc_array(2 * (int64_t)ranks, sizeof *all->messages));
  for (int64_t first = 0, length; first < count; first += length) {
    length = embq_band_length(pieces + first, count - first, sizeof *pieces);
    if (pieces[first].region.columns < all->step.dim)
      schedule(all, (embq_band){pieces + first, .count = length});
  }
  int64_t most = 0;
  for (const embq_band *own = all->bands; own < all->bands + all->band_count; own++)
    most = embq_max(most, all->work->buffer_bytes(own, all->step.dim));
  EMBQ_TRY_ALLOC(all->step.buffer, embq_alloc_array(most, 1));
  return embq_memory_alloc(&all->slots, all->communicator->transport.device, (size_t)most);
}

/* From here on, a rank's mark is the last band in which it was seen. */
static void list_peers(rounds *all) {
  embq_band_step *step = &all->step;
  const int64_t seen = -1 - step->band->first_round;
  all->marks[step->rank] = seen;
  step->peer_count = 0;
  for (int64_t index = 0; index < step->band->count; index++) {
    const int32_t rank = step->band->pieces[index].rank;
    if (all->marks[rank] != seen)
      step->peers[step->peer_count++].rank = rank;
    all->marks[rank] = seen;
  }
}

/* Moves the bytes from `first` up to `end` into the slots, or out of them. */
static embq_status move(const rounds *all, const embq_scope *scope, int64_t first, int64_t end,
                        bool inwards) {
  if (end <= first)
    return EMBQ_OK;
  const int64_t bytes = end - first;
  const embq_view here = {
      (uint8_t *)all->step.buffer + first, 1, bytes, bytes, EMBQ_DTYPE_U8, embq_cpu()};
  const embq_view there = {
      (uint8_t *)all->slots + first, 1, bytes, bytes, EMBQ_DTYPE_U8, scope->device};
  return embq_copy_now(scope, inwards ? &here : &there, inwards ? &there : &here);
}

/* A rank with nothing to send still meets the others. */
static embq_status swap(const rounds *all, const embq_scope *scope) {
  embq_communicator *communicator = all->communicator;
  int64_t count = 0;
  int64_t ends[2] = {0}; /* of what is received, and of what is sent */
  for (int32_t index = 0; all->step.rows > 0 && index < all->step.peer_count; index++) {
    const embq_band_peer *peer = &all->step.peers[index];
    for (int is_send = 1; is_send >= 0; is_send--) {
      const embq_parcel parcel = is_send ? peer->sent : peer->received;
      if (parcel.bytes == 0)
        continue;
      all->messages[count++] = (embq_message){(uint8_t *)all->slots + parcel.offset,
                                              (size_t)parcel.bytes, peer->rank, is_send};
      ends[is_send] = embq_max(ends[is_send], parcel.offset + parcel.bytes);
    }
  }
  EMBQ_TRY(move(all, scope, 0, ends[true], true));
  EMBQ_TRY(embq_wait_for_neighbours(communicator));
  if (count == 0)
    return EMBQ_OK;
  EMBQ_TRY(embq_begin_exchange(communicator, scope, all->messages, count));
  EMBQ_TRY(embq_finish_exchange(communicator));
  EMBQ_TRY(embq_await_stream(communicator, scope));
  return move(all, scope, ends[true], ends[false], false);
}

static embq_status exchange(const rounds *all) {
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, all->communicator->transport.device, all->communicator->stream));
  return embq_leave(&scope, swap(all, &scope));
}

static void take_step(rounds *all, int64_t round) {
  embq_band_step *step = &all->step;
  const embq_band *end = all->bands + all->band_count;
  step->band += step->band < end && round == step->band->end_round;
  step->rows = 0;
  if (step->band == end || round < step->band->first_round)
    return;
  if (round == step->band->first_round)
    list_peers(all);
  step->first = (round - step->band->first_round) * step->band->step_rows;
  step->rows = embq_min(step->band->step_rows, step->band->pieces->kept.rows - step->first);
}

static embq_status run_rounds(rounds *all) {
  embq_communicator *communicator = all->communicator;
  all->step.band = all->bands;
  embq_status status = EMBQ_OK;
  for (int64_t round = 0; round < all->count; round++) {
    take_step(all, round);
    if (status == EMBQ_OK && all->step.rows > 0)
      status = all->work->prepare(&all->step);
    EMBQ_TRY(embq_communicator_agree(communicator, status));
    EMBQ_TRY(embq_break_if_failed(communicator, exchange(all)));
    /* Allocating may wait for other ranks' messages. */
    EMBQ_TRY(embq_communicator_agree(communicator, EMBQ_OK));
    status = all->step.rows > 0 ? all->work->finish(&all->step) : EMBQ_OK;
  }
  return embq_communicator_agree(communicator, status);
}

static void free_slots(const rounds *all) {
  embq_communicator *communicator = all->communicator;
  embq_scope scope;
  if (!all->slots ||
      embq_enter(&scope, communicator->transport.device, communicator->stream) != EMBQ_OK)
    return;
  if (embq_memory_is_idle(communicator, &scope))
    scope.backend->device->free(all->slots);
  (void)embq_leave(&scope, EMBQ_OK);
}

embq_status embq_run_band_rounds(const embq_band_work *work, const embq_held_piece *pieces,
                                 int64_t count, int64_t dim, embq_communicator *communicator,
                                 const embq_table_options *options, void *stream,
                                 embq_status status) {
  rounds all = {work, communicator,
                .step = {options, stream, communicator->transport.rank, .dim = dim}};
  status = embq_communicator_agree(communicator,
                                   status == EMBQ_OK ? set_up(&all, pieces, count) : status);
  if (status == EMBQ_OK)
    status = run_rounds(&all);
  const embq_saved_error error = embq_save_error();
  free_slots(&all);
  free(all.bands);
  free(all.marks);
  free(all.step.peers);
  free(all.step.buffer);
  free(all.messages);
  embq_restore_error(&error);
  return status;
}
