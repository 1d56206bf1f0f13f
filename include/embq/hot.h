/* Hot rows, for a table that is larger than a GPU's memory.
 *
 * With `hot_bytes` in its options, all of a table's rows lie in pinned host memory, and the most
 * used ones also on the GPU. A lookup reads each row where it finds it, so its results do not
 * depend on which rows are hot. Lookups only note the rows that they meet: a *refresh* changes the
 * hot ones. A table that fits whole within `hot_bytes` simply lies on the GPU.
 *
 * Lookups treat such a table as one with a mapping (see embq_batch). It has under 2^32 - 1 rows in
 * each shard. The functions here take dense and sharded tables, and pass over shards on meta. */
#ifndef EMBQ_HOT_H
#define EMBQ_HOT_H

#include "embq/table.h"

#ifdef __cplusplus
extern "C" {
#endif

/* It adds up the table's shards. The last four are as of the latest refresh. */
typedef struct embq_hot_info {
  size_t struct_size;
  bool has_hot_bytes; /* whether it was made with some */
  int64_t slots;      /* for hot rows; 0 if it lies whole on its device */
  int64_t host_bytes; /* of its rows, and of what a refresh needs */
  int64_t hot_rows;
  int64_t hits;   /* ids whose rows were hot */
  int64_t misses; /* ids whose rows were read from the host */
  int64_t fills;  /* rows that have been made hot */
} embq_hot_info;

/* Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_table_get_hot_info(const embq_table *table, embq_hot_info *info);

/* Makes the rows that recent lookups used most the hot ones. Call it every second or so, from any
 * thread. It allocates nothing. If it fails, fewer rows may be hot, but lookups are still right.
 *
 * Lookups and graph replays go on meanwhile. It waits for those that are queued, and for an update
 * of the table. Once any lookup has been captured on that GPU, it waits for the whole GPU, and no
 * thread may capture a graph there meanwhile.
 *
 * It has no timeout. So a thread that runs sharded lookups calls embq_lookup_check before it.
 *
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_table_refresh(embq_table *table);

/* As embq_table_refresh, but it forgets what lookups have used, and makes `rows` hot: an I64 vector
 * of row numbers on the CPU. A row can lie only in 8 of the slots, so some may find no room even
 * before all are taken. Earlier rows win.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_table_set_hot(embq_table *table, const embq_view *rows);

/* Writes the hot rows in rising order to an I64 vector on the CPU, which has room for info.slots.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_table_export_hot(const embq_table *table, const embq_view *rows,
                                           int64_t *count);

/* Divides `hot_bytes` among the tables of one GPU, as a load does. sizes[i] is the memory that
 * table `i` takes with no hot rows. The small ones get all of that, and the others equal shares.
 * Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_divide_hot_bytes(int64_t hot_bytes, const int64_t *sizes, int64_t count,
                                           int64_t *shares);

typedef struct embq_trace_options {
  size_t struct_size;
  int64_t rows; /* these three describe the table */
  int64_t dim;
  embq_format format;
  int64_t hot_bytes;
  int64_t refresh_ids; /* between two refreshes; by default a 64th of the trace */
} embq_trace_options;

/* The rates are of the trace's second half, since the first fills the slots. */
typedef struct embq_trace_result {
  size_t struct_size;
  int64_t slots; /* all its rows, if it fits whole */
  double hit_rate;
  double fixed_hit_rate; /* of that half's most used rows, had they been hot all along */
  double fill_rate;      /* rows that were made hot, for each id */
} embq_trace_result;

/* Works out what a table would do with a trace of ids, and needs no GPU. `rows` is an I64 vector on
 * the CPU, of at least two row numbers in the order of their use.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_replay_trace(const embq_view *rows, const embq_trace_options *options,
                                       embq_trace_result *result);

#ifdef __cplusplus
}
#endif
#endif
