#include "host/table/change.h"

#include "host/base/memory.h"
#include "host/keys/map_changes.h"

#include <stdlib.h>

typedef struct embq_staged_block {
  embq_table *lender;
  embq_scratch_block block;
} staged_block;

/* Rows for a dense table, or else blocks for a GPU's copy of a mapping. */
typedef struct embq_staged_store {
  const embq_table *dense;
  embq_map_block *image;
  embq_view items;
  const int64_t *targets; /* NULL for a whole image */
} staged_store;

typedef struct embq_staged_map {
  embq_table *table;
  embq_map_patch patch;
  bool swaps;
  embq_id_map *other; /* the new one, and after the swap the old */
} staged_map;

embq_status embq_change_begin(embq_change *change) {
  EMBQ_TRY(embq_lock_set_acquire(&change->locks));
  change->is_locked = true;
  return EMBQ_OK;
}

static int64_t bytes_of(const embq_table *table) {
  return table->storage.rows * table->storage.shape.row_bytes;
}

embq_status embq_change_allocate(embq_change *change, embq_table *table, embq_view *view) {
  EMBQ_TRY_ALLOC_MORE(change->blocks, change->block_count + 1, &change->block_capacity);
  staged_block *staged = &change->blocks[change->block_count];
  view->row_stride_bytes = view->columns * embq_dtype_bytes(view->dtype);
  EMBQ_TRY(embq_scratch_take(&table->scratch, bytes_of(table), view->device,
                             view->rows * view->row_stride_bytes, &staged->block));
  staged->lender = table;
  change->block_count++;
  view->data = staged->block.memory;
  return EMBQ_OK;
}

embq_status embq_change_copy(embq_change *change, embq_table *table, embq_device device,
                             embq_view *view) {
  const embq_view source = *view;
  view->device = device;
  EMBQ_TRY(embq_change_allocate(change, table, view));
  return embq_copy(&source, view, EMBQ_OWN_STREAM);
}

static embq_status add_store(embq_change *change, staged_store store) {
  const embq_device device = store.items.device;
  EMBQ_TRY_ALLOC_MORE(change->stores, change->store_count + 1, &change->store_capacity);
  change->stores[change->store_count++] = store;
  for (int64_t index = 0; index < change->gpu_count; index++)
    if (embq_same_device(change->gpus[index], device))
      return EMBQ_OK;
  const embq_backend *backend;
  EMBQ_TRY(embq_find_backend(device, &backend));
  if (backend->is_asynchronous) {
    EMBQ_TRY_ALLOC_MORE(change->gpus, change->gpu_count + 1, &change->gpu_capacity);
    change->gpus[change->gpu_count++] = device;
  }
  return EMBQ_OK;
}

embq_status embq_change_add_rows(embq_change *change, const embq_table *dense,
                                 const embq_view *rows, const embq_view *targets) {
  return add_store(change, (staged_store){dense, NULL, *rows, targets->data});
}

static embq_status add_map(embq_change *change, staged_map staged) {
  staged_map *maps =
      embq_grow_array(change->maps, sizeof *maps, change->map_count + 1, &change->map_capacity);
  if (!maps) {
    embq_map_patch_free(&staged.patch);
    embq_map_free(staged.other);
    return EMBQ_ERROR_MEMORY;
  }
  change->maps = maps;
  maps[change->map_count++] = staged;
  return EMBQ_OK;
}

embq_status embq_change_add_patch(embq_change *change, embq_table *table, embq_map_patch *patch) {
  const embq_map_patch taken = *patch;
  *patch = (embq_map_patch){0};
  EMBQ_TRY(add_map(change, (staged_map){table, .patch = taken}));
  for (int64_t index = 0; index < table->map->copy_count; index++) {
    const embq_map_copy *copy = &table->map->copies[index];
    embq_view blocks = embq_block_view(taken.blocks, taken.count, embq_cpu());
    embq_view targets = embq_vector(taken.targets, EMBQ_DTYPE_I64, taken.count, embq_cpu());
    EMBQ_TRY(embq_change_copy(change, table, copy->device, &blocks));
    if (taken.targets)
      EMBQ_TRY(embq_change_copy(change, table, copy->device, &targets));
    EMBQ_TRY(add_store(change, (staged_store){NULL, copy->memory, blocks, targets.data}));
  }
  return EMBQ_OK;
}

embq_status embq_change_swap_map(embq_change *change, embq_table *table, embq_id_map *map) {
  return add_map(change, (staged_map){table, .swaps = true, .other = map});
}

static embq_status store_one(const embq_backend *backend, const staged_store *store, void *stream) {
  const embq_view *items = &store->items;
  if (store->dense) {
    const embq_storage *storage = &store->dense->storage;
    const embq_row_view rows = embq_view_rows(storage->shape, EMBQ_LAYOUT_PACKED, items);
    return backend->rows->scatter(&rows, storage, store->targets, stream);
  }
  if (store->targets)
    return backend->queue->patch_map(items->data, store->targets, items->rows, store->image,
                                     stream);
  const embq_view image = embq_block_view(store->image, items->rows, items->device);
  return backend->device->copy(items, &image, stream);
}

typedef embq_status device_step(const embq_change *change, const embq_scope *scope);

static embq_status store_on(const embq_change *change, const embq_scope *scope) {
  const embq_backend *backend = scope->backend;
  void *stream = NULL;
  if (backend->is_asynchronous)
    EMBQ_TRY(backend->queue->begin_store(&stream));
  for (int64_t index = 0; index < change->store_count; index++)
    if (embq_same_device(change->stores[index].items.device, scope->device))
      EMBQ_TRY(store_one(backend, &change->stores[index], stream));
  return backend->is_asynchronous ? backend->queue->end_store() : EMBQ_OK;
}

static embq_status prepare_to_store(const embq_change *change, const embq_scope *scope) {
  (void)change;
  return scope->backend->queue->prepare_to_store();
}

static embq_status await_stores(const embq_change *change, const embq_scope *scope) {
  (void)change;
  return scope->backend->queue->await_stores();
}

static embq_status on_device(const embq_change *change, embq_device device, device_step *step) {
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, device, EMBQ_OWN_STREAM));
  return embq_leave(&scope, step(change, &scope));
}

static embq_status on_each_gpu(const embq_change *change, device_step *step) {
  for (int64_t index = 0; index < change->gpu_count; index++)
    EMBQ_TRY(on_device(change, change->gpus[index], step));
  return EMBQ_OK;
}

static void mark_stores(const embq_change *change, bool are_queued) {
  for (int64_t index = 0; index < change->locks.count; index++)
    if (change->locks.items[index].purpose == EMBQ_TO_WRITE)
      change->locks.items[index].dense->has_queued_store = are_queued;
}

static embq_status begin_storing(embq_change *change) {
  mark_stores(change, change->gpu_count > 0);
  EMBQ_TRY(on_each_gpu(change, store_on));
  for (staged_map *staged = change->maps; staged < change->maps + change->map_count; staged++) {
    embq_id_map *old = staged->table->map;
    if (staged->swaps) {
      staged->table->map = staged->other;
      staged->other = old;
    } else if (old->is_looked_up_on_host) {
      embq_store_patch(old, &staged->patch);
    }
  }
  return change->store_count > 0 ? on_device(change, embq_cpu(), store_on) : EMBQ_OK;
}

/* Host images that no lookup reads are patched only now, since that may take milliseconds. It waits
 * on every GPU even after a failure, since the staged memory is used again. */
static embq_status finish_storing(const embq_change *change, embq_status status) {
  for (const staged_map *staged = change->maps;
       status == EMBQ_OK && staged < change->maps + change->map_count; staged++)
    if (!staged->swaps && !staged->table->map->is_looked_up_on_host)
      embq_store_patch(staged->table->map, &staged->patch);
  for (int64_t index = 0; index < change->gpu_count; index++) {
    const embq_saved_error earlier = embq_save_error();
    const embq_status waited = on_device(change, change->gpus[index], await_stores);
    if (status != EMBQ_OK)
      embq_restore_error(&earlier);
    else
      status = waited;
  }
  mark_stores(change, false);
  return status;
}

embq_status embq_change_prepare(const embq_change *change) {
  return on_each_gpu(change, prepare_to_store);
}

embq_status embq_change_store(embq_change *change) {
  EMBQ_TRY(embq_change_prepare(change));
  return finish_storing(change, begin_storing(change));
}

embq_status embq_change_commit(embq_change *change) {
  if (change->store_count == 0 && change->map_count == 0)
    return EMBQ_OK;
  EMBQ_TRY(embq_change_prepare(change));
  EMBQ_TRY(embq_lock_set_stop_lookups(&change->locks));
  const embq_status status = begin_storing(change);
  embq_lock_set_resume_lookups(&change->locks);
  return finish_storing(change, status);
}

void embq_change_end(embq_change *change) {
  for (int64_t index = 0; index < change->block_count; index++) {
    embq_table *lender = change->blocks[index].lender;
    embq_scratch_return(&lender->scratch, bytes_of(lender), change->blocks[index].block);
  }
  if (change->is_locked)
    embq_lock_set_release(&change->locks);
  for (int64_t index = 0; index < change->map_count; index++) {
    embq_map_patch_free(&change->maps[index].patch);
    embq_map_free(change->maps[index].other);
  }
  embq_lock_set_free(&change->locks);
  free(change->blocks);
  free(change->stores);
  free(change->maps);
  free(change->gpus);
  *change = (embq_change){0};
}

embq_status embq_follow_stores(const embq_lock_set *locks, const embq_scope *scope) {
  for (int64_t index = 0; index < locks->count; index++)
    if (locks->items[index].dense->has_queued_store)
      return scope->backend->queue->follow_stores(scope->stream);
  return EMBQ_OK;
}
