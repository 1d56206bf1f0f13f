#include "host/optimizer/allocations.h"

#include "host/base/error.h"
#include "host/base/memory.h"

#include <stdlib.h>

static embq_status allocate(embq_allocations *all, const embq_scope *scope, int64_t bytes,
                            void **memory, void *target) {
  *memory = NULL;
  if (bytes > 0) {
    EMBQ_TRY_ALLOC_MORE(all->items, all->count + 1, &all->capacity);
    EMBQ_TRY(scope->backend->device->alloc(bytes, memory));
    all->items[all->count++] = *memory;
    all->bytes += bytes;
  }
  memcpy(target, (const void *)memory, sizeof *memory);
  return EMBQ_OK;
}

embq_status embq_allocate_filled(embq_allocations *all, const embq_scope *scope, int64_t bytes,
                                 int byte, void *target) {
  void *memory;
  EMBQ_TRY(allocate(all, scope, bytes, &memory, target));
  if (!memory)
    return EMBQ_OK;
  EMBQ_TRY(scope->backend->device->fill(memory, byte, bytes, scope->stream));
  return scope->backend->device->stream_wait(scope->stream); /* the next failure would free it */
}

embq_status embq_allocate_copy(embq_allocations *all, const embq_scope *scope, const void *data,
                               int64_t bytes, void *target) {
  void *memory;
  EMBQ_TRY(allocate(all, scope, bytes, &memory, target));
  return embq_upload(scope, data, bytes, memory);
}

void embq_allocations_free(embq_allocations *all, const embq_scope *scope) {
  for (int64_t index = 0; scope && index < all->count; index++)
    scope->backend->device->free(all->items[index]);
  free((void *)all->items);
  *all = (embq_allocations){0};
}
