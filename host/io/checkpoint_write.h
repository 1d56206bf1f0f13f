/* Writing a checkpoint a piece at a time, so that no table need be in memory. */
#ifndef EMBQ_IO_CHECKPOINT_WRITE_H
#define EMBQ_IO_CHECKPOINT_WRITE_H

#include "host/io/manifest.h"

/* Fills `rows`, which are portable rows on the CPU, from `first_row` of table `index`. Pieces are
 * asked for in order, and none is larger than embq_piece_rows. */
typedef embq_status embq_row_producer(void *context, int64_t index, int64_t first_row,
                                      const embq_view *rows);

/* Saves as embq_checkpoint_save does. The tables have a valid format and dim, and no shards. */
embq_status embq_checkpoint_write(const char *path, const embq_stored_table *tables, int64_t count,
                                  embq_row_producer *produce, void *context);

#endif
