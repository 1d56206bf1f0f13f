#include "host/table/lock_set.h"

#include "host/base/memory.h"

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

void embq_lock_set_acquire(embq_lock_set *locks) {
  embq_lock_set_sort(locks);
  for (int64_t index = 0; index < locks->count; index++) {
    if (locks->items[index].purpose == EMBQ_TO_WRITE)
      pthread_rwlock_wrlock(&locks->items[index].dense->long_call_lock);
    else
      pthread_rwlock_rdlock(&locks->items[index].dense->long_call_lock);
  }
}

void embq_lock_set_release(const embq_lock_set *locks) {
  for (int64_t index = locks->count; index-- > 0;)
    pthread_rwlock_unlock(&locks->items[index].dense->long_call_lock);
}

void embq_lock_set_begin_lookup(const embq_lock_set *locks) {
  for (int64_t index = 0; index < locks->count; index++)
    pthread_rwlock_rdlock(&locks->items[index].dense->lookup_lock);
}

void embq_lock_set_end_lookup(const embq_lock_set *locks) {
  for (int64_t index = locks->count; index-- > 0;)
    pthread_rwlock_unlock(&locks->items[index].dense->lookup_lock);
}

void embq_lock_set_stop_lookups(const embq_lock_set *locks) {
  for (int64_t index = 0; index < locks->count; index++)
    if (locks->items[index].purpose == EMBQ_TO_WRITE)
      pthread_rwlock_wrlock(&locks->items[index].dense->lookup_lock);
}

void embq_lock_set_resume_lookups(const embq_lock_set *locks) {
  for (int64_t index = locks->count; index-- > 0;)
    if (locks->items[index].purpose == EMBQ_TO_WRITE)
      pthread_rwlock_unlock(&locks->items[index].dense->lookup_lock);
}

void embq_lock_set_free(embq_lock_set *locks) {
  free(locks->items);
  *locks = (embq_lock_set){0};
}
