#include "host/table/shards.h"

#include "host/base/memory.h"
#include "host/table/parts.h"
#include "host/table/table_copy.h"

#include <inttypes.h>
#include <stdlib.h>

embq_status embq_read_placed_sharding(const embq_sharding *theirs, embq_sharding *ours) {
  EMBQ_TRY(embq_read_sharding(theirs, ours));
  if (!ours->devices)
    return EMBQ_FAIL_ARGUMENT("sharding.devices is NULL");
  const embq_backend *backend;
  for (int64_t index = 0; index < ours->count; index++)
    EMBQ_TRY_AS(embq_find_backend(ours->devices[index], &backend), "sharding.devices[%" PRId64 "]",
                index);
  return EMBQ_OK;
}

static embq_status add_shards(embq_shard *shards, int64_t count, const embq_outline *outline,
                              const embq_sharding *sharding) {
  for (int64_t index = 0; index < count; index++) {
    const embq_region region = embq_shard_region(sharding, outline->rows, outline->dim, index);
    const embq_device device = sharding->devices[outline->place + index];
    const embq_table_options options = {.format = outline->format,
                                        .device = embq_meta(),
                                        .name = outline->name,
                                        .home = embq_is_meta(device) ? outline->home : device};
    shards[index] = (embq_shard){NULL, region.first_row, region.first_column};
    EMBQ_TRY(embq_new_dense(&shards[index].table, region.rows, region.columns, &options,
                            EMBQ_OWN_STREAM));
  }
  return EMBQ_OK;
}

embq_status embq_new_outlined(embq_table **table, const embq_outline *outline,
                              const embq_sharding *sharding) {
  const int64_t count = embq_shard_count(sharding, outline->dim);
  embq_shard *shards;
  EMBQ_TRY_ALLOC(shards, embq_alloc_array(count, sizeof *shards));
  embq_status status = add_shards(shards, count, outline, sharding);
  if (status == EMBQ_OK && sharding->kind == EMBQ_SHARD_TABLE)
    *table = embq_table_retain(shards->table);
  else if (status == EMBQ_OK)
    status = embq_table_join(table, shards, count, outline->name);
  for (int64_t index = 0; index < count; index++)
    embq_table_free(shards[index].table);
  free(shards);
  return status;
}

static bool already_lies_so(const embq_table *source, const embq_table *outlined,
                            const embq_device *devices) {
  if (source->kind != outlined->kind || source->part_count != outlined->part_count)
    return false;
  for (int64_t index = 0; index < source->part_count; index++) {
    const embq_table *dense = source->parts[index].dense;
    if (!embq_same_region(&source->parts[index].place, &outlined->parts[index].place) ||
        !(embq_same_device(dense->device, devices[index]) ||
          embq_same_device(dense->home, devices[index])))
      return false;
  }
  return true;
}

static embq_status fill_shards(embq_table *table, const embq_table *source,
                               const embq_device *devices) {
  for (int64_t index = 0; index < table->part_count; index++) {
    const embq_part *part = &table->parts[index];
    if (!embq_is_meta(devices[index]) &&
        embq_region_presence(source, &part->place) != EMBQ_ALL_META)
      EMBQ_TRY(embq_table_go_home(part->dense));
  }
  return embq_copy_table(source, table);
}

embq_status embq_shard_table(embq_table **table, embq_table *source, const embq_sharding *sharding,
                             int64_t place, bool reuse) {
  EMBQ_TRY(embq_check_has_size(source));
  const embq_storage *storage = &source->storage;
  const embq_outline outline = {
      source->name,          storage->rows, storage->shape.dim,
      storage->shape.format, place,         embq_table_real_device(source)};
  EMBQ_TRY(embq_new_outlined(table, &outline, sharding));
  if (!reuse || !already_lies_so(source, *table, sharding->devices + place))
    return embq_table_keep_if_ok(table, fill_shards(*table, source, sharding->devices + place));
  embq_table_free(*table);
  *table = embq_table_retain(source);
  return EMBQ_OK;
}

embq_status embq_table_shard(embq_table **table, const embq_table *source,
                             const embq_sharding *sharding) {
  EMBQ_REQUIRE(table);
  *table = NULL;
  EMBQ_REQUIRE(source);
  embq_sharding ours;
  embq_status status = embq_read_placed_sharding(sharding, &ours);
  if (status == EMBQ_OK)
    status = embq_shard_table(table, (embq_table *)source, &ours, 0, false);
  return embq_in_operation(status, "shard", source->name);
}
