/* Tables that refer to others: joined shards, and views. */
#include "host/base/address_index.h"
#include "host/base/memory.h"
#include "host/format/portable.h"
#include "host/format/traits.h"
#include "host/plan/sharding.h"
#include "host/table/parts.h"

#include <inttypes.h>
#include <stdlib.h>

static embq_status check_shard(const embq_shard *shard, embq_format format) {
  const embq_table *dense = shard->table;
  if (dense->kind != EMBQ_TABLE_DENSE)
    return EMBQ_FAIL_ARGUMENT("it is not a dense table");
  if (dense->map)
    return EMBQ_FAIL_ARGUMENT("it has a mapping, which only the whole table can have");
  EMBQ_TRY(embq_check_has_size(dense));
  if (dense->storage.shape.format != format)
    return EMBQ_FAIL_ARGUMENT("it is %s, but shard 0 is %s",
                              embq_format_name(dense->storage.shape.format),
                              embq_format_name(format));
  if (shard->first_row < 0 || shard->first_row > INT64_MAX - dense->storage.rows ||
      shard->first_column < 0 || shard->first_column >= EMBQ_MAX_DIM)
    return EMBQ_FAIL_ARGUMENT("it cannot start at row %" PRId64 ", column %" PRId64,
                              shard->first_row, shard->first_column);
  return EMBQ_OK;
}

static embq_status add_shards(embq_table *table, const embq_shard *shards, int64_t count,
                              embq_address_index *seen) {
  EMBQ_TRY_ALLOC(table->parts, embq_alloc_array(count, sizeof *table->parts));
  embq_storage *storage = &table->storage;
  int64_t dim = 0;
  for (int64_t index = 0; index < count; index++) {
    const embq_shard *shard = &shards[index];
    if (!shard->table)
      return EMBQ_FAIL_ARGUMENT("shard %" PRId64 " has no table", index);
    const embq_format format = shards->table->storage.shape.format;
    EMBQ_TRY_AS(check_shard(shard, format), "shard %" PRId64, index);
    if (embq_address_index_find(seen, shard->table) >= 0)
      return EMBQ_FAIL_ARGUMENT("shards %" PRId64 " and %" PRId64 " are the same table",
                                embq_address_index_find(seen, shard->table), index);
    EMBQ_TRY(embq_address_index_add(seen, shard->table, index));
    const embq_region place =
        embq_shift(embq_table_extent(shard->table), shard->first_row, shard->first_column);
    table->parts[table->part_count++] = (embq_part){place, embq_table_retain(shard->table), 0, 0};
    storage->rows = embq_max(storage->rows, embq_end_row(&place));
    dim = embq_max(dim, place.first_column + place.columns);
    EMBQ_TRY(embq_make_row_shape(format, dim, &storage->shape));
  }
  for (const embq_part *part = table->parts; part < table->parts + count; part++)
    EMBQ_TRY(embq_check_columns(storage->shape.format, part->place.columns, dim));
  int64_t bytes;
  if (!embq_checked_mul(storage->rows, storage->shape.row_bytes, &bytes))
    return EMBQ_FAIL_ARGUMENT("a table cannot have %" PRId64 " rows", storage->rows);
  return embq_sort_tiling(table->parts, count, sizeof *table->parts, storage->rows, dim,
                          EMBQ_ERROR_ARGUMENT);
}

static embq_status join(embq_table **table, const embq_shard *shards, int64_t count,
                        const char *name) {
  EMBQ_REQUIRE(shards);
  EMBQ_TRY(embq_check_shard_count(count));
  EMBQ_TRY(embq_new_table(table, EMBQ_TABLE_SHARDED, 0, (embq_row_shape){0}, name));
  embq_address_index seen = {0};
  const embq_status status = add_shards(*table, shards, count, &seen);
  embq_address_index_free(&seen);
  return embq_table_keep_if_ok(table, status);
}

embq_status embq_table_join(embq_table **table, const embq_shard *shards, int64_t count,
                            const char *name) {
  EMBQ_REQUIRE(table);
  *table = NULL;
  return embq_in_operation(join(table, shards, count, name), "join", name);
}

embq_status embq_table_get_shard(const embq_table *table, int64_t index, embq_shard *shard) {
  EMBQ_REQUIRE(table);
  EMBQ_REQUIRE(shard);
  const int64_t count = table->kind == EMBQ_TABLE_SHARDED ? table->part_count : 0;
  if (index < 0 || index >= count)
    return EMBQ_FAIL_ARGUMENT("there is no shard %" PRId64 ": the table has %" PRId64, index,
                              count);
  const embq_part *part = &table->parts[index];
  *shard = (embq_shard){part->dense, part->place.first_row, part->place.first_column};
  return EMBQ_OK;
}

static embq_status frame(embq_table *view, embq_table *base, embq_region region) {
  view->base = embq_table_retain(base);
  view->region = region;
  EMBQ_TRY_ALLOC(view->parts, embq_alloc_array(base->part_count, sizeof *view->parts));
  for (int64_t index = 0; index < base->part_count; index++)
    view->part_count +=
        embq_clip_part(&base->parts[index], &region, &view->parts[view->part_count]);
  return EMBQ_OK;
}

static embq_status make_view(embq_table **table, embq_table *base, const embq_region *region) {
  EMBQ_REQUIRE(region);
  EMBQ_TRY(embq_check_has_size(base));
  EMBQ_TRY(embq_check_region(region, base->storage.rows, base->storage.shape.dim));
  EMBQ_TRY(
      embq_check_columns(base->storage.shape.format, region->columns, base->storage.shape.dim));
  EMBQ_TRY(embq_new_table(table, EMBQ_TABLE_VIEW, region->rows,
                          embq_narrow_shape(base->storage.shape, region->columns), base->name));
  return embq_table_keep_if_ok(
      table, frame(*table, embq_table_root(base),
                   embq_shift(*region, base->region.first_row, base->region.first_column)));
}

embq_status embq_table_view(embq_table **table, embq_table *base, const embq_region *region) {
  EMBQ_REQUIRE(table);
  *table = NULL;
  EMBQ_REQUIRE(base);
  return embq_in_operation(make_view(table, base, region), "view of", base->name);
}
