/* Everything that bad data or a lack of memory can stop happens first, on memory that no one reads.
 * Only then are the targets' lookups stopped and their rows changed. */
#include "host/table/replace_rows.h"

#include "host/base/counters.h"
#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/base/wording.h"
#include "host/table/table_mapping.h"

#include <stdlib.h>

embq_status embq_replacement_add(embq_replacement *replacement, const embq_transfer *transfer,
                                 embq_device device) {
  EMBQ_TRY_ALLOC_MORE(replacement->items, replacement->count + 1, &replacement->capacity);
  replacement->items[replacement->count++] = (embq_replacement_item){*transfer, device, NULL};
  return EMBQ_OK;
}

embq_status embq_replacement_add_map(embq_replacement *replacement, embq_table *table,
                                     embq_id_map *map) {
  embq_replaced_map *maps = embq_grow_array(replacement->maps, sizeof *maps,
                                            replacement->map_count + 1, &replacement->map_capacity);
  if (!maps) {
    embq_map_free(map);
    return EMBQ_ERROR_MEMORY;
  }
  replacement->maps = maps;
  maps[replacement->map_count++] = (embq_replaced_map){table, map};
  return EMBQ_OK;
}

embq_status embq_wait_for_lookups(const embq_table *dense) {
  if (!dense->has_values)
    return EMBQ_OK;
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, dense->device, EMBQ_OWN_STREAM));
  return embq_leave(&scope, scope.backend->device->wait());
}

static embq_device place_of_rows(const embq_table *dense) {
  return dense->hot ? embq_cpu() : dense->device;
}

static embq_view private_rows(embq_device_layout layout, const embq_table *dense, int64_t first_row,
                              int64_t rows) {
  const int64_t stride = layout.row_stride_bytes;
  return (embq_view){dense->storage.memory + layout.leading_bytes + first_row * stride,
                     rows,
                     stride,
                     stride,
                     EMBQ_DTYPE_U8,
                     place_of_rows(dense)};
}

embq_status embq_copy_private_rows(const embq_table *source, int64_t source_row, embq_table *target,
                                   int64_t target_row, int64_t rows) {
  const int64_t step = embq_ceil_div(64 * EMBQ_MIB, target->storage.shape.row_bytes);
  embq_scope scope;
  const embq_backend *backend;
  EMBQ_TRY(embq_find_backend(target->device, &backend));
  const embq_device_layout layout = backend->device->layout(target->storage.shape);
  EMBQ_TRY(embq_enter(&scope, place_of_rows(target->hot ? source : target), EMBQ_OWN_STREAM));
  embq_status status = EMBQ_OK;
  for (int64_t done = 0; done < rows && status == EMBQ_OK; done += step) {
    const int64_t some = embq_min(step, rows - done);
    const embq_view from = private_rows(layout, source, source_row + done, some);
    const embq_view to = private_rows(layout, target, target_row + done, some);
    status = embq_check_interrupt();
    if (status == EMBQ_OK)
      status = embq_copy_now(&scope, &from, &to);
  }
  return embq_leave(&scope, status);
}

embq_status embq_reload_hot_rows(const embq_table *dense) {
  if (!dense->hot)
    return EMBQ_OK;
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, dense->device, EMBQ_OWN_STREAM));
  const embq_status status = scope.backend->hot->reload_slots(&dense->hot->image, scope.stream);
  return embq_leave(&scope,
                    status == EMBQ_OK ? scope.backend->device->stream_wait(scope.stream) : status);
}

static bool lacks_memory(const embq_table *target) {
  return embq_is_meta(target->device) || !embq_table_has_size(target);
}

static bool is_overwritten(const embq_replacement_item *item) {
  return !item->spare && item->transfer.target->has_values;
}

static embq_status make_spare(const embq_replacement *replacement, embq_replacement_item *item) {
  const embq_transfer *transfer = &item->transfer;
  const embq_table *target = transfer->target;
  if (!lacks_memory(target) && (replacement->in_place || !target->has_values))
    return EMBQ_OK;
  embq_table_options options = {.format = transfer->format, .device = item->device};
  if (target->hot) /* its copy lies in host memory too, and is never looked up */
    options.hot_bytes = embq_hot_bytes(1, target->hot->image.stride_bytes);
  else if (lacks_memory(target))
    options.hot_bytes = target->hot_bytes;
  const embq_status status = embq_new_dense(&item->spare, transfer->region.rows,
                                            transfer->region.columns, &options, EMBQ_OWN_STREAM);
  if (status == EMBQ_ERROR_MEMORY && target->has_values)
    embq_prefix_error(
        "no room for a spare copy%s",
        replacement->is_load ? embq_worded(", which EMBQ_LOAD_IN_PLACE does without", "", "") : "");
  return embq_in_operation(status, "table", target->name);
}

embq_status embq_replacement_prepare(embq_replacement *replacement) {
  for (int64_t index = 0; index < replacement->map_count; index++) {
    const embq_replaced_map taken = replacement->maps[index];
    replacement->maps[index].map = NULL;
    EMBQ_TRY(embq_in_operation(embq_change_set_map(&replacement->change, taken.table, taken.map),
                               "table", taken.table->name));
  }
  if (replacement->count == 0)
    return EMBQ_OK;
  embq_transfer *transfers;
  EMBQ_TRY_ALLOC(transfers,
                 replacement->transfers = embq_alloc_array(replacement->count, sizeof *transfers));
  int64_t count = 0;
  for (embq_replacement_item *item = replacement->items;
       item < replacement->items + replacement->count; item++) {
    EMBQ_TRY(make_spare(replacement, item));
    embq_transfer transfer = item->transfer;
    if (item->spare || is_overwritten(item))
      transfer.target = item->spare;
    if (embq_is_meta(item->device))
      embq_count(EMBQ_BYTES_SKIPPED,
                 transfer.region.rows * embq_row_bytes(transfer.format, transfer.region.columns));
    else
      transfers[count++] = transfer;
  }
  return embq_run_transfers(transfers, count, replacement->bind);
}

static embq_status overwrite(const embq_replacement *replacement) {
  embq_transfer *transfers = replacement->transfers;
  int64_t count = 0;
  for (int64_t index = 0; index < replacement->count; index++) {
    if (is_overwritten(&replacement->items[index])) {
      transfers[count] = replacement->items[index].transfer;
      transfers[count++].target->has_values = false;
    }
  }
  return embq_run_transfers(transfers, count, replacement->bind);
}

static embq_status replace_rows(const embq_replacement *replacement) {
  if (replacement->count == 0)
    return EMBQ_OK;
  const embq_replacement_item *end = replacement->items + replacement->count;
  for (const embq_replacement_item *item = replacement->items; item < end; item++)
    EMBQ_TRY(embq_wait_for_lookups(item->transfer.target));
  EMBQ_TRY(overwrite(replacement));
  for (const embq_replacement_item *item = replacement->items; item < end; item++) {
    embq_table *target = item->transfer.target;
    if (item->spare && lacks_memory(target))
      embq_table_adopt(target, item->spare);
    else if (item->spare)
      EMBQ_TRY(embq_copy_private_rows(item->spare, 0, target, 0, target->storage.rows));
    EMBQ_TRY(embq_reload_hot_rows(target));
    target->has_values = !embq_is_meta(target->device);
  }
  return EMBQ_OK;
}

embq_status embq_replacement_commit(embq_replacement *replacement) {
  EMBQ_TRY(replace_rows(replacement));
  return embq_change_store(&replacement->change);
}

embq_status embq_replacement_run(embq_replacement *replacement) {
  embq_lock_set *locks = &replacement->change.locks;
  for (int64_t index = 0; index < replacement->count; index++)
    EMBQ_TRY(embq_lock_set_add(locks, replacement->items[index].transfer.target, EMBQ_TO_WRITE));
  for (int64_t index = 0; index < replacement->map_count; index++)
    EMBQ_TRY(embq_lock_set_add(locks, replacement->maps[index].table, EMBQ_TO_WRITE));
  if (locks->count == 0)
    return EMBQ_OK;
  EMBQ_TRY(embq_change_begin(&replacement->change));
  EMBQ_TRY(embq_replacement_prepare(replacement));
  EMBQ_TRY(embq_lock_set_stop_lookups(locks));
  const embq_status status = embq_replacement_commit(replacement);
  embq_lock_set_resume_lookups(locks);
  return status;
}

void embq_replacement_free(embq_replacement *replacement) {
  embq_change_end(&replacement->change);
  for (int64_t index = 0; index < replacement->map_count; index++)
    embq_map_free(replacement->maps[index].map);
  free(replacement->maps);
  for (int64_t index = 0; index < replacement->count; index++)
    embq_table_free(replacement->items[index].spare);
  free(replacement->items);
  free(replacement->transfers);
  *replacement = (embq_replacement){0};
}
