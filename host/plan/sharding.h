/* Cutting tables into shards, and dealing whole ones out. */
#ifndef EMBQ_PLAN_SHARDING_H
#define EMBQ_PLAN_SHARDING_H

#include "embq/shard.h"
#include "host/plan/regions.h"

embq_status embq_check_shard_count(int64_t count);

/* Copies and checks the caller's struct, all but its devices. */
embq_status embq_read_sharding(const embq_sharding *theirs, embq_sharding *ours);

/* How many shards a table of `dim` columns gets. */
int64_t embq_shard_count(const embq_sharding *sharding, int64_t dim);

embq_region embq_shard_region(const embq_sharding *sharding, int64_t rows, int64_t dim,
                              int64_t index);

typedef struct embq_dealt_table {
  int64_t bytes;
  int64_t place; /* of its first shard, the others following */
} embq_dealt_table;

/* Sets each table's place, which is 0 unless tables are dealt out whole. */
embq_status embq_deal_tables(const embq_sharding *sharding, embq_dealt_table *tables,
                             int64_t count);

#endif
