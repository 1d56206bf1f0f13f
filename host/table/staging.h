/* Streaming portable rows from the host into dense tables, on all their devices at once. */
#ifndef EMBQ_TABLE_STAGING_H
#define EMBQ_TABLE_STAGING_H

#include "host/table/table.h"

/* Its functions are called from several threads. */
typedef struct embq_row_source {
  /* Fills `data` with the region's portable rows, which must be valid. */
  embq_status (*read)(const void *context, const embq_region *region, uint8_t *data);
  /* Where a piece that starts at `first_row` and would have `rows` rows had best end. May be NULL.
   */
  int64_t (*piece_end)(const void *context, int64_t first_row, int64_t rows);
  const void *context;
} embq_row_source;

typedef struct embq_transfer {
  embq_row_source source;
  embq_region region; /* of the source */
  embq_format format;
  embq_table *target; /* real, dense and as large as the region; with NULL the rows are only read */
} embq_transfer;

/* Blocks until all are done, or one has failed and none is under way. With `bind`, the threads that
 * serve a GPU are bound to it. */
embq_status embq_run_transfers(const embq_transfer *transfers, int64_t count, bool bind);

#endif
