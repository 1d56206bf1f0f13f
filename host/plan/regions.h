/* Rectangles of rows and columns, and how shards tile a table with them. */
#ifndef EMBQ_PLAN_REGIONS_H
#define EMBQ_PLAN_REGIONS_H

#include "embq/table.h"
#include "host/base/sizes.h"

static inline embq_region embq_whole(int64_t rows, int64_t columns) {
  return (embq_region){0, rows, 0, columns};
}

static inline int64_t embq_end_row(const embq_region *region) {
  return region->first_row + region->rows;
}

static inline bool embq_same_region(const embq_region *a, const embq_region *b) {
  return a->first_row == b->first_row && a->rows == b->rows && a->first_column == b->first_column &&
         a->columns == b->columns;
}

static inline embq_region embq_shift(embq_region region, int64_t rows, int64_t columns) {
  region.first_row += rows;
  region.first_column += columns;
  return region;
}

/* Some of a region's rows, counted from its first. */
static inline embq_region embq_some_rows(embq_region region, int64_t first, int64_t rows) {
  region.first_row += first;
  region.rows = rows;
  return region;
}

/* Returns whether they have any element in common. */
bool embq_intersect(const embq_region *a, const embq_region *b, embq_region *common);

/* Fails unless the region has a column and lies within a table of that shape. */
embq_status embq_check_region(const embq_region *region, int64_t rows, int64_t dim);

/* `items` are `count` structs of `item_bytes` that each begin with a region within the table. It
 * sorts them by row and then by column, and fails with `refusal` unless they form bands of rows
 * that are each cut into columns, with every element covered once. */
embq_status embq_sort_tiling(void *items, int64_t count, size_t item_bytes, int64_t rows,
                             int64_t dim, embq_status refusal);

/* How many of the first items of a sorted tiling share their rows. An empty one stands alone. */
int64_t embq_band_length(const void *items, int64_t count, size_t item_bytes);

typedef struct embq_span {
  int64_t first;
  int64_t end;
} embq_span;

/* The items of a sorted tiling that may share rows with `region`, found by searching. */
embq_span embq_tiles_near(const void *items, int64_t count, size_t item_bytes,
                          const embq_region *region);

typedef struct embq_region_text {
  char text[112];
} embq_region_text;

/* Such as "rows 3 to 4", with the columns too unless they are all `dim`. */
embq_region_text embq_region_to_text(const embq_region *region, int64_t dim);

#endif
