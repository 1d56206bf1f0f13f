/* Quantizing rows whose columns lie in several shards, perhaps on several ranks. A few rows at a
 * time, the ranks merge their ranges, and each then quantizes its columns within the whole row's.
 */
#ifndef EMBQ_TABLE_SHARED_ROWS_H
#define EMBQ_TABLE_SHARED_ROWS_H

#include "embq/communicator.h"
#include "host/table/table.h"

/* One rank's piece of a band. Only that rank has the last two. */
typedef struct embq_held_piece {
  embq_region region;
  int32_t rank;
  embq_view values;
  embq_table *table; /* dense, and still to be filled if the piece is narrower than the table */
} embq_held_piece;

/* Collective. `pieces` are all ranks', in the order of embq_cut_into_bands. `status` is this rank's
 * so far, and the result is what the ranks agree on. */
embq_status embq_quantize_shared_rows(const embq_held_piece *pieces, int64_t count, int64_t dim,
                                      embq_communicator *communicator,
                                      const embq_table_options *options, void *stream,
                                      embq_status status);

#endif
