/* Quantizing a table whose shards lie on several ranks. Those that share rows first merge the
 * rows' ranges, and each then quantizes its columns within the whole row's range. */
#include "embq/publish.h"
#include "host/base/fingerprint.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/comm/communicator.h"
#include "host/device/views.h"
#include "host/quantize/observer.h"
#include "host/table/table.h"

#include <stdlib.h>

enum { PIECE_ROWS = 1 << 17 };

typedef struct quantizing {
  embq_communicator *communicator;
  void *stream;
  embq_float_shard shard;
  embq_table_options options;
  embq_region own;      /* all zeros if it has none */
  embq_region *regions; /* each rank's */
  embq_region *tiles;   /* the distinct ones, in order */
  int64_t tile_count;
  int32_t *peers; /* the ranks that have other columns of its rows */
  int32_t peer_count;
  int64_t most_shared_rows; /* on any rank */
  embq_observer *merged;
  embq_observed *ranges; /* on the host: a piece of its own, and then one for each peer */
  embq_view slots;       /* the same on the communicator's device */
  embq_message *messages;
  embq_shard *shards;
} quantizing;

static embq_status read_arguments(quantizing *work, const embq_float_shard *shard,
                                  const embq_table_options *options, uint64_t *fingerprint) {
  EMBQ_REQUIRE(shard);
  embq_float_shard *ours = &work->shard;
  EMBQ_TRY(embq_struct_read(ours, sizeof *ours, shard, "shard"));
  EMBQ_TRY(embq_struct_read(&work->options, sizeof work->options, options, "options"));
  work->options.struct_size = sizeof work->options;
  const embq_table_options on_meta = {sizeof on_meta, work->options.format, .device = embq_meta()};
  size_t unused;
  EMBQ_TRY(embq_table_memory_size(ours->rows, ours->dim, &on_meta, &unused, NULL));
  embq_view *values = &ours->values;
  if (values->dtype != EMBQ_DTYPE_NONE)
    EMBQ_TRY(embq_check_view(values, "values", EMBQ_ANY_FLOAT, values));
  if (values->dtype && values->rows > 0 && values->columns > 0 && !embq_is_meta(values->device)) {
    work->own = (embq_region){ours->first_row, values->rows, ours->first_column, values->columns};
    EMBQ_TRY(embq_check_region(&work->own, ours->rows, ours->dim));
  }
  const int32_t ranks = work->communicator->transport.ranks;
  EMBQ_TRY_ALLOC(work->regions, embq_alloc_array(ranks, sizeof *work->regions));
  EMBQ_TRY_ALLOC(work->tiles, embq_alloc_array(ranks, sizeof *work->tiles));
  EMBQ_TRY_ALLOC(work->peers, embq_alloc_array(ranks, sizeof *work->peers));
  EMBQ_TRY_ALLOC(work->shards, embq_alloc_array(ranks, sizeof *work->shards));
  embq_mix(fingerprint, ours->rows);
  embq_mix(fingerprint, ours->dim);
  embq_mix(fingerprint, work->options.format);
  embq_mix(fingerprint, work->options.method);
  embq_mix_text(fingerprint, work->options.name ? work->options.name : "");
  return EMBQ_OK;
}

static embq_status survey(quantizing *work) {
  embq_row_shape shape;
  EMBQ_TRY(embq_make_row_shape(work->options.format, work->shard.dim, &shape));
  for (int32_t rank = 0; rank < work->communicator->transport.ranks; rank++) {
    const embq_region *region = &work->regions[rank];
    int64_t tile = 0;
    while (tile < work->tile_count && !embq_same_region(&work->tiles[tile], region))
      tile++;
    if (region->rows > 0 && tile == work->tile_count)
      work->tiles[work->tile_count++] = *region;
    if (region->columns == shape.dim || region->rows == 0 || !embq_uses_ranges(shape.encoding))
      continue;
    if (work->options.method == EMBQ_METHOD_MSE)
      return EMBQ_FAIL_ARGUMENT("the mse method needs whole rows, and rank %d has only some "
                                "columns; use minmax, or shard by row",
                                (int)rank);
    work->most_shared_rows = embq_max(work->most_shared_rows, region->rows);
    if (work->own.rows > 0 && region->first_row == work->own.first_row &&
        region->first_column != work->own.first_column)
      work->peers[work->peer_count++] = rank;
  }
  return work->tile_count == 0
             ? EMBQ_OK
             : embq_sort_tiling(work->tiles, work->tile_count, sizeof *work->tiles,
                                work->shard.rows, shape.dim, EMBQ_ERROR_ARGUMENT);
}

static embq_status find_own_ranges(quantizing *work) {
  const embq_observer_settings any_finite = {sizeof any_finite, .format = EMBQ_FORMAT_FP32};
  const embq_view *values = &work->shard.values;
  const embq_observed *unused;
  embq_observer_lock(work->options.observer);
  const embq_status status =
      embq_observed_ranges(work->options.observer, work->options.format, values->device,
                           work->own.first_row, work->own.rows, &unused);
  embq_observer_unlock(work->options.observer);
  EMBQ_TRY(status);
  EMBQ_TRY(embq_observer_create(&work->merged, work->own.first_row, work->own.rows, values->device,
                                &any_finite));
  EMBQ_TRY(embq_observe(work->merged, NULL, values, work->stream));
  work->merged->settings.format = work->options.format;
  const int64_t count = embq_min(PIECE_ROWS, work->own.rows) * (1 + work->peer_count);
  EMBQ_TRY_ALLOC(work->ranges, embq_alloc_array(count, sizeof *work->ranges));
  EMBQ_TRY_ALLOC(work->messages,
                 embq_alloc_array(2 * (int64_t)work->peer_count, sizeof *work->messages));
  work->slots = embq_ranges_view(NULL, count, work->communicator->transport.device);
  return embq_memory_alloc(&work->slots.data, work->slots.device,
                           (size_t)count * sizeof *work->ranges);
}

/* A rank with no rows left still meets the others. */
static embq_status swap_piece(const quantizing *work, const embq_scope *scope, int64_t rows) {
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
  return embq_copy_now(scope, &there, &here);
}

static embq_status merge_piece(const quantizing *work, int64_t first, int64_t rows) {
  embq_communicator *communicator = work->communicator;
  embq_observed *ranges = work->ranges;
  if (rows > 0)
    EMBQ_TRY(
        embq_side_array_fetch(&work->merged->array, work->own.first_row + first, rows, ranges));
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, communicator->transport.device, communicator->stream));
  EMBQ_TRY(embq_leave(&scope, swap_piece(work, &scope, rows)));
  if (rows == 0)
    return EMBQ_OK;
  for (int64_t at = rows; at < (1 + work->peer_count) * rows; at++) {
    const embq_range range = embq_extend_range(embq_range_of(ranges[at % rows]), ranges[at].least);
    ranges[at % rows] = embq_ends_of(embq_extend_range(range, ranges[at].greatest));
  }
  if (work->options.observer) {
    embq_observed *seen = ranges + rows;
    EMBQ_TRY(embq_side_array_fetch(&work->options.observer->array, work->own.first_row + first,
                                   rows, seen));
    for (int64_t row = 0; row < rows; row++)
      ranges[row] = embq_is_observed(seen[row]) ? seen[row] : ranges[row];
  }
  const embq_view source = embq_ranges_view(ranges, rows, embq_cpu());
  const embq_view target = embq_ranges_view(embq_observer_ranges(work->merged) + first, rows,
                                            work->merged->array.device);
  return embq_copy(&source, &target, work->stream);
}

static embq_status make_table(const quantizing *work, embq_table **table) {
  const embq_table_options on_meta = {sizeof on_meta, work->options.format, .device = embq_meta(),
                                      .name = work->options.name};
  if (work->tile_count == 0)
    return embq_new_dense(table, work->shard.rows, work->shard.dim, &on_meta, NULL);
  embq_table_options options = work->options;
  options.first_row = work->own.first_row;
  options.observer = work->merged ? work->merged : options.observer;
  for (int64_t index = 0; index < work->tile_count; index++) {
    const embq_region *tile = &work->tiles[index];
    embq_shard *shard = &work->shards[index];
    *shard = (embq_shard){NULL, tile->first_row, tile->first_column};
    EMBQ_TRY(embq_same_region(tile, &work->own)
                 ? embq_table_quantize(&shard->table, &work->shard.values, &options, work->stream)
                 : embq_new_dense(&shard->table, tile->rows, tile->columns, &on_meta, NULL));
  }
  return embq_table_join(table, work->shards, work->tile_count, options.name);
}

static embq_status run(quantizing *work, embq_table **table, const embq_float_shard *shard,
                       const embq_table_options *options) {
  embq_communicator *communicator = work->communicator;
  uint64_t fingerprint = 0;
  embq_status status = table ? read_arguments(work, shard, options, &fingerprint)
                             : EMBQ_FAIL_ARGUMENT("table is NULL");
  EMBQ_TRY(embq_agree_on(communicator, status, fingerprint, "names, shapes, formats or methods"));
  EMBQ_TRY(status);
  EMBQ_TRY(embq_communicator_gather(communicator, &work->own, sizeof work->own, work->regions));
  EMBQ_TRY(embq_communicator_broadcast(communicator, work->regions,
                                       (size_t)communicator->transport.ranks * sizeof work->own));
  EMBQ_TRY(survey(work));
  if (work->most_shared_rows > 0)
    EMBQ_TRY(embq_communicator_agree(communicator,
                                     work->peer_count > 0 ? find_own_ranges(work) : EMBQ_OK));
  const int64_t shared = work->peer_count > 0 ? work->own.rows : 0;
  for (int64_t first = 0; first < work->most_shared_rows; first += PIECE_ROWS)
    EMBQ_TRY(embq_break_if_failed(
        communicator, merge_piece(work, first, embq_max(0, embq_min(PIECE_ROWS, shared - first)))));
  if (work->most_shared_rows > 0) /* allocating may wait for other ranks' messages */
    EMBQ_TRY(embq_communicator_agree(communicator, EMBQ_OK));
  return embq_table_keep_if_ok(table,
                               embq_communicator_agree(communicator, make_table(work, table)));
}

static void free_slots(const quantizing *work) {
  embq_communicator *communicator = work->communicator;
  embq_scope scope;
  if (!work->slots.data || embq_enter(&scope, work->slots.device, communicator->stream) != EMBQ_OK)
    return;
  if (embq_memory_is_idle(communicator, &scope))
    scope.backend->device->free(work->slots.data);
  (void)embq_leave(&scope, EMBQ_OK);
}

embq_status embq_table_quantize_together(embq_table **table, const embq_float_shard *shard,
                                         embq_communicator *communicator,
                                         const embq_table_options *options, void *stream) {
  if (table)
    *table = NULL;
  EMBQ_REQUIRE(communicator);
  quantizing work = {communicator, .stream = stream};
  const embq_status status = run(&work, table, shard, options);
  const embq_saved_error error = embq_save_error();
  for (int64_t index = 0; work.shards && index < work.tile_count; index++)
    embq_table_free(work.shards[index].table);
  free_slots(&work);
  embq_observer_free(work.merged);
  free(work.regions);
  free(work.tiles);
  free(work.peers);
  free(work.shards);
  free(work.ranges);
  free(work.messages);
  embq_restore_error(&error);
  return embq_in_operation(status, "publish", work.options.name);
}
