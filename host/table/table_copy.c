/* Whole rows go straight from device to device where the two are of one kind. Everything else
 * passes through the host as portable rows. */
#include "host/table/table_copy.h"
#include "host/keys/map_changes.h"

#include "host/base/counters.h"
#include "host/table/parts.h"
#include "host/table/replace_rows.h"
#include "host/table/table_mapping.h"
#include "host/table/table_read.h"

static embq_status read_source(const void *source, const embq_region *region, uint8_t *data) {
  return embq_read_region(source, region, data);
}

static bool goes_straight(const embq_table *source, const embq_part *target) {
  const embq_part_range near = embq_parts_near(source, &target->place);
  for (const embq_part *whole = near.first; whole < near.end; whole++) {
    embq_part part;
    if (embq_clip_part(whole, &target->place, &part) &&
        (part.dense->device.kind != target->dense->device.kind ||
         part.place.columns != target->place.columns ||
         part.place.columns != part.dense->storage.shape.dim))
      return false;
  }
  return true;
}

static embq_status copy_straight(const embq_table *source, const embq_part *target) {
  EMBQ_TRY(embq_wait_for_lookups(target->dense));
  const embq_part_range near = embq_parts_near(source, &target->place);
  for (const embq_part *whole = near.first; whole < near.end; whole++) {
    embq_part part;
    if (embq_clip_part(whole, &target->place, &part))
      EMBQ_TRY(embq_copy_private_rows(part.dense, part.first_row, target->dense,
                                      part.place.first_row, part.place.rows));
  }
  return EMBQ_OK;
}

/* Nothing reads a part that has no values, so filling it need not wait for the commit. */
static embq_status prepare(const embq_table *source, const embq_table *target,
                           embq_replacement *replacement) {
  for (const embq_part *part = target->parts; part < target->parts + target->part_count; part++) {
    if (embq_is_meta(part->dense->device))
      continue;
    EMBQ_TRY_AS(embq_check_readable(source, &part->place), "the source");
    const embq_transfer transfer = {
        {.read = read_source, .context = source},
        embq_some_rows(part->place, 0, embq_min(part->place.rows, source->storage.rows)),
        source->storage.shape.format,
        part->dense};
    if (!goes_straight(source, part))
      EMBQ_TRY(embq_replacement_add(replacement, &transfer, part->dense->device));
    else if (!part->dense->has_values)
      EMBQ_TRY(copy_straight(source, part));
  }
  return embq_replacement_prepare(replacement);
}

static embq_status commit(const embq_table *source, const embq_table *target,
                          embq_replacement *replacement) {
  EMBQ_TRY(embq_replacement_commit(replacement));
  for (const embq_part *part = target->parts; part < target->parts + target->part_count; part++) {
    embq_table *dense = part->dense;
    if (embq_is_meta(dense->device))
      embq_count(EMBQ_BYTES_SKIPPED, part->place.rows * dense->storage.shape.row_bytes);
    else if (dense->has_values && goes_straight(source, part))
      EMBQ_TRY(copy_straight(source, part));
    if (goes_straight(source, part))
      EMBQ_TRY(embq_reload_hot_rows(dense));
    dense->has_values = !embq_is_meta(dense->device);
  }
  return EMBQ_OK;
}

/* How much of the source's mapping a copy takes. */
typedef enum map_share { ALL_OF_MAP, OUTLINE_OF_MAP } map_share;

static embq_status add_map(const embq_table *source, embq_table *target, map_share share,
                           embq_replacement *replacement) {
  if (!source->map)
    return embq_check_needs_no_mapping(target, "the source");
  embq_id_map *map = NULL;
  embq_status status = embq_map_clone(&map, source->map, share == ALL_OF_MAP);
  if (status == EMBQ_OK)
    status = embq_map_resize(&map, target->storage.rows);
  if (status == EMBQ_OK)
    return embq_replacement_add_map(replacement, target, map);
  embq_map_free(map);
  return status;
}

static embq_status lock_and_copy(const embq_table *source, embq_table *target, map_share share,
                                 embq_replacement *replacement) {
  embq_lock_set *locks = &replacement->change.locks;
  EMBQ_TRY(embq_lock_set_add(locks, source, EMBQ_TO_READ));
  EMBQ_TRY(embq_lock_set_add(locks, target, EMBQ_TO_WRITE));
  embq_lock_set_sort(locks);
  if (locks->count < source->part_count + target->part_count)
    return EMBQ_FAIL_ARGUMENT("the source and the target share memory");
  EMBQ_TRY(embq_change_begin(&replacement->change));
  EMBQ_TRY(add_map(source, target, share, replacement));
  EMBQ_TRY(prepare(source, target, replacement));
  EMBQ_TRY(embq_lock_set_stop_lookups(locks));
  const embq_status status = commit(source, target, replacement);
  embq_lock_set_resume_lookups(locks);
  return status;
}

/* The target may be a new dense table that has more rows, which are zeros already. */
static embq_status copy(const embq_table *source, embq_table *target, map_share share) {
  embq_replacement replacement = {0};
  const embq_status status = lock_and_copy(source, target, share, &replacement);
  embq_replacement_free(&replacement);
  return status;
}

embq_status embq_copy_table(const embq_table *source, embq_table *target) {
  EMBQ_TRY(embq_check_writable(target));
  EMBQ_TRY(embq_check_has_size(source));
  const embq_storage *given = &source->storage;
  if (!embq_table_has_shape(target, given->shape.format, given->rows, given->shape.dim))
    return EMBQ_FAIL_ARGUMENT("the source is %s, but the target is %s",
                              embq_table_to_text(source).text, embq_table_to_text(target).text);
  return source == target ? EMBQ_OK : copy(source, target, ALL_OF_MAP);
}

embq_status embq_table_copy_from(embq_table *table, const embq_table *source) {
  EMBQ_REQUIRE(table);
  EMBQ_REQUIRE(source);
  return embq_in_operation(embq_copy_table(source, table), "copy into", table->name);
}

static embq_status copy_to(embq_table **table, const embq_table *source,
                           const embq_table_options *options, void *stream) {
  embq_table_options ours;
  EMBQ_TRY(embq_read_placed_options(options, &ours));
  EMBQ_TRY(embq_check_has_size(source));
  const embq_region all = embq_table_extent(source);
  if (embq_is_meta(ours.device))
    ours.home = embq_device_or(ours.home, embq_table_real_device(source));
  else
    EMBQ_TRY(embq_check_readable(source, &all));
  ours.format = source->storage.shape.format;
  ours.name = ours.name ? ours.name : source->name;
  EMBQ_TRY(embq_new_with_capacity(table, all.rows, all.columns, &ours,
                                  embq_stream_to_make(&ours, stream)));
  return embq_table_keep_if_ok(
      table, copy(source, *table, embq_is_meta(ours.device) ? OUTLINE_OF_MAP : ALL_OF_MAP));
}

embq_status embq_table_to(embq_table **table, const embq_table *source,
                          const embq_table_options *options, void *stream) {
  EMBQ_REQUIRE(table);
  *table = NULL;
  EMBQ_REQUIRE(source);
  return embq_in_operation(copy_to(table, source, options, stream), "move", source->name);
}
