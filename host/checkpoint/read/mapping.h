/* Serving a table straight from a checkpoint's file. */
#ifndef EMBQ_CHECKPOINT_READ_MAPPING_H
#define EMBQ_CHECKPOINT_READ_MAPPING_H

#include "host/checkpoint/read/checkpoint_read.h"

/* Moves a dense table from meta to `device`, which must be the CPU, with the region's rows. */
embq_status embq_map_table(embq_table *dense, embq_device device, const embq_checkpoint *checkpoint,
                           const embq_stored_table *stored, const embq_region *region,
                           uint64_t flags);

#endif
