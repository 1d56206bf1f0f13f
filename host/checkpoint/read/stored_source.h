/* A stored table as a source of rows, which may go on past its end. */
#ifndef EMBQ_CHECKPOINT_READ_STORED_SOURCE_H
#define EMBQ_CHECKPOINT_READ_STORED_SOURCE_H

#include "host/checkpoint/read/checkpoint_read.h"
#include "host/table/staging.h"

typedef struct embq_stored_source {
  const embq_checkpoint *checkpoint;
  const embq_stored_table *table;
  uint8_t *new_row; /* what follows the last stored row; its owner frees it */
} embq_stored_source;

embq_status embq_check_fill(embq_fill fill);

/* Makes `new_row`, unless it has been made. A row tensor has a fill of its own. */
embq_status embq_stored_source_grow(embq_stored_source *source, embq_fill fill);

/* A region may pass the table's last row once the source has been grown. */
embq_status embq_stored_source_read(const embq_stored_source *source, const embq_region *region,
                                    uint8_t *data);

/* `target` may be NULL. `source` outlives the transfer. */
embq_transfer embq_stored_transfer(const embq_stored_source *source, const embq_region *region,
                                   embq_table *target);

/* Gives the first row, counted within the regions, in which two of one size and format differ, or
 * -1. */
embq_status embq_compare_stored(const embq_stored_source *a, const embq_region *region_a,
                                const embq_stored_source *b, const embq_region *region_b,
                                int64_t *row);

#endif
