/* A lookup finds a row's slot in one kernel, and reads it in a later one. So a slot changes in
 * steps, each of which ends before the next begins:
 *
 * 1. Its tag is cleared. From then on, lookups read its row from the host.
 * 2. The lookups that may have seen the tag end: first their threads finish queuing, and then the
 *    GPU runs what they queued, and any replays.
 * 3. It is filled.
 * 4. It gets its new tag. */
#include "host/hot/hot_set.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/text.h"

#include <inttypes.h>
#include <stdlib.h>

embq_status embq_count_hot_sets(int64_t hot_bytes, embq_device_layout layout, int64_t rows,
                                int64_t *sets) {
  const int64_t whole = embq_layout_bytes(layout, rows);
  *sets = whole <= hot_bytes ? 0 : embq_sets_within(hot_bytes, layout.row_stride_bytes);
  if (whole <= hot_bytes)
    return EMBQ_OK;
  if (*sets == 0)
    return EMBQ_FAIL_ARGUMENT("%" PRId64 " bytes are too few for its hot rows, which need %" PRId64,
                              hot_bytes,
                              embq_min(whole, embq_hot_bytes(1, layout.row_stride_bytes)));
  if (rows >= EMBQ_NO_TAG)
    return EMBQ_FAIL_ARGUMENT("it has %" PRId64 " rows, but a table or a shard with hot rows has "
                              "fewer than %u; shard it by row",
                              rows, EMBQ_NO_TAG);
  return EMBQ_OK;
}

static embq_status pin(const embq_scope *scope, int64_t bytes, uint8_t **memory) {
  EMBQ_TRY_AS(scope->backend->queue->alloc_pinned(bytes, (void **)memory),
              "cannot pin %" PRId64 " bytes (%s) of host memory", bytes,
              embq_size_to_text(bytes).text);
  return EMBQ_OK;
}

embq_status embq_hot_set_create(embq_hot_set **made, embq_storage *storage, int64_t sets,
                                void *lent, const embq_scope *scope) {
  const embq_device_ops *device = scope->backend->device;
  const embq_device_layout layout = device->layout(storage->shape);
  const int64_t bytes = embq_layout_bytes(layout, storage->rows);
  embq_hot_set *hot;
  EMBQ_TRY_ALLOC(hot, *made = embq_alloc_array(1, sizeof *hot));
  hot->host_bytes = bytes + embq_hot_host_bytes(sets, storage->rows);
  EMBQ_TRY(scope->backend->hot->prepare());
  if (!lent)
    EMBQ_TRY(device->alloc(embq_hot_bytes(sets, layout.row_stride_bytes), &hot->own_block));
  EMBQ_TRY(pin(scope, bytes, &hot->host_memory));
  EMBQ_TRY(pin(scope, embq_hot_staging_bytes(sets), &hot->staging));
  EMBQ_TRY(embq_hot_policy_open(&hot->policy, storage->rows, sets));
  hot->image =
      embq_lay_out_hot_image(lent ? lent : hot->own_block, sets,
                             hot->host_memory + layout.leading_bytes, layout.row_stride_bytes);
  *storage = (embq_storage){hot->host_memory, storage->rows, storage->shape, EMBQ_MEMORY_PINNED,
                            &hot->image};
  EMBQ_TRY(device->fill(hot->image.counters, 0, EMBQ_HOT_COUNTER_BYTES, scope->stream));
  return device->fill(hot->image.tags, 0xff, embq_hot_header_bytes(sets) - EMBQ_HOT_COUNTER_BYTES,
                      scope->stream);
}

void embq_hot_set_free(embq_hot_set *hot, embq_device device) {
  embq_scope scope;
  if (!hot)
    return;
  if (embq_enter(&scope, device, EMBQ_OWN_STREAM) == EMBQ_OK) {
    scope.backend->device->free(hot->own_block);
    scope.backend->queue->free_pinned(hot->host_memory);
    scope.backend->queue->free_pinned(hot->staging);
    (void)embq_leave(&scope, EMBQ_OK);
  }
  embq_hot_policy_close(&hot->policy);
  free(hot);
}

/* It waits even after a failure, since the staging memory is used again. */
static embq_status finish(const embq_scope *scope, embq_status status) {
  const embq_saved_error error = embq_save_error();
  const embq_status waited = scope->backend->queue->await_stores();
  if (status != EMBQ_OK)
    embq_restore_error(&error);
  return status != EMBQ_OK ? status : waited;
}

embq_status embq_hot_set_sample(embq_hot_set *hot, bool learns, const embq_scope *scope) {
  const embq_hot_ops *ops = scope->backend->hot;
  embq_hot_counters *counters = (embq_hot_counters *)hot->staging;
  uint32_t *samples = (uint32_t *)(hot->staging + EMBQ_HOT_COUNTER_BYTES);
  void *stream;
  EMBQ_TRY(scope->backend->queue->begin_store(&stream));
  EMBQ_TRY(finish(scope, ops->read_counters(&hot->image, counters, stream)));
  hot->hits = (int64_t)counters->hits;
  /* Ids that a lookup is locating just now pass for misses, and the count must not fall. */
  hot->misses = embq_max(hot->misses, (int64_t)(counters->noted - counters->hits));
  const uint32_t length = hot->image.ring_length;
  const uint32_t count = (uint32_t)embq_min((int64_t)(counters->noted - hot->taken), length);
  hot->taken = counters->noted;
  if (count == 0 || !learns)
    return EMBQ_OK;
  const uint32_t first = (uint32_t)((counters->noted - count) % length);
  EMBQ_TRY(finish(scope, ops->take_samples(&hot->image, first, count, samples, stream)));
  embq_learn_from(&hot->policy, samples, count);
  return EMBQ_OK;
}

static embq_status change_slots(const embq_hot_image *image, const embq_slot_change *changes,
                                int64_t count, embq_lock *lookups, const char *name,
                                const embq_scope *scope) {
  const embq_queue_ops *queue = scope->backend->queue;
  const embq_hot_ops *ops = scope->backend->hot;
  void *stream;
  EMBQ_TRY(queue->begin_store(&stream));
  EMBQ_TRY(finish(scope, ops->clear_tags(image, changes, count, stream)));
  EMBQ_TRY(embq_lock_acquire(lookups, EMBQ_TO_WRITE, "table", name));
  embq_lock_release(lookups);
  EMBQ_TRY(queue->prepare_to_store());
  EMBQ_TRY(queue->begin_store(&stream));
  const embq_status filled = ops->fill_slots(image, changes, count, stream);
  return finish(scope, filled == EMBQ_OK ? ops->set_tags(image, changes, count, stream) : filled);
}

embq_status embq_hot_set_apply(embq_hot_set *hot, embq_lock *lookups, const char *name,
                               const embq_scope *scope) {
  embq_slot_change *changes = (embq_slot_change *)(hot->staging + EMBQ_HOT_COUNTER_BYTES);
  const int64_t count = embq_take_changes(&hot->policy, changes);
  const embq_status status =
      count > 0 ? change_slots(&hot->image, changes, count, lookups, name, scope) : EMBQ_OK;
  if (status != EMBQ_OK)
    embq_empty_slots(&hot->policy, changes, count);
  int64_t fills = 0;
  for (int64_t index = 0; status == EMBQ_OK && index < count; index++)
    fills += changes[index].row != EMBQ_NO_TAG;
  hot->fills += fills;
  hot->hot_rows = hot->policy.hot_rows;
  return status;
}
