/* One dense table's hot rows: their memory, and changing them beside lookups. The functions that
 * take a scope need it to be on the table's GPU. */
#ifndef EMBQ_HOT_HOT_SET_H
#define EMBQ_HOT_HOT_SET_H

#include "host/device/scope.h"
#include "host/hot/policy.h"
#include "host/threads/lock.h"

typedef struct embq_hot_set {
  embq_hot_image image;
  void *own_block; /* NULL if the GPU's memory was lent */
  uint8_t *host_memory;
  int64_t host_bytes;

  embq_lock refreshing; /* guards the next three */
  uint8_t *staging;
  embq_hot_policy policy;
  uint64_t taken; /* of the ids that lookups have noted */

  _Atomic int64_t hot_rows;
  _Atomic int64_t hits;
  _Atomic int64_t misses;
  _Atomic int64_t fills;
} embq_hot_set;

/* The sets of a table that may take `hot_bytes` of a GPU, or 0 if it fits there whole. */
embq_status embq_count_hot_sets(int64_t hot_bytes, embq_device_layout layout, int64_t rows,
                                int64_t *sets);

/* Gives `storage` pinned memory, and empty slots in `lent` or else in memory of their own. The
 * caller frees it, also after a failure. */
embq_status embq_hot_set_create(embq_hot_set **hot, embq_storage *storage, int64_t sets, void *lent,
                                const embq_scope *scope);

void embq_hot_set_free(embq_hot_set *hot, embq_device device);

/* The next two functions need `refreshing`, and that nothing writes the table's rows. */

/* Takes what lookups have noted, and with `learns` tells the policy. */
embq_status embq_hot_set_sample(embq_hot_set *hot, bool learns, const embq_scope *scope);

/* Makes the slots what the policy has. A lookup holds `lookups` while it queues its kernels. */
embq_status embq_hot_set_apply(embq_hot_set *hot, embq_lock *lookups, const char *name,
                               const embq_scope *scope);

#endif
