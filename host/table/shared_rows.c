/* The ranks go in rounds, in each of which a rank works on a step of at most one band. Bands with
 * no rank in common go side by side. */
#include "host/table/shared_rows.h"

#include "host/base/memory.h"
#include "host/comm/communicator.h"
#include "host/device/views.h"
#include "host/quantize/observer.h"
#include "host/table/table_write.h"

#include <stdlib.h>

enum { MOST_STEP_ROWS = 1 << 17, LEAST_STEP_ROWS = 64, STEP_RANGES = 1 << 20 };

typedef struct band {
  const embq_held_piece *pieces;
  int64_t count;
  int64_t step_rows;
  int64_t first_round;
  int64_t end_round;
} band;

typedef struct merging {
  embq_communicator *communicator;
  const embq_table_options *options;
  void *stream;
  band *bands; /* those that this rank has a piece of, in order */
  int64_t band_count;
  int64_t rounds;
  int64_t *marks; /* for each rank */
  int32_t *peers; /* the other ranks of the current band */
  int32_t peer_count;
  embq_observed *ranges; /* on the host: a step of its own, and then one for each peer */
  embq_view slots;       /* the same on the communicator's device */
  embq_message *messages;
} merging;

typedef struct step {
  const band *band;
  int64_t first; /* within the band */
  int64_t rows;  /* 0 if this rank has nothing to do in the round */
} step;

/* A rank's mark is the first round in which it is free. */
static void schedule(merging *work, band next) {
  next.step_rows =
      embq_min(next.pieces->region.rows,
               embq_max(LEAST_STEP_ROWS, embq_min(MOST_STEP_ROWS, STEP_RANGES / next.count)));
  for (int64_t index = 0; index < next.count; index++)
    next.first_round = embq_max(next.first_round, work->marks[next.pieces[index].rank]);
  next.end_round = next.first_round + embq_ceil_div(next.pieces->region.rows, next.step_rows);
  bool is_own = false;
  for (int64_t index = 0; index < next.count; index++) {
    work->marks[next.pieces[index].rank] = next.end_round;
    is_own |= next.pieces[index].table != NULL;
  }
  work->rounds = embq_max(work->rounds, next.end_round);
  if (is_own)
    work->bands[work->band_count++] = next;
}

static embq_status set_up(merging *work, const embq_held_piece *pieces, int64_t count,
                          int64_t dim) {
  const int32_t ranks = work->communicator->transport.ranks;
  EMBQ_TRY_ALLOC(work->bands, embq_alloc_array(count, sizeof *work->bands));
  EMBQ_TRY_ALLOC(work->marks, embq_alloc_array(ranks, sizeof *work->marks));
  EMBQ_TRY_ALLOC(work->peers, embq_alloc_array(ranks, sizeof *work->peers));
  EMBQ_TRY_ALLOC(work->messages, embq_alloc_array(2 * (int64_t)ranks, sizeof *work->messages));
  for (int64_t first = 0, length; first < count; first += length) {
    length = embq_band_length(pieces + first, count - first, sizeof *pieces);
    if (pieces[first].region.columns < dim)
      schedule(work, (band){pieces + first, .count = length});
  }
  int64_t most = 0;
  for (const band *own = work->bands; own < work->bands + work->band_count; own++)
    most = embq_max(most, own->step_rows * own->count);
  EMBQ_TRY_ALLOC(work->ranges, embq_alloc_array(most, sizeof *work->ranges));
  work->slots = embq_ranges_view(NULL, most, work->communicator->transport.device);
  return embq_memory_alloc(&work->slots.data, work->slots.device,
                           (size_t)most * sizeof *work->ranges);
}

/* From here on, a rank's mark is the last band in which it was seen. */
static void list_peers(merging *work, const band *current) {
  const int64_t seen = -1 - current->first_round;
  work->marks[work->communicator->transport.rank] = seen;
  work->peer_count = 0;
  for (int64_t index = 0; index < current->count; index++) {
    const int32_t rank = current->pieces[index].rank;
    if (work->marks[rank] != seen)
      work->peers[work->peer_count++] = rank;
    work->marks[rank] = seen;
  }
}

static void merge(embq_observed *ranges, const embq_observed *others, int64_t rows) {
  for (int64_t row = 0; row < rows; row++) {
    const embq_range range = embq_extend_range(embq_range_of(ranges[row]), others[row].least);
    ranges[row] = embq_ends_of(embq_extend_range(range, others[row].greatest));
  }
}

static embq_status measure(const merging *work, const embq_held_piece *piece, step now,
                           embq_observed *ranges) {
  const embq_observer_settings any_finite = {sizeof any_finite, .format = EMBQ_FORMAT_FP32};
  const embq_view values = embq_slice_rows(&piece->values, now.first, now.rows);
  const int64_t first_row = piece->region.first_row + now.first;
  embq_observer *observer;
  EMBQ_TRY(embq_observer_create(&observer, first_row, now.rows, values.device, &any_finite));
  embq_status status = embq_observe(observer, NULL, &values, work->stream);
  if (status == EMBQ_OK)
    status = embq_side_array_fetch(&observer->array, first_row, now.rows, ranges);
  embq_observer_free(observer);
  return status;
}

static embq_status measure_own(const merging *work, step now) {
  embq_observed *target = work->ranges;
  for (int64_t index = 0; now.rows > 0 && index < now.band->count; index++) {
    if (!now.band->pieces[index].table)
      continue;
    EMBQ_TRY(measure(work, &now.band->pieces[index], now, target));
    merge(work->ranges, target, target == work->ranges ? 0 : now.rows);
    target = work->ranges + now.rows;
  }
  return EMBQ_OK;
}

/* A rank with nothing to send still meets the others. */
static embq_status swap(const merging *work, const embq_scope *scope, int64_t rows) {
  embq_communicator *communicator = work->communicator;
  const int32_t peers = rows > 0 ? work->peer_count : 0;
  embq_observed *slots = work->slots.data;
  embq_view here = embq_ranges_view(work->ranges, rows, embq_cpu());
  embq_view there = embq_ranges_view(slots, rows, scope->device);
  if (peers > 0)
    EMBQ_TRY(embq_copy_now(scope, &here, &there));
  const size_t bytes = (size_t)rows * sizeof *slots;
  for (int64_t index = 0; index < peers; index++) {
    work->messages[2 * index] = (embq_message){slots, bytes, work->peers[index], true};
    work->messages[2 * index + 1] =
        (embq_message){slots + (1 + index) * rows, bytes, work->peers[index], false};
  }
  EMBQ_TRY(embq_wait_for_neighbours(communicator));
  if (peers == 0)
    return EMBQ_OK;
  EMBQ_TRY(embq_begin_exchange(communicator, scope, work->messages, 2 * (int64_t)peers));
  EMBQ_TRY(embq_finish_exchange(communicator));
  EMBQ_TRY(embq_await_stream(communicator, scope));
  here.rows = there.rows = (1 + peers) * rows;
  EMBQ_TRY(embq_copy_now(scope, &there, &here));
  for (int64_t index = 1; index <= peers; index++)
    merge(work->ranges, work->ranges + index * rows, rows);
  return EMBQ_OK;
}

static embq_status merge_with_peers(const merging *work, int64_t rows) {
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, work->slots.device, work->communicator->stream));
  return embq_leave(&scope, swap(work, &scope, rows));
}

static embq_status prefer_observed(const merging *work, const embq_held_piece *piece, step now) {
  embq_observer *observer = work->options->observer;
  const int64_t first_row = piece->region.first_row + now.first;
  const embq_observed *unused;
  EMBQ_TRY(embq_observer_lock(observer));
  const embq_status status = embq_observed_ranges(
      observer, work->options->format, piece->table->device, first_row, now.rows, &unused);
  embq_observer_unlock(observer);
  EMBQ_TRY(status);
  embq_observed *seen = work->ranges + now.rows;
  EMBQ_TRY(embq_side_array_fetch(&observer->array, first_row, now.rows, seen));
  for (int64_t row = 0; row < now.rows; row++)
    work->ranges[row] = embq_is_observed(seen[row]) ? seen[row] : work->ranges[row];
  return EMBQ_OK;
}

static embq_status write_step(const merging *work, const embq_held_piece *piece, step now) {
  if (embq_is_meta(piece->table->device))
    return EMBQ_OK;
  if (work->options->observer)
    EMBQ_TRY(prefer_observed(work, piece, now));
  embq_table_options options = *work->options;
  const embq_observer_settings settings = {sizeof settings, .format = options.format};
  const embq_device device = piece->table->device;
  options.first_row = piece->region.first_row + now.first;
  EMBQ_TRY(embq_observer_create(&options.observer, options.first_row, now.rows, device, &settings));
  const embq_view source = embq_ranges_view(work->ranges, now.rows, embq_cpu());
  const embq_view target =
      embq_ranges_view(embq_observer_ranges(options.observer), now.rows, device);
  const embq_view values = embq_slice_rows(&piece->values, now.first, now.rows);
  embq_status status = embq_copy(&source, &target, work->stream);
  if (status == EMBQ_OK)
    status = embq_table_write_values(piece->table, now.first, &values, &options, work->stream);
  embq_observer_free(options.observer);
  piece->table->has_values = now.first + now.rows == piece->region.rows;
  return status;
}

static embq_status write_own(const merging *work, step now) {
  for (int64_t index = 0; now.rows > 0 && index < now.band->count; index++)
    if (now.band->pieces[index].table)
      EMBQ_TRY(write_step(work, &now.band->pieces[index], now));
  return EMBQ_OK;
}

static embq_status run_rounds(merging *work) {
  embq_communicator *communicator = work->communicator;
  const band *current = work->bands;
  const band *end = work->bands + work->band_count;
  embq_status status = EMBQ_OK;
  for (int64_t round = 0; round < work->rounds; round++) {
    current += current < end && round == current->end_round;
    step now = {.band = current};
    if (current < end && round == current->first_round)
      list_peers(work, current);
    if (current < end && round >= current->first_round) {
      now.first = (round - current->first_round) * current->step_rows;
      now.rows = embq_min(current->step_rows, current->pieces->region.rows - now.first);
    }
    EMBQ_TRY(
        embq_communicator_agree(communicator, status == EMBQ_OK ? measure_own(work, now) : status));
    EMBQ_TRY(embq_break_if_failed(communicator, merge_with_peers(work, now.rows)));
    /* Allocating may wait for other ranks' messages. */
    EMBQ_TRY(embq_communicator_agree(communicator, EMBQ_OK));
    status = write_own(work, now);
  }
  return embq_communicator_agree(communicator, status);
}

static void free_slots(const merging *work) {
  embq_communicator *communicator = work->communicator;
  embq_scope scope;
  if (!work->slots.data || embq_enter(&scope, work->slots.device, communicator->stream) != EMBQ_OK)
    return;
  if (embq_memory_is_idle(communicator, &scope))
    scope.backend->device->free(work->slots.data);
  (void)embq_leave(&scope, EMBQ_OK);
}

embq_status embq_quantize_shared_rows(const embq_held_piece *pieces, int64_t count, int64_t dim,
                                      embq_communicator *communicator,
                                      const embq_table_options *options, void *stream,
                                      embq_status status) {
  merging work = {communicator, options, .stream = stream};
  status = embq_communicator_agree(communicator,
                                   status == EMBQ_OK ? set_up(&work, pieces, count, dim) : status);
  if (status == EMBQ_OK)
    status = run_rounds(&work);
  const embq_saved_error error = embq_save_error();
  free_slots(&work);
  free(work.bands);
  free(work.marks);
  free(work.peers);
  free(work.ranges);
  free(work.messages);
  embq_restore_error(&error);
  return status;
}
