/* Checkpoints: models in a folder. docs/checkpoints.md describes the files. */
#ifndef EMBQ_CHECKPOINT_H
#define EMBQ_CHECKPOINT_H

#include "embq/communicator.h"
#include "embq/mapping.h"
#include "embq/optimizer.h"
#include "embq/plan.h"
#include "embq/progress.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct embq_checkpoint embq_checkpoint;

/* Its strings live as long as the open checkpoint. */
typedef struct embq_checkpoint_entry {
  size_t struct_size;
  const char *name;
  const char *const *aliases; /* the table's other names */
  int64_t alias_count;
  int64_t rows;
  int64_t dim;
  int64_t row_bytes;
  int64_t shard_count;
  embq_format format;
  bool is_meta; /* it has a shape and no stored rows */
  bool has_observer;
  embq_format observer_format;
  /* These five are as in embq_mapping_info. */
  int64_t key_count;
  int64_t key_capacity;
  embq_mapping_kind mapping;
  embq_unknown unknown;
  int64_t unknown_row;
  int64_t remainder_rows; /* that its optimizer keeps */
  bool has_optimizer;
} embq_checkpoint_entry;

/* Opens a checkpoint, reading no rows. Whatever reads it sees its deltas applied. It keeps its
 * contents if `path` is saved over, but not if its files are edited.
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_checkpoint_open(embq_checkpoint **checkpoint, const char *path);

/* Frees; no wait; thread-safe. */
EMBQ_API void embq_checkpoint_free(embq_checkpoint *checkpoint);

/* Fails on every rank unless all have opened the same save, or copies of it. A save that lands
 * while ranks open would otherwise have them serve a mixture of old and new rows.
 * Borrows; collective; one thread for each communicator. */
EMBQ_API embq_status embq_checkpoint_agree(const embq_checkpoint *checkpoint,
                                           embq_communicator *communicator);

typedef struct embq_checkpoint_info {
  size_t struct_size;
  int64_t version; /* 0 for a folder's first save, and one more for each later one, delta or full */
  int64_t delta_count;
  int64_t delta_bytes; /* of their files */
} embq_checkpoint_info;

/* Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_checkpoint_get_info(const embq_checkpoint *checkpoint,
                                              embq_checkpoint_info *info);

/* The number of stored tables, not counting aliases or optimizers' remainders.
 * Borrows; no wait; thread-safe. */
EMBQ_API int64_t embq_checkpoint_count(const embq_checkpoint *checkpoint);

/* Lends; no wait; thread-safe. */
EMBQ_API embq_status embq_checkpoint_get_entry(const embq_checkpoint *checkpoint, int64_t index,
                                               embq_checkpoint_entry *entry);

/* Reads and checks every row of the table called `name`, or with NULL of every table.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_checkpoint_verify(const embq_checkpoint *checkpoint, const char *name);

typedef struct embq_verify_options {
  size_t struct_size;
  const embq_progress *progress;
  void *context;
  /* Hears of each table once it has been read. `damage` says what is wrong with it, or is NULL. */
  void (*on_table)(void *context, const embq_checkpoint_entry *entry, const char *damage);
} embq_verify_options;

/* Reads and checks every table of the checkpoint at `path`. It goes on past a damaged table, or a
 * missing file, and then gives EMBQ_ERROR_FILE.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_verify(const char *path, const embq_verify_options *options);

/* What the new rows of a grown table hold, quantized in its format. */
typedef enum embq_fill {
  EMBQ_FILL_ZERO = 0,
  EMBQ_FILL_MEAN = 1 /* the old rows' mean, summed in f64; finding it reads the whole table */
} embq_fill;

typedef enum embq_save_flag {
  /* A meta table may replace stored rows: those of the same name, or all if nothing real is saved.
   * Likewise a table may replace one that has attributes, row tensors or a mapping, which it lacks.
   */
  EMBQ_SAVE_DISCARD_STORED_ROWS = 1,
  /* A table with only some shards on meta is saved as a meta table, without the rows that it has.
   */
  EMBQ_SAVE_PARTLY_META_AS_META = 2,
  /* For embq_checkpoint_save and embq_convert: it reads the checkpoint, and adds only the rows and
   * keys that differ. If none does, it writes nothing. It saves in full if there is no checkpoint,
   * if that is damaged or has other tables, or if its deltas have grown too large. */
  EMBQ_SAVE_DELTA = 4
} embq_save_flag;

typedef struct embq_save_options {
  size_t struct_size;
  uint64_t flags;                /* embq_save_flag values, ORed together */
  const embq_sharding *sharding; /* a file for each shard; by default tables keep their shards */
  const embq_plan *plan;         /* or the plan's shards, with a file for each rank */
  /* Makes embq_checkpoint_save collective, and excludes the two above. Every rank passes a model
   * with the same tables and shards, and a path to the same folder. Each writes only shards that it
   * holds, and the checkpoint is replaced only once all have succeeded. */
  embq_communicator *communicator;
  const embq_progress *progress; /* a background save keeps it, and calls it from its own thread */
  /* For embq_checkpoint_save: their state is stored beside their tables, which the model has. It
   * first waits for their steps. */
  embq_optimizer *const *optimizers;
  int64_t optimizer_count;
  int64_t *version; /* if it is not NULL, it gets the checkpoint's, once the save has succeeded */
} embq_save_options;

typedef struct embq_resize_options {
  size_t struct_size;
  uint64_t flags; /* embq_save_flag values, ORed together */
  embq_fill fill;
  bool truncate; /* without it, fewer rows are an error */
  const embq_progress *progress;
} embq_resize_options;

/* The next three functions write the folder `path`, replacing the checkpoint that it may hold.
 * If one fails or the process dies, the folder opens as it did before, or as the complete new
 * checkpoint. */

/* A table with several names is stored once. A view is stored as a table of its own.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_checkpoint_save(const char *path, const embq_model *model,
                                          const embq_save_options *options);

/* Writes `source` again with other shards and no deltas, in little memory but for its keys. `path`
 * may be its own.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_checkpoint_reshard(const char *path, const embq_checkpoint *source,
                                             const embq_save_options *options);

/* Writes `source` again with one table resized, as the function above would. The new rows of a
 * table that has keys are free, so this raises its capacity. No id may lose its row or get another.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_checkpoint_resize(const char *path, const embq_checkpoint *source,
                                            const char *name, int64_t rows,
                                            const embq_resize_options *options);

typedef enum embq_load_flag {
  /* The target may have more rows than are stored. options.fill says what they hold. */
  EMBQ_LOAD_GROW = 1,
  /* The target may have fewer rows than are stored. */
  EMBQ_LOAD_TRUNCATE = 2,
  /* The target's meta tables get memory and values, unless they were saved as meta. Each goes to
   * its home, or else to options.device. Without this they are skipped. No other thread may use
   * them meanwhile, nor a table that has no size yet. */
  EMBQ_LOAD_MATERIALIZE = 4,
  /* A target that has values is overwritten with no spare copy. Its rows are read twice, first to
   * verify them, and its lookups wait for the second pass. If that fails it has no values. */
  EMBQ_LOAD_IN_PLACE = 8,
  /* Each GPU's staging threads call embq_bind_thread before they allocate their buffers. */
  EMBQ_LOAD_BIND = 16,
  /* New tables on the CPU are served from the mapped files, and cannot be written. A table that is
   * stored in row shards keeps them. With a sharding or a plan, each shard must lie within a stored
   * one, and be as wide. The checkpoint may be saved over, but its files must not be edited. */
  EMBQ_LOAD_MAP = 32,
  /* With EMBQ_LOAD_MAP: no row is read until a lookup needs it, so damage goes unnoticed. */
  EMBQ_LOAD_UNVERIFIED = 64,
  /* With EMBQ_LOAD_MAP: the tables can be written. The process then gets its own copy of the pages
   * that change, and the file stays as it is. */
  EMBQ_LOAD_COPY_ON_WRITE = 128,
  /* Stored mappings are not read, and the target keeps any that it has. */
  EMBQ_LOAD_ROWS_ONLY = 256
} embq_load_flag;

typedef struct embq_load_options {
  size_t struct_size;
  embq_device device; /* for tables that have none yet; by default, the CPU */
  uint64_t flags;     /* embq_load_flag values, ORed together */
  embq_fill fill;
  /* For one table: the part to load, by default all. With EMBQ_LOAD_GROW it may pass the last row.
   */
  const embq_region *region;
  /* For new tables: how to spread them, however they were saved. It takes the place of `device`. */
  const embq_sharding *sharding;
  /* Or a plan: only the shards of `rank` are loaded, onto `device`, and the others are on meta. */
  const embq_plan *plan;
  int32_t rank;
  /* For new tables: the most of each GPU's memory that they take, which embq_divide_hot_bytes
   * shares among them. It takes the place of a plan's hot shares. */
  int64_t hot_bytes;
  /* For embq_model_load_into: these get their state too, as from embq_optimizer_load. */
  embq_optimizer *const *optimizers;
  int64_t optimizer_count;
} embq_load_options;

/* A load reads only the blocks that it needs, and verifies each. `name` may be an alias.
 *
 * A table takes the stored mapping as embq_table_copy_from gives one, unless only some of the rows
 * are loaded. With a plan every rank reads all of it. Onto meta only its kind and sizes are read.
 */

/* Makes a new table. One that was saved as meta is meta, and its home is the device that
 * the options gave it, if any.
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_table_load(embq_table **table, const embq_checkpoint *checkpoint,
                                     const char *name, const embq_load_options *options);

/* Makes a model of all the tables, as embq_table_load makes each.
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_model_load(embq_model **model, const embq_checkpoint *checkpoint,
                                     const embq_load_options *options);

/* Gives values to a table that exists, which keeps its devices, shards and memory. The stored table
 * must have the same shape and format, but a table with no size yet takes the stored ones.
 *
 * If it fails, the target is as it was. For that, a table that has values is loaded into a spare
 * copy on its device first. Lookups may run meanwhile, and see all the old rows or all the new.
 *
 * Replacing rows on a GPU waits for that whole device, here and in embq_table_copy_from. Meanwhile
 * no thread may capture a graph there, or replay one that reads the table.
 *
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_table_load_into(embq_table *table, const embq_checkpoint *checkpoint,
                                          const char *name, const embq_load_options *options);

/* Loads all of a model's tables as embq_table_load_into does, or on failure none. The checkpoint
 * must have each under at least one of its names, and the same values under names that share
 * memory.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_model_load_into(embq_model *model, const embq_checkpoint *checkpoint,
                                          const embq_load_options *options);

/* Gives an observer the settings and ranges that were saved with a table, for the same format. It
 * takes the table's rows, or those of options->region, and stays on its device. On meta it reads
 * none. With EMBQ_LOAD_GROW, rows past the stored ones are unobserved. If it fails, it is as it
 * was.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_observer_load(embq_observer *observer, const embq_checkpoint *checkpoint,
                                        const char *name, const embq_load_options *options);

/* Gives an optimizer the state, step, eps and seeds that were saved with its tables, on any number
 * of ranks. It loads no rows. `model` gives the tables' names, or with NULL they go by their own.
 * With EMBQ_LOAD_GROW the state of new rows is zero, and EMBQ_LOAD_TRUNCATE drops that of others.
 *
 * The state is read twice, first to check it. If only the second pass fails, the optimizer refuses
 * to step until it is loaded again.
 * Borrows; blocks; one thread. */
EMBQ_API embq_status embq_optimizer_load(embq_optimizer *optimizer,
                                         const embq_checkpoint *checkpoint, const embq_model *model,
                                         const embq_load_options *options);

#ifdef __cplusplus
}
#endif
#endif
