/* What a table says of itself. */
#include "host/base/sized_struct.h"
#include "host/table/parts.h"

embq_status embq_table_get_info(const embq_table *table, embq_table_info *info) {
  EMBQ_REQUIRE(table);
  const embq_storage *storage = &table->storage;
  embq_table_info ours = {.name = table->name,
                          .rows = storage->rows,
                          .dim = storage->shape.dim,
                          .row_bytes = storage->shape.row_bytes,
                          .bytes = storage->rows * storage->shape.row_bytes,
                          .device = embq_table_device(table),
                          .home = table->home,
                          .format = storage->shape.format,
                          .kind = table->kind,
                          .shard_count = table->kind == EMBQ_TABLE_SHARDED ? table->part_count : 0,
                          .base = table->base,
                          .region = table->region,
                          .memory = storage->hot ? NULL : storage->memory,
                          .mapping = table->map ? table->map->kind : EMBQ_MAPPING_NONE};
  ours.has_values = embq_table_has_size(table) && !embq_is_meta(ours.device);
  for (const embq_part *part = table->parts; part < table->parts + table->part_count; part++) {
    ours.memory_bytes += table->base ? 0 : part->dense->memory_bytes;
    ours.has_values &= part->dense->has_values || part->place.rows == 0;
    ours.is_mapped |= part->dense->storage.memory_kind == EMBQ_MEMORY_MAPPED;
  }
  return embq_struct_write(info, &ours, sizeof ours, "info");
}
