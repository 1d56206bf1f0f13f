/* Quantizing a table whose shards lie on several ranks. */
#include "embq/publish.h"
#include "host/base/fingerprint.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/base/wording.h"
#include "host/comm/communicator.h"
#include "host/device/views.h"
#include "host/plan/bands.h"
#include "host/plan/sharding.h"
#include "host/quantize/rows.h"
#include "host/table/gathered_rows.h"
#include "host/table/shared_rows.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct quantizing {
  embq_communicator *communicator;
  void *stream;
  embq_table_options options;
  embq_float_shard *own; /* one that holds nothing has no rows of values */
  int64_t own_count;
  int64_t *counts; /* each rank's */
  int64_t most_count;
  embq_region *regions; /* most_count for each rank, and then this rank's again */
  const embq_band_work *shared;
  embq_held_piece *pieces;
  int64_t piece_count;
  embq_shard *shards;
  int64_t shard_count;
} quantizing;

static embq_region region_of(const embq_float_shard *shard) {
  return shard->values.rows == 0 ? (embq_region){0}
                                 : (embq_region){shard->first_row, shard->values.rows,
                                                 shard->first_column, shard->values.columns};
}

static embq_status read_shard(const quantizing *work, const void *theirs, embq_float_shard *ours) {
  EMBQ_TRY(embq_struct_read(ours, sizeof *ours, theirs, "shard"));
  if (ours->rows != work->own->rows || ours->dim != work->own->dim ||
      ours->struct_size != work->own->struct_size)
    return EMBQ_FAIL_ARGUMENT("the shards differ in their rows, dim or struct_size");
  const embq_table_options on_meta = {sizeof on_meta, work->options.format, .device = embq_meta()};
  size_t unused;
  EMBQ_TRY(embq_table_memory_size(ours->rows, ours->dim, &on_meta, &unused, NULL));
  embq_view *values = &ours->values;
  if (values->dtype != EMBQ_DTYPE_NONE)
    EMBQ_TRY(embq_check_view(values, "values", EMBQ_ANY_FLOAT, values));
  if (!values->dtype || values->columns == 0 || embq_is_meta(values->device))
    values->rows = 0;
  const embq_region region = region_of(ours);
  return region.rows > 0 ? embq_check_region(&region, ours->rows, ours->dim) : EMBQ_OK;
}

static embq_status read_arguments(quantizing *work, const embq_float_shard *shards,
                                  const embq_table_options *options, uint64_t *fingerprint) {
  EMBQ_REQUIRE(shards);
  EMBQ_TRY(embq_check_shard_count(work->own_count));
  EMBQ_TRY(embq_struct_read(&work->options, sizeof work->options, options, "options"));
  work->options.struct_size = sizeof work->options;
  EMBQ_TRY(embq_check_method(work->options.method, NULL, 0));
  EMBQ_TRY_ALLOC(work->own, embq_alloc_array(work->own_count, sizeof *work->own));
  for (int64_t index = 0; index < work->own_count; index++)
    EMBQ_TRY(read_shard(work, (const char *)shards + (size_t)index * shards->struct_size,
                        &work->own[index]));
  EMBQ_TRY_ALLOC(work->counts,
                 embq_alloc_array(work->communicator->transport.ranks, sizeof *work->counts));
  embq_mix(fingerprint, work->own->rows);
  embq_mix(fingerprint, work->own->dim);
  embq_mix(fingerprint, work->options.format);
  embq_mix(fingerprint, work->options.method);
  embq_mix_text(fingerprint, work->options.name ? work->options.name : "");
  return EMBQ_OK;
}

static embq_status tell_everyone(embq_communicator *communicator, const void *own, size_t bytes,
                                 void *all) {
  EMBQ_TRY(embq_communicator_gather(communicator, own, bytes, all));
  return embq_communicator_broadcast(communicator, all,
                                     (size_t)communicator->transport.ranks * bytes);
}

static embq_status share_regions(quantizing *work) {
  embq_communicator *communicator = work->communicator;
  const int32_t ranks = communicator->transport.ranks;
  EMBQ_TRY(tell_everyone(communicator, &work->own_count, sizeof work->own_count, work->counts));
  for (int32_t rank = 0; rank < ranks; rank++)
    work->most_count = embq_max(work->most_count, work->counts[rank]);
  work->regions = embq_alloc_array((ranks + 1) * work->most_count, sizeof *work->regions);
  EMBQ_TRY(embq_communicator_agree(communicator, work->regions ? EMBQ_OK : EMBQ_ERROR_MEMORY));
  if (!work->regions)
    return EMBQ_ERROR_MEMORY;
  embq_region *own = work->regions + ranks * work->most_count;
  for (int64_t index = 0; index < work->own_count; index++)
    own[index] = region_of(&work->own[index]);
  return tell_everyone(communicator, own, (size_t)work->most_count * sizeof *own, work->regions);
}

/* What the ranks do about rows that they share, or NULL if each quantizes its columns alone. */
static const embq_band_work *work_on_shared_rows(embq_format format) {
  const embq_encoding encoding = embq_encoding_of(format);
  return !embq_splits_by_column(encoding) ? &embq_gathering_rows
         : embq_uses_ranges(encoding)     ? &embq_sharing_ranges
                                          : NULL;
}

static bool waits_for_others(const quantizing *work, const embq_held_piece *piece) {
  return work->shared && piece->region.columns < work->own->dim;
}

static embq_status make_own(const quantizing *work, embq_held_piece *piece,
                            const embq_float_shard *shard) {
  embq_table_options options = work->options;
  options.first_row = piece->region.first_row;
  options.device = embq_device_or(options.device, shard->values.device);
  piece->values =
      embq_slice_rows(&shard->values, options.first_row - shard->first_row, piece->region.rows);
  if (options.memory && (work->own_count > 1 || piece->region.rows < shard->values.rows))
    return EMBQ_FAIL_ARGUMENT("memory is lent, but this rank has several pieces of the table");
  if (options.memory && !embq_same_region(&piece->kept, &piece->region))
    return EMBQ_FAIL_ARGUMENT("memory is lent for a column shard, but %s is cut by row instead",
                              embq_format_name(options.format));
  if (!waits_for_others(work, piece))
    return embq_table_quantize(&piece->table, &piece->values, &options, work->stream);
  if (!embq_is_meta(options.device))
    EMBQ_TRY(embq_check_reachable(&piece->values, "values", options.device));
  return piece->kept.rows == 0 ? EMBQ_OK
                               : embq_new_dense(&piece->table, piece->kept.rows,
                                                piece->kept.columns, &options, work->stream);
}

static embq_status take_pieces(quantizing *work, const embq_band_piece *cut, int64_t count) {
  const embq_transport *transport = &work->communicator->transport;
  EMBQ_TRY_ALLOC(work->pieces, embq_alloc_array(count, sizeof *work->pieces));
  for (const embq_band_piece *next = cut; next < cut + count; next++)
    work->pieces[work->piece_count++] = (embq_held_piece){
        next->region, next->region, .rank = (int32_t)(next->source / work->most_count)};
  if (work->shared == &embq_gathering_rows)
    EMBQ_TRY(embq_deal_shared_rows(work->pieces, count, work->own->dim, transport->ranks));
  for (int64_t index = 0; index < count; index++) {
    embq_held_piece *piece = &work->pieces[index];
    if (work->shared == &embq_sharing_ranges && waits_for_others(work, piece) &&
        work->options.method != EMBQ_METHOD_MINMAX)
      return EMBQ_FAIL_ARGUMENT("the mse method needs whole rows, and rank %d has only some "
                                "columns; use minmax, or shard by row",
                                (int)piece->rank);
    if (piece->rank == transport->rank)
      EMBQ_TRY(make_own(work, piece, &work->own[cut[index].source % work->most_count]));
  }
  return EMBQ_OK;
}

static embq_status make_pieces(quantizing *work) {
  embq_band_piece *cut;
  int64_t count;
  embq_status status =
      embq_cut_into_bands(work->regions, work->communicator->transport.ranks * work->most_count,
                          work->own->rows, work->own->dim, &cut, &count);
  if (status == EMBQ_OK)
    status = take_pieces(work, cut, count);
  free(cut);
  return status;
}

static embq_status join_pieces(quantizing *work, embq_table **table) {
  const embq_table_options on_meta = {sizeof on_meta, work->options.format, .device = embq_meta(),
                                      .name = work->options.name};
  if (work->piece_count == 0)
    return embq_new_dense(table, work->own->rows, work->own->dim, &on_meta, NULL);
  EMBQ_TRY_ALLOC(work->shards, embq_alloc_array(work->piece_count, sizeof *work->shards));
  const embq_held_piece *end = work->pieces + work->piece_count;
  for (const embq_held_piece *piece = work->pieces; piece < end;) {
    const embq_region *tile = &piece->kept;
    if (tile->rows == 0) {
      piece++;
      continue;
    }
    embq_shard *shard = &work->shards[work->shard_count++];
    *shard = (embq_shard){NULL, tile->first_row, tile->first_column};
    for (; piece < end && embq_same_region(&piece->kept, tile); piece++)
      shard->table = shard->table ? shard->table : embq_table_retain(piece->table);
    if (!shard->table)
      EMBQ_TRY(embq_new_dense(&shard->table, tile->rows, tile->columns, &on_meta, NULL));
  }
  return embq_table_join(table, work->shards, work->shard_count, on_meta.name);
}

static embq_status run(quantizing *work, embq_table **table, const embq_float_shard *shards,
                       const embq_table_options *options) {
  embq_communicator *communicator = work->communicator;
  uint64_t fingerprint = 0;
  embq_status status = table ? read_arguments(work, shards, options, &fingerprint)
                             : EMBQ_FAIL_ARGUMENT("table is NULL");
  EMBQ_TRY(embq_agree_on(communicator, status, fingerprint, "names, shapes, formats or methods"));
  EMBQ_TRY(status);
  EMBQ_TRY(share_regions(work));
  work->shared = work_on_shared_rows(work->options.format);
  status = make_pieces(work);
  if (work->shared)
    EMBQ_TRY(embq_run_band_rounds(work->shared, work->pieces, work->piece_count, work->own->dim,
                                  communicator, &work->options, work->stream, status));
  return embq_table_keep_if_ok(
      table,
      embq_communicator_agree(communicator, status == EMBQ_OK ? join_pieces(work, table) : status));
}

embq_status embq_table_quantize_shards_together(embq_table **table, const embq_float_shard *shards,
                                                int64_t count, embq_communicator *communicator,
                                                const embq_table_options *options, void *stream) {
  if (table)
    *table = NULL;
  EMBQ_REQUIRE(communicator);
  quantizing work = {communicator, stream, .own_count = count};
  const embq_status status = run(&work, table, shards, options);
  const embq_saved_error error = embq_save_error();
  for (int64_t index = 0; index < work.shard_count; index++)
    embq_table_free(work.shards[index].table);
  for (int64_t index = 0; index < work.piece_count; index++)
    embq_table_free(work.pieces[index].table);
  free(work.own);
  free(work.counts);
  free(work.regions);
  free(work.pieces);
  free(work.shards);
  embq_restore_error(&error);
  return embq_in_operation(status, "publish", work.options.name);
}

embq_status embq_table_quantize_together(embq_table **table, const embq_float_shard *shard,
                                         embq_communicator *communicator,
                                         const embq_table_options *options, void *stream) {
  return embq_table_quantize_shards_together(table, shard, 1, communicator, options, stream);
}
