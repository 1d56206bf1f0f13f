/* Giving a side array the values of a stored table's row tensors. */
#ifndef EMBQ_CHECKPOINT_READ_LOAD_SIDE_ARRAY_H
#define EMBQ_CHECKPOINT_READ_LOAD_SIDE_ARRAY_H

#include "host/checkpoint/read/checkpoint_read.h"
#include "host/device/side_array.h"

/* Fails unless the table has one of that name, with one column. */
embq_status embq_find_row_tensor(const embq_checkpoint *checkpoint, const embq_stored_table *table,
                                 const char *name, const embq_stored_table **found);

/* Makes an array of the kind and device of `like`, with the region's rows. Those past the stored
 * ones hold the kind's fills. The caller frees it also after a failure. */
embq_status embq_side_array_load(embq_side_array **loaded, const embq_side_array *like,
                                 const embq_checkpoint *checkpoint, const embq_stored_table *table,
                                 const embq_region *region);

#endif
