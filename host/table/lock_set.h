/* Locking the dense tables that a call reads and writes. Every call takes its locks in the order of
 * the tables' addresses, so none can wait for another that waits for it.
 *
 * A table has two. Calls that may be long, such as saves and loads, take turns through the first.
 * Lookups take only the second, which a writer adds once it is ready to replace the rows. So a load
 * that is waiting for a save holds up no lookup. */
#ifndef EMBQ_TABLE_LOCK_SET_H
#define EMBQ_TABLE_LOCK_SET_H

#include "host/table/table.h"

typedef enum embq_purpose { EMBQ_TO_READ, EMBQ_TO_WRITE } embq_purpose;

typedef struct embq_held {
  embq_table *dense;
  embq_purpose purpose;
} embq_held;

/* A zeroed one is empty. */
typedef struct embq_hold {
  embq_held *items;
  int64_t count;
  int64_t capacity;
  bool settled;
} embq_hold;

/* Lists the dense tables under `table`, which outlives the hold. */
embq_status embq_hold_add(embq_hold *hold, const embq_table *table, embq_purpose purpose);

/* Puts the list in order. Acquiring does so too, but then only one thread may use the hold. */
void embq_hold_settle(embq_hold *hold);

void embq_hold_acquire(embq_hold *hold);
void embq_hold_release(const embq_hold *hold);

/* For a lookup, whose hold is settled. */
void embq_hold_begin_lookup(const embq_hold *hold);
void embq_hold_end_lookup(const embq_hold *hold);

/* For the tables that an acquired hold writes. */
void embq_hold_stop_lookups(const embq_hold *hold);
void embq_hold_resume_lookups(const embq_hold *hold);

void embq_hold_free(embq_hold *hold);

#endif
