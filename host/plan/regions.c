#include "host/plan/regions.h"

#include "host/base/error.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

bool embq_intersect(const embq_region *a, const embq_region *b, embq_region *common) {
  common->first_row = embq_max(a->first_row, b->first_row);
  common->rows = embq_min(embq_end_row(a), embq_end_row(b)) - common->first_row;
  common->first_column = embq_max(a->first_column, b->first_column);
  common->columns =
      embq_min(a->first_column + a->columns, b->first_column + b->columns) - common->first_column;
  return common->rows > 0 && common->columns > 0;
}

embq_status embq_check_region(const embq_region *region, int64_t rows, int64_t dim) {
  if (region->first_row < 0 || region->rows < 0 || region->first_row > rows - region->rows ||
      region->first_column < 0 || region->columns < 1 ||
      region->first_column > dim - region->columns)
    return EMBQ_FAIL_ARGUMENT(
        "%" PRId64 " rows from row %" PRId64 " and %" PRId64 " columns from column %" PRId64
        " do not lie within [%" PRId64 ", %" PRId64 "]",
        region->rows, region->first_row, region->columns, region->first_column, rows, dim);
  return EMBQ_OK;
}

static int compare(int64_t a, int64_t b) {
  return (a > b) - (a < b);
}

/* An empty shard comes before the band that starts at its row. */
static int in_tiling_order(const void *left, const void *right) {
  const embq_region *a = left;
  const embq_region *b = right;
  if (a->first_row != b->first_row)
    return compare(a->first_row, b->first_row);
  if ((a->rows == 0) != (b->rows == 0))
    return compare(a->rows, b->rows);
  return compare(a->first_column, b->first_column);
}

static const embq_region *region_at(const void *items, int64_t index, size_t item_bytes) {
  return (const embq_region *)((const char *)items + (size_t)index * item_bytes);
}

static bool is_sorted(const char *items, int64_t count, size_t item_bytes) {
  for (int64_t index = 1; index < count; index++, items += item_bytes)
    if (in_tiling_order(items, items + item_bytes) > 0)
      return false;
  return true;
}

static embq_status refuse_gap(embq_region gap, int64_t dim, embq_status refusal) {
  return EMBQ_FAIL(refusal, "no shard holds %s", embq_region_to_text(&gap, dim).text);
}

/* `band` is what has been covered of the latest band. */
static embq_status extend_band(embq_region *band, const embq_region *next, int64_t dim,
                               embq_status refusal) {
  if (band->columns == dim && next->first_row > embq_end_row(band))
    return refuse_gap(
        (embq_region){embq_end_row(band), next->first_row - embq_end_row(band), 0, dim}, dim,
        refusal);
  if (band->columns == dim && next->first_row == embq_end_row(band))
    *band = (embq_region){next->first_row, next->rows, 0, 0};
  if (next->first_row < embq_end_row(band) && next->first_column < band->columns)
    return EMBQ_FAIL(refusal, "two shards overlap at row %" PRId64 ", column %" PRId64,
                     next->first_row, next->first_column);
  const bool same_band = next->first_row == band->first_row;
  if (!same_band || next->first_column > band->columns)
    return refuse_gap(
        (embq_region){band->first_row,
                      same_band ? band->rows
                                : embq_min(band->rows, next->first_row - band->first_row),
                      band->columns, (same_band ? next->first_column : dim) - band->columns},
        dim, refusal);
  if (next->rows != band->rows)
    return EMBQ_FAIL(refusal, "two shards share row %" PRId64 ", but not all their rows",
                     next->first_row);
  band->columns += next->columns;
  return EMBQ_OK;
}

embq_status embq_sort_tiling(void *items, int64_t count, size_t item_bytes, int64_t rows,
                             int64_t dim, embq_status refusal) {
  if (!is_sorted(items, count, item_bytes)) /* qsort might reorder empty shards, which tie */
    qsort(items, (size_t)count, item_bytes, in_tiling_order);
  embq_region band = embq_whole(0, dim);
  for (int64_t index = 0; index < count; index++) {
    const embq_region *next = region_at(items, index, item_bytes);
    if (next->rows > 0)
      EMBQ_TRY(extend_band(&band, next, dim, refusal));
  }
  const embq_region past_the_end = {rows, 1, 0, dim};
  return extend_band(&band, &past_the_end, dim, refusal);
}

int64_t embq_band_length(const void *items, int64_t count, size_t item_bytes) {
  const embq_region *first = items;
  int64_t length = 1;
  while (first->rows > 0 && length < count) {
    const embq_region *next = region_at(items, length, item_bytes);
    if (next->first_row != first->first_row)
      break;
    length++;
  }
  return length;
}

static int64_t first_from_row(const void *items, int64_t count, size_t item_bytes, int64_t row) {
  int64_t low = 0;
  for (int64_t high = count; low < high;) {
    const int64_t middle = low + (high - low) / 2;
    if (region_at(items, middle, item_bytes)->first_row < row)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

embq_span embq_tiles_near(const void *items, int64_t count, size_t item_bytes,
                          const embq_region *region) {
  embq_span span = {first_from_row(items, count, item_bytes, region->first_row),
                    first_from_row(items, count, item_bytes, embq_end_row(region))};
  for (; span.first > 0; span.first--) { /* a band may reach in from above */
    const embq_region *above = region_at(items, span.first - 1, item_bytes);
    if (above->rows > 0 && embq_end_row(above) <= region->first_row)
      break;
  }
  return span;
}

embq_region_text embq_region_to_text(const embq_region *region, int64_t dim) {
  embq_region_text shown;
  const int used = snprintf(shown.text, sizeof shown.text, "rows %" PRId64 " to %" PRId64,
                            region->first_row, embq_end_row(region) - 1);
  if (region->rows == 0)
    (void)snprintf(shown.text, sizeof shown.text, "no rows");
  else if (region->columns != dim)
    (void)snprintf(shown.text + used, sizeof shown.text - (size_t)used,
                   ", columns %" PRId64 " to %" PRId64, region->first_column,
                   region->first_column + region->columns - 1);
  return shown;
}
