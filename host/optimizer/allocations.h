/* Blocks of one device's memory that are freed together. */
#ifndef EMBQ_OPTIMIZER_ALLOCATIONS_H
#define EMBQ_OPTIMIZER_ALLOCATIONS_H

#include "host/device/scope.h"

/* A zeroed one is empty. */
typedef struct embq_allocations {
  void **items;
  int64_t count;
  int64_t capacity;
  int64_t bytes;
} embq_allocations;

/* The next two functions set the pointer at `target`, which is NULL for no bytes. They wait. */
embq_status embq_allocate_filled(embq_allocations *all, const embq_scope *scope, int64_t bytes,
                                 int byte, void *target);
embq_status embq_allocate_copy(embq_allocations *all, const embq_scope *scope, const void *data,
                               int64_t bytes, void *target);

/* With NULL for the scope, the device's memory is left alone. */
void embq_allocations_free(embq_allocations *all, const embq_scope *scope);

#endif
