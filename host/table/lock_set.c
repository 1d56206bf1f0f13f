#include "host/table/lock_set.h"

#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/threads/forks.h"

#include <stdlib.h>

embq_status embq_lock_set_add(embq_lock_set *locks, const embq_table *table, embq_purpose purpose) {
  EMBQ_TRY_ALLOC_MORE(locks->items, locks->count + table->part_count, &locks->capacity);
  for (int64_t index = 0; index < table->part_count; index++)
    locks->items[locks->count++] = (embq_locked_table){table->parts[index].dense, purpose};
  locks->is_sorted = false;
  return EMBQ_OK;
}

static int by_address_and_writers_first(const void *left, const void *right) {
  const embq_locked_table *a = left;
  const embq_locked_table *b = right;
  if (a->dense != b->dense)
    return (uintptr_t)a->dense < (uintptr_t)b->dense ? -1 : 1;
  return (int)b->purpose - (int)a->purpose;
}

void embq_lock_set_sort(embq_lock_set *locks) {
  if (locks->is_sorted || locks->count == 0)
    return;
  qsort(locks->items, (size_t)locks->count, sizeof *locks->items, by_address_and_writers_first);
  int64_t kept = 1;
  for (int64_t index = 1; index < locks->count; index++)
    if (locks->items[index].dense != locks->items[kept - 1].dense)
      locks->items[kept++] = locks->items[index];
  locks->count = kept;
  locks->is_sorted = true;
}

typedef enum use { LONG_CALL, LOOKUP, CHANGE } use;

/* NULL if that use takes none of the table's. */
static embq_lock *lock_for(const embq_locked_table *item, use wanted) {
  if (wanted == CHANGE && item->purpose != EMBQ_TO_WRITE)
    return NULL;
  return wanted == LONG_CALL ? &item->dense->long_call_lock : &item->dense->lookup_lock;
}

static void release_first(const embq_lock_set *locks, use wanted, int64_t count) {
  while (count-- > 0)
    if (lock_for(&locks->items[count], wanted))
      embq_lock_release(lock_for(&locks->items[count], wanted));
}

static embq_status acquire_all(const embq_lock_set *locks, use wanted) {
  for (int64_t index = 0; index < locks->count; index++) {
    const embq_locked_table *item = &locks->items[index];
    embq_lock *lock = lock_for(item, wanted);
    const embq_purpose purpose = wanted == LOOKUP ? EMBQ_TO_READ : item->purpose;
    const embq_status status =
        lock ? embq_lock_acquire(lock, purpose, "table", item->dense->name) : EMBQ_OK;
    if (status != EMBQ_OK) {
      release_first(locks, wanted, index);
      return status;
    }
  }
  return EMBQ_OK;
}

embq_status embq_lock_set_acquire(embq_lock_set *locks) {
  embq_lock_set_sort(locks);
  return acquire_all(locks, LONG_CALL);
}

void embq_lock_set_release(const embq_lock_set *locks) {
  release_first(locks, LONG_CALL, locks->count);
}

embq_status embq_lock_set_begin_lookup(const embq_lock_set *locks) {
  return acquire_all(locks, LOOKUP);
}

void embq_lock_set_end_lookup(const embq_lock_set *locks) {
  release_first(locks, LOOKUP, locks->count);
}

/* Changing a GPU's table waits for that GPU, and no child could use it anyway. */
static bool holds_up_forks(const embq_lock_set *locks) {
  for (int64_t index = 0; index < locks->count; index++)
    if (locks->items[index].purpose == EMBQ_TO_WRITE &&
        locks->items[index].dense->device.kind != EMBQ_DEVICE_CUDA)
      return true;
  return false;
}

void embq_lock_set_count_change(const embq_lock_set *locks) {
  for (int64_t index = 0; index < locks->count; index++)
    locks->items[index].dense->changes += locks->items[index].purpose == EMBQ_TO_WRITE;
}

embq_status embq_lock_set_stop_lookups(embq_lock_set *locks) {
  EMBQ_TRY(embq_check_interrupt());
  EMBQ_TRY(acquire_all(locks, CHANGE));
  locks->holds_up_forks = holds_up_forks(locks);
  if (locks->holds_up_forks)
    embq_begin_change();
  embq_hold_interrupts();
  embq_lock_set_count_change(locks);
  return EMBQ_OK;
}

void embq_lock_set_resume_lookups(const embq_lock_set *locks) {
  embq_resume_interrupts();
  if (locks->holds_up_forks)
    embq_end_change();
  release_first(locks, CHANGE, locks->count);
}

void embq_lock_set_free(embq_lock_set *locks) {
  free(locks->items);
  *locks = (embq_lock_set){0};
}
