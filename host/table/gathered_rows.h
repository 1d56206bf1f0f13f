/* Quantizing rows whose columns lie in several shards, in a format that needs whole rows. A band's
 * ranks each keep an equal run of its rows, and send each other their columns of those. */
#ifndef EMBQ_TABLE_GATHERED_ROWS_H
#define EMBQ_TABLE_GATHERED_ROWS_H

#include "host/table/band_rounds.h"

/* Says what the pieces of each band that is cut by column keep. A rank's first has its run. */
embq_status embq_deal_shared_rows(embq_held_piece *pieces, int64_t count, int64_t dim,
                                  int32_t ranks);

extern const embq_band_work embq_gathering_rows;

#endif
