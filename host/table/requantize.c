/* A shard of whole rows is quantized on its device. Column shards meet on the host, since a row's
 * range comes from all its columns. */
#include "host/table/requantize.h"

#include "embq/shard.h"
#include "host/base/counters.h"
#include "host/base/memory.h"
#include "host/format/portable.h"
#include "host/format/traits.h"
#include "host/quantize/rows.h"
#include "host/table/lock_set.h"
#include "host/table/parts.h"
#include "host/table/table_read.h"
#include "host/table/table_write.h"

#include <stdlib.h>

/* The shards that share some rows. */
typedef struct band {
  const embq_table *source;
  const embq_part *old;
  const embq_shard *new;
  int64_t count;
  embq_region region;
  embq_row_shape shape; /* of a whole new row */
  embq_method method;
} band;

static embq_status read_values(const band *shards, int64_t first, const embq_view *floats) {
  if (shards->count == 1)
    return embq_table_read_rows(shards->old->dense, first, floats);
  const embq_region region = embq_some_rows(shards->region, first, floats->rows);
  return embq_read_region(shards->source, &region, floats->data);
}

/* `scratch` has room for the rows. */
static embq_status write_rows(const band *shards, int64_t first, const embq_view *rows,
                              void *scratch) {
  if (shards->count == 1)
    return embq_table_write_rows(shards->new->table, first, rows);
  for (const embq_shard *shard = shards->new; shard < shards->new + shards->count; shard++) {
    const embq_column_cursor whole = {rows->data, shards->shape, shard->first_column};
    const embq_column_cursor cut = {scratch, shard->table->storage.shape, 0};
    (void)embq_splice_columns(&whole, &cut, rows->rows, cut.shape.dim);
    const embq_view slice = embq_host_rows(scratch, rows->rows, cut.shape);
    EMBQ_TRY(embq_table_write_rows(shard->table, first, &slice));
  }
  return EMBQ_OK;
}

static embq_status quantize_pieces(embq_scope *scope, const band *shards) {
  const embq_row_shape old = shards->source->storage.shape;
  const int64_t step = embq_staging_rows(shards->region.rows, old.dim);
  embq_view floats;
  embq_view rows;
  embq_view slices = {0};
  EMBQ_TRY(embq_scratch(scope, EMBQ_DTYPE_U8, step, old.row_bytes, &floats));
  EMBQ_TRY(embq_scratch(scope, EMBQ_DTYPE_U8, step, shards->shape.row_bytes, &rows));
  if (shards->count > 1)
    EMBQ_TRY(embq_scratch(scope, EMBQ_DTYPE_U8, step, shards->shape.row_bytes, &slices));
  for (int64_t first = 0; first < shards->region.rows; first += step) {
    floats.rows = rows.rows = embq_min(step, shards->region.rows - first);
    const embq_view values = {
        floats.data, floats.rows, old.dim, old.row_bytes, old.encoding.stored_dtype, floats.device};
    const embq_row_view target = embq_view_rows(shards->shape, EMBQ_LAYOUT_PACKED, &rows);
    EMBQ_TRY(read_values(shards, first, &floats));
    EMBQ_TRY(embq_quantize_into(scope, &values, shards->method, NULL, &target,
                                shards->region.first_row + first));
    EMBQ_TRY(write_rows(shards, first, &rows, slices.data));
  }
  return EMBQ_OK;
}

static embq_status quantize_band(const band *shards) {
  if (shards->region.rows == 0)
    return EMBQ_OK;
  if (embq_region_presence(shards->source, &shards->region) == EMBQ_ALL_META) {
    embq_count(EMBQ_BYTES_SKIPPED, shards->region.rows * shards->shape.row_bytes);
    return EMBQ_OK;
  }
  EMBQ_TRY(embq_check_readable(shards->source, &shards->region));
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, shards->count == 1 ? shards->old->dense->device : embq_cpu(),
                      EMBQ_OWN_STREAM));
  EMBQ_TRY(embq_leave(&scope, quantize_pieces(&scope, shards)));
  for (int64_t index = 0; index < shards->count; index++)
    shards->new[index].table->has_values = true;
  return EMBQ_OK;
}

static embq_status quantize_shards(const embq_table *source, embq_shard *shards, embq_format format,
                                   embq_method method) {
  for (int64_t index = 0; index < source->part_count; index++) {
    const embq_part *part = &source->parts[index];
    const embq_table *old = part->dense;
    EMBQ_TRY(embq_check_columns(format, part->place.columns, source->storage.shape.dim));
    const embq_table_options options = {.format = format,
                                        .device = old->device,
                                        .name = old->name,
                                        .home = old->home,
                                        .hot_bytes = old->hot_bytes};
    shards[index] = (embq_shard){NULL, part->place.first_row, part->place.first_column};
    EMBQ_TRY(embq_new_dense(&shards[index].table, part->place.rows, part->place.columns, &options,
                            EMBQ_OWN_STREAM));
  }
  band next = {.source = source, .method = method};
  EMBQ_TRY(embq_make_row_shape(format, source->storage.shape.dim, &next.shape));
  for (int64_t first = 0; first < source->part_count; first += next.count) {
    next.old = &source->parts[first];
    next.new = &shards[first];
    next.count = embq_band_length(next.old, source->part_count - first, sizeof *next.old);
    next.region = (embq_region){next.old->place.first_row, next.old->place.rows, 0, next.shape.dim};
    EMBQ_TRY(quantize_band(&next));
  }
  return EMBQ_OK;
}

static embq_status convert(embq_table **table, const embq_table *source, embq_format format,
                           embq_method method, embq_shard *shards, embq_lock_set *locks) {
  EMBQ_TRY(embq_lock_set_add(locks, source, EMBQ_TO_READ));
  EMBQ_TRY(embq_lock_set_acquire(locks));
  embq_status status = quantize_shards(source, shards, format, method);
  if (status == EMBQ_OK && source->kind == EMBQ_TABLE_SHARDED)
    status = embq_table_join(table, shards, source->part_count, source->name);
  else if (status == EMBQ_OK)
    *table = embq_table_retain(shards->table);
  if (status == EMBQ_OK && source->map)
    status = embq_map_clone(&(*table)->map, source->map, true);
  embq_lock_set_release(locks);
  return embq_table_keep_if_ok(table, status);
}

embq_status embq_requantize(embq_table **table, const embq_table *source, embq_format format,
                            embq_method method) {
  *table = NULL;
  embq_shard *shards;
  EMBQ_TRY_ALLOC(shards, embq_alloc_array(source->part_count, sizeof *shards));
  embq_lock_set locks = {0};
  const embq_status status = convert(table, source, format, method, shards, &locks);
  embq_lock_set_free(&locks);
  for (int64_t index = 0; index < source->part_count; index++)
    embq_table_free(shards[index].table);
  free(shards);
  return status;
}
