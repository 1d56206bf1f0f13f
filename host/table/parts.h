/* Working on a table of any kind through its parts. Nothing here takes a lock. */
#ifndef EMBQ_TABLE_PARTS_H
#define EMBQ_TABLE_PARTS_H

#include "host/table/table.h"

/* Returns whether the part reaches into `region`, and gives that much of it, placed within the
 * region. */
bool embq_clip_part(const embq_part *part, const embq_region *region, embq_part *clipped);

typedef struct embq_part_range {
  const embq_part *first;
  const embq_part *end;
} embq_part_range;

/* Those that have some of the region's rows, and perhaps some with no rows. It searches, so a call
 * for each of many parts is not quadratic. */
embq_part_range embq_parts_near(const embq_table *table, const embq_region *region);

/* The device of all its parts, or an unset one. */
embq_device embq_table_device(const embq_table *table);

/* Where it lies, or would if it were not on meta; unset if that is not one device. */
embq_device embq_table_real_device(const embq_table *table);

typedef enum embq_presence { EMBQ_ALL_REAL, EMBQ_PARTLY_META, EMBQ_ALL_META } embq_presence;

/* An empty region counts as meta only in a table that is all on meta. */
embq_presence embq_region_presence(const embq_table *table, const embq_region *region);

/* Fails if any of the region is on meta or has no values. */
embq_status embq_check_readable(const embq_table *table, const embq_region *region);

/* Fails for a view, and for a table with a mapped part. */
embq_status embq_check_writable(const embq_table *table);

/* The error for column shards that embq_splice_columns could not join. */
embq_status embq_refuse_splice(int64_t row, int64_t column, embq_status refusal);

typedef struct embq_shape_text {
  char text[48];
} embq_shape_text;

/* Such as "int4 [3, 64]". */
embq_shape_text embq_shape_to_text(embq_format format, int64_t rows, int64_t dim);
embq_shape_text embq_table_to_text(const embq_table *table);

#endif
