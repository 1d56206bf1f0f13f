/* Changing some rows and keys of live tables, so that a lookup sees all of it or none.
 *
 * All that can fail is done first, and puts the new bytes on their devices. Lookups then stop only
 * while those are stored on the CPU, or queued on a GPU. There, events put the store after every
 * lookup that is queued already, and the tables' later lookups after the store. */
#ifndef EMBQ_TABLE_CHANGE_H
#define EMBQ_TABLE_CHANGE_H

#include "host/table/lock_set.h"

/* A zeroed one is empty. */
typedef struct embq_change {
  embq_lock_set locks; /* the caller lists each table that it changes, EMBQ_TO_WRITE */
  bool is_locked;
  struct embq_staged_block *blocks;
  int64_t block_count;
  int64_t block_capacity;
  struct embq_staged_store *stores;
  int64_t store_count;
  int64_t store_capacity;
  struct embq_staged_map *maps;
  int64_t map_count;
  int64_t map_capacity;
  embq_device *gpus; /* that have stores */
  int64_t gpu_count;
  int64_t gpu_capacity;
} embq_change;

/* Takes the locks, which all the functions below need. */
embq_status embq_change_begin(embq_change *change);

/* Gives `view`, which is contiguous, memory that lives until the end. `table` lends it. */
embq_status embq_change_allocate(embq_change *change, embq_table *table, embq_view *view);

/* Replaces a contiguous view with such a copy on `device`. */
embq_status embq_change_copy(embq_change *change, embq_table *table, embq_device device,
                             embq_view *view);

/* Adds valid portable rows, and for each its distinct row of `dense` or -1. Both views are from
 * the functions above, and on that table's device. Stores take effect in order. */
embq_status embq_change_add_rows(embq_change *change, const embq_table *dense,
                                 const embq_view *rows, const embq_view *targets);

/* Adds the one patch of the table's mapping, and takes it over also if it fails. */
embq_status embq_change_add_patch(embq_change *change, embq_table *table, embq_map_patch *patch);

/* Has the table's mapping replaced by `map`, which may be NULL, and which it takes over likewise.
 * No lookup uses the table. */
embq_status embq_change_swap_map(embq_change *change, embq_table *table, embq_id_map *map);

/* Does early what the next two functions begin with, and what may run out of a GPU's memory. */
embq_status embq_change_prepare(const embq_change *change);

/* Stores it all, and waits. */
embq_status embq_change_commit(embq_change *change);

/* The same for a caller that has stopped the lookups. */
embq_status embq_change_store(embq_change *change);

/* Releases the locks, and all that it holds. */
void embq_change_end(embq_change *change);

/* For a lookup that holds these locks: puts its stream after any store to their tables. */
embq_status embq_follow_stores(const embq_lock_set *locks, const embq_scope *scope);

#endif
