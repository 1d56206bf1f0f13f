#include "host/table/lock_set.h"

#include "host/base/memory.h"

#include <stdlib.h>

embq_status embq_hold_add(embq_hold *hold, const embq_table *table, embq_purpose purpose) {
  EMBQ_TRY_ALLOC_MORE(hold->items, hold->count + table->part_count, &hold->capacity);
  for (int64_t index = 0; index < table->part_count; index++)
    hold->items[hold->count++] = (embq_held){table->parts[index].dense, purpose};
  hold->settled = false;
  return EMBQ_OK;
}

static int by_address_and_writers_first(const void *left, const void *right) {
  const embq_held *a = left;
  const embq_held *b = right;
  if (a->dense != b->dense)
    return (uintptr_t)a->dense < (uintptr_t)b->dense ? -1 : 1;
  return (int)b->purpose - (int)a->purpose;
}

void embq_hold_settle(embq_hold *hold) {
  if (hold->settled || hold->count == 0)
    return;
  qsort(hold->items, (size_t)hold->count, sizeof *hold->items, by_address_and_writers_first);
  int64_t kept = 1;
  for (int64_t index = 1; index < hold->count; index++)
    if (hold->items[index].dense != hold->items[kept - 1].dense)
      hold->items[kept++] = hold->items[index];
  hold->count = kept;
  hold->settled = true;
}

void embq_hold_acquire(embq_hold *hold) {
  embq_hold_settle(hold);
  for (int64_t index = 0; index < hold->count; index++) {
    if (hold->items[index].purpose == EMBQ_TO_WRITE)
      pthread_rwlock_wrlock(&hold->items[index].dense->turn);
    else
      pthread_rwlock_rdlock(&hold->items[index].dense->turn);
  }
}

void embq_hold_release(const embq_hold *hold) {
  for (int64_t index = hold->count; index-- > 0;)
    pthread_rwlock_unlock(&hold->items[index].dense->turn);
}

void embq_hold_begin_lookup(const embq_hold *hold) {
  for (int64_t index = 0; index < hold->count; index++)
    pthread_rwlock_rdlock(&hold->items[index].dense->serving);
}

void embq_hold_end_lookup(const embq_hold *hold) {
  for (int64_t index = hold->count; index-- > 0;)
    pthread_rwlock_unlock(&hold->items[index].dense->serving);
}

void embq_hold_stop_lookups(const embq_hold *hold) {
  for (int64_t index = 0; index < hold->count; index++)
    if (hold->items[index].purpose == EMBQ_TO_WRITE)
      pthread_rwlock_wrlock(&hold->items[index].dense->serving);
}

void embq_hold_resume_lookups(const embq_hold *hold) {
  for (int64_t index = hold->count; index-- > 0;)
    if (hold->items[index].purpose == EMBQ_TO_WRITE)
      pthread_rwlock_unlock(&hold->items[index].dense->serving);
}

void embq_hold_free(embq_hold *hold) {
  free(hold->items);
  *hold = (embq_hold){0};
}
