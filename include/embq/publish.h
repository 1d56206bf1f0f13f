/* Handing a training job's tables to serving: each rank quantizes its own shard, and the ranks
 * then save one checkpoint, perhaps while training goes on. */
#ifndef EMBQ_PUBLISH_H
#define EMBQ_PUBLISH_H

#include "embq/checkpoint.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct embq_background_save embq_background_save;

/* One rank's part of a float table. */
typedef struct embq_float_shard {
  size_t struct_size;
  int64_t rows; /* these two of the whole table */
  int64_t dim;
  int64_t first_row;
  int64_t first_column;
  embq_view values; /* F32, F16 or BF16; left out, empty or on meta if this rank has none */
} embq_float_shard;

/* As embq_table_quantize, for all ranks. It gives a sharded table in which the shards of
 * other ranks are on meta, with the bytes that the whole table would have. The shards are any
 * rectangles that cover the table once, though several ranks may have the same one. They are cut at
 * each other's first and last rows. If no rank has any, it is a meta table.
 *
 * Ranks that share rows exchange those rows' ranges, a few MiB at a time, and no values.
 * EMBQ_METHOD_MSE then does not work. In a format that does not split by column they exchange the
 * values instead, in about 16 MiB, and each gets a shard with an equal run of those rows. The
 * communicator may be on any device. options->first_row is not used.
 *
 * Gives; collective; one thread for each communicator. */
EMBQ_API embq_status embq_table_quantize_together(embq_table **table, const embq_float_shard *shard,
                                                  embq_communicator *communicator,
                                                  const embq_table_options *options, void *stream);

/* The same for a rank that may have several shards. `count` is at least 1, since they give the
 * table's shape. The array is stepped through by its first struct_size, which all must share.
 * Gives; collective; one thread for each communicator. */
EMBQ_API embq_status embq_table_quantize_shards_together(
    embq_table **table, const embq_float_shard *shards, int64_t count,
    embq_communicator *communicator, const embq_table_options *options, void *stream);

/* Runs embq_checkpoint_save on a thread of its own, and keeps the model's tables alive. Until it is
 * finished, the options' plan and sharding must live, and their communicator has no other user. One
 * on the CPU cannot get in the way of the job's NCCL. It takes no optimizers, and must be finished
 * before one steps on those tables.
 * Gives; no wait; thread-safe. */
EMBQ_API embq_status embq_background_save_start(embq_background_save **save, const char *path,
                                                const embq_model *model,
                                                const embq_save_options *options);

/* Whether the next function would return at once.
 * Borrows; no wait; thread-safe. */
EMBQ_API bool embq_background_save_is_done(const embq_background_save *save);

/* Waits, frees it, and gives the save's status. Interrupting the wait cancels the save. A forked
 * child cannot wait for its parent's save, and gets an error.
 * Frees; blocks; thread-safe. */
EMBQ_API embq_status embq_background_save_finish(embq_background_save *save);

#ifdef __cplusplus
}
#endif
#endif
