/* Cutting any rectangles that tile a table into bands, in which pieces that share a row share all
 * their rows. That is how a sharded table is held and stored. */
#ifndef EMBQ_PLAN_BANDS_H
#define EMBQ_PLAN_BANDS_H

#include "host/plan/regions.h"

typedef struct embq_band_piece {
  embq_region region;
  int64_t source; /* the rectangle that it was cut from */
} embq_band_piece;

/* Rectangles may be empty, and may repeat. The pieces come by row, then by column, then by source.
 * The caller frees them, also after a failure. */
embq_status embq_cut_into_bands(const embq_region *rectangles, int64_t count, int64_t rows,
                                int64_t dim, embq_band_piece **pieces, int64_t *piece_count);

#endif
