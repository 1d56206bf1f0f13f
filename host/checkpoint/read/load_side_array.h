/* Giving a side array the values of a stored table's row tensors. */
#ifndef EMBQ_CHECKPOINT_READ_LOAD_SIDE_ARRAY_H
#define EMBQ_CHECKPOINT_READ_LOAD_SIDE_ARRAY_H

#include "host/checkpoint/read/checkpoint_read.h"
#include "host/device/side_array.h"

/* The array, which the caller has locked, takes the region's rows; any past the table's end hold
 * the fills. On failure it is as it was. */
embq_status embq_side_array_load(embq_side_array *array, const embq_checkpoint *checkpoint,
                                 const embq_stored_table *table, const embq_region *region);

#endif
