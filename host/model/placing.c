#include "host/model/placing.h"

#include "host/base/memory.h"
#include "host/table/parts.h"
#include "host/table/table_copy.h"

#include <stdlib.h>

embq_status embq_new_planned(embq_table **table, const embq_plan *plan,
                             const embq_planned_table *planned, int32_t rank, embq_device device) {
  embq_shard *shards;
  EMBQ_TRY_ALLOC(shards, embq_alloc_array(planned->shard_count, sizeof *shards));
  embq_status status = EMBQ_OK;
  for (int64_t index = 0; index < planned->shard_count && status == EMBQ_OK; index++) {
    const embq_region *region = &planned->regions[index];
    embq_table_options options = {.format = planned->shape.format,
                                  .device = embq_meta(),
                                  .name = planned->name,
                                  .hot_bytes = embq_planned_hot_bytes(plan, planned, index)};
    if (embq_rank_holds(planned, index, embq_rank_in_group(plan, rank)) && !embq_is_meta(device))
      options.home = device;
    shards[index] = (embq_shard){NULL, region->first_row, region->first_column};
    status = embq_new_dense(&shards[index].table, region->rows, region->columns, &options,
                            EMBQ_OWN_STREAM);
  }
  if (status == EMBQ_OK && planned->placement <= EMBQ_PLACE_TABLE)
    *table = embq_table_retain(shards->table);
  else if (status == EMBQ_OK)
    status = embq_table_join(table, shards, planned->shard_count, planned->name);
  for (int64_t index = 0; index < planned->shard_count; index++)
    embq_table_free(shards[index].table);
  free(shards);
  if (status == EMBQ_OK)
    (*table)->is_planned = true;
  return status;
}

static bool already_lies_so(const embq_table *source, const embq_table *outlined) {
  if (source->kind != outlined->kind || source->part_count != outlined->part_count ||
      strcmp(source->name, outlined->name) != 0)
    return false;
  for (int64_t index = 0; index < source->part_count; index++) {
    const embq_table *dense = source->parts[index].dense;
    const int64_t hot_bytes = outlined->parts[index].dense->hot_bytes;
    if (!embq_same_region(&source->parts[index].place, &outlined->parts[index].place) ||
        (hot_bytes && hot_bytes != dense->hot_bytes) ||
        !embq_same_device(embq_is_meta(dense->device) ? dense->home : dense->device,
                          outlined->parts[index].dense->home))
      return false;
  }
  return true;
}

static embq_status fill(embq_table *table, const embq_table *source) {
  for (const embq_part *part = table->parts; part < table->parts + table->part_count; part++)
    if (part->dense->home.kind != EMBQ_DEVICE_UNSET &&
        embq_region_presence(source, &part->place) != EMBQ_ALL_META)
      EMBQ_TRY(embq_table_go_home(part->dense));
  return embq_copy_table(source, table);
}

embq_status embq_place_table(embq_table **table, embq_table *source, const embq_plan *plan,
                             const embq_planned_table *planned, int32_t rank, embq_device device) {
  const embq_storage *storage = &source->storage;
  EMBQ_TRY(
      embq_plan_check_shape(planned, storage->shape.format, storage->rows, storage->shape.dim));
  EMBQ_TRY(embq_new_planned(table, plan, planned, rank, device));
  if (!already_lies_so(source, *table))
    return embq_table_keep_if_ok(table, fill(*table, source));
  embq_table_free(*table);
  *table = embq_table_retain(source);
  source->is_planned = true;
  return EMBQ_OK;
}
