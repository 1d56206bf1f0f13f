/* Laying out new tables in shards. */
#ifndef EMBQ_TABLE_SHARDS_H
#define EMBQ_TABLE_SHARDS_H

#include "host/plan/sharding.h"
#include "host/table/table.h"

/* As embq_read_sharding, and it checks the devices too, though not that they are present. */
embq_status embq_read_placed_sharding(const embq_sharding *theirs, embq_sharding *ours);

typedef struct embq_outline {
  const char *name;
  int64_t rows;
  int64_t dim;
  embq_format format;
  int64_t place;    /* from embq_deal_tables */
  embq_device home; /* for shards whose device is meta */
} embq_outline;

/* Makes a table that is all on meta, each shard having its device as its home. */
embq_status embq_new_outlined(embq_table **table, const embq_outline *outline,
                              const embq_sharding *sharding);

/* embq_table_shard for a checked sharding. With `reuse` it may give `source` itself, retained. */
embq_status embq_shard_table(embq_table **table, embq_table *source, const embq_sharding *sharding,
                             int64_t place, bool reuse);

#endif
