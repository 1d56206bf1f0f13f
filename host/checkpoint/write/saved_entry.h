/* Where a pending manifest's entry gets its rows: a table, one column of a side array, an
 * optimizer's state, or a producer. */
#ifndef EMBQ_CHECKPOINT_WRITE_SAVED_ENTRY_H
#define EMBQ_CHECKPOINT_WRITE_SAVED_ENTRY_H

#include "host/checkpoint/write/write_job.h"
#include "host/device/side_array.h"
#include "host/optimizer/state.h"

typedef struct embq_saved_entry {
  const embq_table *table;             /* NULL for a row tensor or a remainder */
  const embq_side_arrays *side_arrays; /* that table's */
  embq_side_array *side_array;         /* a row tensor's */
  int32_t column;
  const embq_optimizer *optimizer; /* these two are set for a trained table, and for its state */
  const embq_trained_table *trained;
  embq_state_kind state;
  char *name;                /* a remainder's */
  const embq_write_job *job; /* in place of all those: its `produce` gives whole rows */
} embq_saved_entry;

/* How many row tensors a table's side arrays take. */
int64_t embq_count_row_tensors(const embq_side_arrays *side_arrays);

/* Gives the table `index` its side arrays' attributes, which the caller releases. Their row
 * tensors and its optimizer's, cut where the table's rows are, are appended both to the manifest
 * and to `entries`. */
embq_status embq_pending_add_side_arrays(embq_manifest *pending, embq_saved_entry *entries,
                                         int64_t index);

/* Whether this rank has the region's rows. */
bool embq_saved_entry_holds(const embq_saved_entry *entry, const embq_region *region);

/* Reads a region of `stored`, which is the entry's, as portable rows into host memory. */
embq_status embq_saved_entry_read(const embq_saved_entry *entry, const embq_stored_table *stored,
                                  const embq_region *region, void *data);

/* Mixes the scales and biases of such rows into *mark, if the region has only some of a table's
 * columns. No reader could join column shards whose marks differ. */
void embq_mark_params(uint64_t *mark, const embq_saved_entry *entry, const embq_region *region,
                      const uint8_t *rows);

#endif
