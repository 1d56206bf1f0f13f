/* Tables made of other tables: shards on several devices, and views of a range.
 *
 * Both kinds can be exported, dequantized, copied from, saved and described like a dense table.
 * They keep the tables under them alive, and show whatever those are later given. */
#ifndef EMBQ_SHARD_H
#define EMBQ_SHARD_H

#include "embq/table.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum embq_shard_kind {
  /* ceil(rows / count) rows to a shard, as PyTorch cuts, so the last ones may be short or empty. */
  EMBQ_SHARD_ROW = 0,
  /* Widths differ by at most one, the wider first, and there are at most `dim` shards. The cut
   * comes after quantizing: each shard has its own copy of a row's scale and bias. */
  EMBQ_SHARD_COLUMN = 1,
  /* Tables stay whole. Each, the largest first, goes to the place that has the fewest bytes. */
  EMBQ_SHARD_TABLE = 2
} embq_shard_kind;

#define EMBQ_MAX_SHARDS 65536

typedef struct embq_sharding {
  size_t struct_size;
  embq_shard_kind kind;
  int64_t count;
  const embq_device *devices; /* one for each shard; they may repeat, and a save needs none */
} embq_sharding;

typedef struct embq_shard {
  embq_table *table; /* a dense one */
  int64_t first_row;
  int64_t first_column;
} embq_shard;

/* Copies `source` into shards on the given devices. EMBQ_SHARD_TABLE gives a dense table on the
 * first. A shard whose rows are on meta stays there, with its device as its home.
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_table_shard(embq_table **table, const embq_table *source,
                                      const embq_sharding *sharding);

/* Joins distinct tables of one format, copying nothing. They must cover a rectangle once, and those
 * that share a row must share all their rows. `name` is for messages, and may be NULL.
 * Gives; no wait; thread-safe. */
EMBQ_API embq_status embq_table_join(embq_table **table, const embq_shard *shards, int64_t count,
                                     const char *name);

/* A window on `base`, which copies nothing. It is given values through its base. A view of a view
 * refers to the same base as that view.
 * Gives; no wait; thread-safe. */
EMBQ_API embq_status embq_table_view(embq_table **table, embq_table *base,
                                     const embq_region *region);

/* A sharded table's shards, by row and then by column. shard->table lives as long as `table`.
 * Lends; no wait; thread-safe. */
EMBQ_API embq_status embq_table_get_shard(const embq_table *table, int64_t index,
                                          embq_shard *shard);

#ifdef __cplusplus
}
#endif
#endif
