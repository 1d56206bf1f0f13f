#include "host/checkpoint/read/hot_budget.h"

#include "embq/hot.h"
#include "host/base/memory.h"
#include "host/table/lock_set.h"

#include <inttypes.h>
#include <stdlib.h>

static int by_home(const void *left, const void *right) {
  const embq_device a = ((const embq_locked_table *)left)->dense->home;
  const embq_device b = ((const embq_locked_table *)right)->dense->home;
  return a.kind != b.kind ? (int)a.kind - (int)b.kind : a.index - b.index;
}

/* For shards of one home. `sizes` has room for them. */
static embq_status divide(const embq_locked_table *shards, int64_t count, int64_t hot_bytes,
                          int64_t *sizes) {
  const embq_backend *backend;
  EMBQ_TRY(embq_find_backend(shards->dense->home, &backend));
  if (!backend->keeps_hot_rows)
    return embq_refuse_hot_rows();
  for (int64_t index = 0; index < count; index++) {
    const embq_storage *storage = &shards[index].dense->storage;
    sizes[index] = embq_layout_bytes(backend->device->layout(storage->shape), storage->rows);
  }
  EMBQ_TRY(embq_divide_hot_bytes(hot_bytes, sizes, count, sizes));
  for (int64_t index = 0; index < count; index++)
    shards[index].dense->hot_bytes = sizes[index];
  return EMBQ_OK;
}

static embq_status deal(embq_lock_set *shards, int64_t hot_bytes, int64_t *sizes) {
  embq_locked_table *items = shards->items;
  qsort(items, (size_t)shards->count, sizeof *items, by_home);
  for (int64_t first = 0, end = 0; first < shards->count; first = end) {
    while (end < shards->count && by_home(&items[first], &items[end]) == 0)
      items[end++].dense->hot_bytes = hot_bytes;
    if (items[first].dense->home.kind != EMBQ_DEVICE_UNSET)
      EMBQ_TRY(divide(&items[first], end - first, hot_bytes, sizes));
  }
  return EMBQ_OK;
}

embq_status embq_deal_hot_bytes(const embq_model_entry *entries, int64_t count,
                                const embq_load_options *options) {
  if (options->hot_bytes < 0)
    return EMBQ_FAIL_ARGUMENT("hot_bytes is %" PRId64, options->hot_bytes);
  if (options->hot_bytes == 0 || count == 0)
    return EMBQ_OK;
  if (options->device.kind == EMBQ_DEVICE_CPU)
    return embq_refuse_hot_rows();
  embq_lock_set shards = {0}; /* it lists each once */
  embq_status status = EMBQ_OK;
  for (int64_t index = 0; index < count && status == EMBQ_OK; index++)
    status = embq_lock_set_add(&shards, entries[index].table, EMBQ_TO_READ);
  embq_lock_set_sort(&shards);
  int64_t *sizes = embq_alloc_array(shards.count, sizeof *sizes);
  if (status == EMBQ_OK)
    status = sizes ? deal(&shards, options->hot_bytes, sizes) : EMBQ_ERROR_MEMORY;
  free(sizes);
  embq_lock_set_free(&shards);
  return status;
}
