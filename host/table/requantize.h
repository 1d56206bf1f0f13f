/* Quantizing a table of a float format into a new one with the same shards and devices. */
#ifndef EMBQ_TABLE_REQUANTIZE_H
#define EMBQ_TABLE_REQUANTIZE_H

#include "host/table/table.h"

/* `source` is dense or sharded. On failure *table is NULL. */
embq_status embq_requantize(embq_table **table, const embq_table *source, embq_format format,
                            embq_method method);

#endif
