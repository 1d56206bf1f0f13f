/* The second exchange of a step, for tables that are cut by column. Their shards must keep one
 * scale for a row, and must all store it or all leave it, so their holders exchange its ranges. */
#ifndef EMBQ_OPTIMIZER_COLUMN_RANGES_H
#define EMBQ_OPTIMIZER_COLUMN_RANGES_H

#include "host/optimizer/optimizer.h"

/* Sets the shards' ranges and the messages that carry them, once it has its room and state. */
embq_status embq_lay_out_column_ranges(embq_optimizer *optimizer, const embq_scope *scope);

#endif
