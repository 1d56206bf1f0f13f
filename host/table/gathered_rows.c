/* Values travel as fp32, whatever each rank has. A parcel holds a matrix for each of its sender's
 * pieces, from left to right. The buffer has the parcels that are sent, those that are received,
 * the whole rows that they make up, and room for one piece's values as they are given. */
#include "host/table/gathered_rows.h"

#include "embq/rows.h"
#include "host/base/memory.h"
#include "host/device/views.h"
#include "host/table/table_write.h"

#include <stdlib.h>

enum { STEP_VALUES = 1 << 21 };

/* `turns` has a zero for each rank, before and after. */
static void deal_band(embq_held_piece *pieces, int64_t count, int64_t dim, int32_t *turns) {
  int32_t ranks = 0;
  for (const embq_held_piece *piece = pieces; piece < pieces + count; piece++)
    turns[piece->rank] = turns[piece->rank] ? turns[piece->rank] : ++ranks;
  const embq_region band = pieces->region;
  const int64_t share = embq_ceil_div(band.rows, embq_max(ranks, 1));
  for (embq_held_piece *piece = pieces; piece < pieces + count; piece++) {
    const int64_t first =
        turns[piece->rank] ? embq_min((turns[piece->rank] - 1) * share, band.rows) : band.rows;
    piece->kept = (embq_region){band.first_row + first, embq_min(share, band.rows - first), 0, dim};
    turns[piece->rank] = 0;
  }
}

embq_status embq_deal_shared_rows(embq_held_piece *pieces, int64_t count, int64_t dim,
                                  int32_t ranks) {
  int32_t *turns;
  EMBQ_TRY_ALLOC(turns, embq_alloc_array(ranks, sizeof *turns));
  for (int64_t first = 0, length; first < count; first += length) {
    length = embq_band_length(pieces + first, count - first, sizeof *pieces);
    if (pieces[first].region.columns < dim)
      deal_band(pieces + first, length, dim, turns);
  }
  free(turns);
  return EMBQ_OK;
}

static int64_t count_keepers(const embq_band *band) {
  int64_t count = 0;
  for (int64_t index = 0; index < band->count; index++)
    count += band->pieces[index].kept.rows > 0;
  return count;
}

static int64_t most_step_rows(const embq_band *band, int64_t dim) {
  return embq_max(1, STEP_VALUES / dim / (count_keepers(band) + 2));
}

/* A rank sends at most whole rows to each of the others. One that keeps none receives none. */
static int64_t buffer_bytes(const embq_band *band, int64_t dim) {
  return (count_keepers(band) + 2) * band->step_rows * dim * (int64_t)sizeof(float);
}

/* The buffer's last two parts each have room for a step of whole rows. */
static float *part_from_end(const embq_band_step *now, int64_t parts) {
  return (float *)((uint8_t *)now->buffer + buffer_bytes(now->band, now->dim)) -
         parts * now->band->step_rows * now->dim;
}

static const embq_held_piece *first_piece_of(const embq_band *band, int32_t rank) {
  const embq_held_piece *piece = band->pieces;
  while (piece->rank != rank)
    piece++;
  return piece;
}

/* The rows of this step that a rank keeps. */
static embq_region rows_for(const embq_band_step *now, int32_t rank) {
  const embq_region kept = first_piece_of(now->band, rank)->kept;
  return embq_some_rows(kept, now->first, embq_max(0, embq_min(now->rows, kept.rows - now->first)));
}

/* The next piece that `rank` gives, or the band's end. Of equal pieces only the first is given. */
static const embq_held_piece *next_given(const embq_band *band, const embq_held_piece *piece,
                                         int32_t rank) {
  while (piece < band->pieces + band->count &&
         (piece->rank != rank ||
          (piece > band->pieces && embq_same_region(&piece->region, &piece[-1].region))))
    piece++;
  return piece;
}

#define EACH_GIVEN(piece, band, rank)                                                              \
  for (const embq_held_piece *(piece) = next_given(band, (band)->pieces, rank);                    \
       (piece) < (band)->pieces + (band)->count; (piece) = next_given(band, (piece) + 1, rank))

static embq_view float_matrix(void *data, int64_t rows, int64_t columns, int64_t stride) {
  return (embq_view){data,           rows,      columns, stride * (int64_t)sizeof(float),
                     EMBQ_DTYPE_F32, embq_cpu()};
}

/* Reads `target->rows` of one of this rank's pieces, from row `first_row` of the table. */
static embq_status widen(const embq_band_step *now, const embq_held_piece *piece, int64_t first_row,
                         const embq_view *target) {
  if (target->rows == 0)
    return EMBQ_OK;
  const embq_view values =
      embq_slice_rows(&piece->values, first_row - piece->region.first_row, target->rows);
  void *room = part_from_end(now, 1);
  const embq_view fetched =
      embq_matrix(room, values.dtype, values.rows, values.columns, embq_cpu());
  const embq_view bytes = embq_matrix(room, EMBQ_DTYPE_U8, values.rows,
                                      values.columns * embq_dtype_bytes(values.dtype), embq_cpu());
  EMBQ_TRY(embq_copy(&values, &fetched, now->stream));
  return embq_dequantize(&bytes, embq_format_of_floats(values.dtype), target, NULL);
}

static embq_status pack_parcels(const embq_band_step *now) {
  int64_t offset = 0;
  for (embq_band_peer *peer = now->peers; peer < now->peers + now->peer_count; peer++) {
    const embq_region wanted = rows_for(now, peer->rank);
    peer->sent.offset = offset;
    EACH_GIVEN(piece, now->band, now->rank) {
      const int64_t columns = piece->region.columns;
      const embq_view matrix =
          float_matrix((uint8_t *)now->buffer + offset, wanted.rows, columns, columns);
      EMBQ_TRY(widen(now, piece, wanted.first_row, &matrix));
      offset += matrix.rows * matrix.row_stride_bytes;
    }
    peer->sent.bytes = offset - peer->sent.offset;
  }
  const int64_t own_rows = rows_for(now, now->rank).rows;
  for (embq_band_peer *peer = now->peers; peer < now->peers + now->peer_count; peer++) {
    peer->received.offset = offset;
    EACH_GIVEN(piece, now->band, peer->rank) {
      offset += own_rows * piece->region.columns * (int64_t)sizeof(float);
    }
    peer->received.bytes = offset - peer->received.offset;
  }
  return EMBQ_OK;
}

static embq_view columns_of(const embq_view *whole, const embq_held_piece *piece) {
  return float_matrix((float *)whole->data + piece->region.first_column, whole->rows,
                      piece->region.columns, whole->columns);
}

static embq_status assemble(const embq_band_step *now, int64_t first_row, const embq_view *whole) {
  EACH_GIVEN(piece, now->band, now->rank) {
    const embq_view target = columns_of(whole, piece);
    EMBQ_TRY(widen(now, piece, first_row, &target));
  }
  for (const embq_band_peer *peer = now->peers; peer < now->peers + now->peer_count; peer++) {
    uint8_t *next = (uint8_t *)now->buffer + peer->received.offset;
    EACH_GIVEN(piece, now->band, peer->rank) {
      const embq_view target = columns_of(whole, piece);
      const embq_view matrix = float_matrix(next, target.rows, target.columns, target.columns);
      EMBQ_TRY(embq_copy(&matrix, &target, NULL));
      next += matrix.rows * matrix.row_stride_bytes;
    }
  }
  return EMBQ_OK;
}

static embq_status quantize_own(const embq_band_step *now) {
  const embq_region own = rows_for(now, now->rank);
  const embq_held_piece *keeper = first_piece_of(now->band, now->rank);
  if (own.rows == 0 || embq_is_meta(keeper->table->device))
    return EMBQ_OK;
  const embq_view whole = float_matrix(part_from_end(now, 2), own.rows, now->dim, now->dim);
  EMBQ_TRY(assemble(now, own.first_row, &whole));
  embq_table_options options = *now->options;
  options.first_row = own.first_row;
  EMBQ_TRY(embq_table_write_values(keeper->table, now->first, &whole, &options, now->stream));
  keeper->table->has_values = embq_end_row(&own) == embq_end_row(&keeper->kept);
  return EMBQ_OK;
}

const embq_band_work embq_gathering_rows = {most_step_rows, buffer_bytes, pack_parcels,
                                            quantize_own};
