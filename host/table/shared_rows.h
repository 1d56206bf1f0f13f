/* Quantizing rows whose columns lie in several shards. A few rows at a time, the ranks merge their
 * ranges, and each then quantizes its columns within the whole row's. */
#ifndef EMBQ_TABLE_SHARED_ROWS_H
#define EMBQ_TABLE_SHARED_ROWS_H

#include "host/table/band_rounds.h"

/* Each piece keeps its own region. */
extern const embq_band_work embq_sharing_ranges;

#endif
