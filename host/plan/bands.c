#include "host/plan/bands.h"

#include "host/base/error.h"
#include "host/base/memory.h"

#include <stdlib.h>

/* Replicas count too, so this is well above the shards that a table may have. */
enum { MOST_PIECES = 1 << 22 };

static int compare(int64_t a, int64_t b) {
  return (a > b) - (a < b);
}

static int rising(const void *left, const void *right) {
  return compare(*(const int64_t *)left, *(const int64_t *)right);
}

static int in_order(const void *left, const void *right) {
  const embq_band_piece *a = left;
  const embq_band_piece *b = right;
  if (a->region.first_row != b->region.first_row)
    return compare(a->region.first_row, b->region.first_row);
  if (a->region.first_column != b->region.first_column)
    return compare(a->region.first_column, b->region.first_column);
  return compare(a->source, b->source);
}

/* Gives how many distinct rows the rectangles start or end at. */
static int64_t list_borders(const embq_region *rectangles, int64_t count, int64_t *borders) {
  for (int64_t index = 0; index < count; index++) {
    borders[2 * index] = rectangles[index].first_row;
    borders[2 * index + 1] = embq_end_row(&rectangles[index]);
  }
  qsort(borders, (size_t)(2 * count), sizeof *borders, rising);
  int64_t kept = 0;
  for (int64_t index = 0; index < 2 * count; index++)
    if (kept == 0 || borders[index] != borders[kept - 1])
      borders[kept++] = borders[index];
  return kept;
}

static embq_status cut(const embq_region *rectangles, int64_t count, int64_t *borders,
                       embq_band_piece **pieces, int64_t *piece_count) {
  const int64_t border_count = list_borders(rectangles, count, borders);
  int64_t capacity = 0;
  for (int64_t source = 0; source < count; source++) {
    const embq_region *whole = &rectangles[source];
    const int64_t *border =
        bsearch(&whole->first_row, borders, (size_t)border_count, sizeof *borders, rising);
    for (; *border < embq_end_row(whole); border++) {
      if (*piece_count == MOST_PIECES)
        return EMBQ_FAIL_ARGUMENT("the shards' borders cut them into over %d pieces", MOST_PIECES);
      EMBQ_TRY_ALLOC_MORE(*pieces, *piece_count + 1, &capacity);
      (*pieces)[(*piece_count)++] = (embq_band_piece){
          {border[0], border[1] - border[0], whole->first_column, whole->columns}, source};
    }
  }
  return EMBQ_OK;
}

static embq_status check_tiling(const embq_band_piece *pieces, int64_t count, int64_t rows,
                                int64_t dim) {
  embq_region *distinct;
  EMBQ_TRY_ALLOC(distinct, embq_alloc_array(count, sizeof *distinct));
  int64_t kept = 0;
  for (int64_t index = 0; index < count; index++)
    if (kept == 0 || !embq_same_region(&pieces[index].region, &distinct[kept - 1]))
      distinct[kept++] = pieces[index].region;
  const embq_status status =
      embq_sort_tiling(distinct, kept, sizeof *distinct, rows, dim, EMBQ_ERROR_ARGUMENT);
  free(distinct);
  return status;
}

embq_status embq_cut_into_bands(const embq_region *rectangles, int64_t count, int64_t rows,
                                int64_t dim, embq_band_piece **pieces, int64_t *piece_count) {
  *pieces = NULL;
  *piece_count = 0;
  int64_t *borders;
  EMBQ_TRY_ALLOC(borders, embq_alloc_array(2 * count, sizeof *borders));
  const embq_status status = cut(rectangles, count, borders, pieces, piece_count);
  free(borders);
  if (status != EMBQ_OK || *piece_count == 0)
    return status;
  qsort(*pieces, (size_t)*piece_count, sizeof **pieces, in_order);
  return check_tiling(*pieces, *piece_count, rows, dim);
}
