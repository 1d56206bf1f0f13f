/* Locking the dense tables that a call reads and writes. Every call takes its locks in the order of
 * the tables' addresses, so none can wait for another that waits for it.
 *
 * A table has two. Calls that may be long, such as saves and loads, take `long_call_lock`. Lookups
 * take only `lookup_lock`, which a writer adds once it is ready to replace the rows. So a load
 * that is waiting for a save holds up no lookup. */
#ifndef EMBQ_TABLE_LOCK_SET_H
#define EMBQ_TABLE_LOCK_SET_H

#include "host/table/table.h"

typedef struct embq_locked_table {
  embq_table *dense;
  embq_purpose purpose;
} embq_locked_table;

/* A zeroed one is empty. */
typedef struct embq_lock_set {
  embq_locked_table *items;
  int64_t count;
  int64_t capacity;
  bool is_sorted;
  bool holds_up_forks; /* while lookups are stopped */
} embq_lock_set;

/* Lists the dense tables under `table`, which outlives the set. */
embq_status embq_lock_set_add(embq_lock_set *locks, const embq_table *table, embq_purpose purpose);

/* Puts the list in order. Acquiring does so too, but then only one thread may use the set. */
void embq_lock_set_sort(embq_lock_set *locks);

/* Each function that takes locks fails if its wait is interrupted, and then holds none of them. */
embq_status embq_lock_set_acquire(embq_lock_set *locks);
void embq_lock_set_release(const embq_lock_set *locks);

/* For a lookup, whose set is sorted. */
embq_status embq_lock_set_begin_lookup(const embq_lock_set *locks);
void embq_lock_set_end_lookup(const embq_lock_set *locks);

/* For the tables that an acquired set writes. Between the two, forks and interrupts wait too. */
embq_status embq_lock_set_stop_lookups(embq_lock_set *locks);
void embq_lock_set_resume_lookups(const embq_lock_set *locks);

/* Stopping lookups does this. It tells a follower that those tables are no longer as it left them.
 */
void embq_lock_set_count_change(const embq_lock_set *locks);

void embq_lock_set_free(embq_lock_set *locks);

#endif
