/* Checkpoints: named tables in a folder. docs/checkpoints.md describes the files. */
#ifndef EMBQ_CHECKPOINT_H
#define EMBQ_CHECKPOINT_H

#include "embq/table.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct embq_checkpoint embq_checkpoint;

typedef struct embq_named_table {
  const char *name; /* UTF-8 */
  const embq_table *table;
} embq_named_table;

typedef struct embq_save_options {
  size_t struct_size;
  uint64_t flags; /* none is defined, so it must be 0 */
} embq_save_options;

typedef struct embq_load_options {
  size_t struct_size;
  embq_device device; /* by default, the CPU */
} embq_load_options;

/* Its strings live as long as the open checkpoint. */
typedef struct embq_checkpoint_entry {
  size_t struct_size;
  const char *name;
  const char *const *aliases; /* the table's other names */
  int64_t alias_count;
  int64_t rows;
  int64_t dim;
  int64_t row_bytes;
  embq_format format;
} embq_checkpoint_entry;

/* Saves tables to the folder `path`, replacing the checkpoint that it may hold. A table listed
 * under several names is stored once. It blocks until the files are on the disk. If it fails or the
 * process dies, the folder opens as it did before, or as the complete new checkpoint. */
EMBQ_API embq_status embq_checkpoint_save(const char *path, const embq_named_table *tables,
                                          int64_t count, const embq_save_options *options);

/* Opens a checkpoint, reading no rows. It keeps its contents even if `path` is saved over, and many
 * threads may use it. The caller frees it with embq_checkpoint_free, which accepts NULL. On failure
 * *checkpoint is NULL. */
EMBQ_API embq_status embq_checkpoint_open(embq_checkpoint **checkpoint, const char *path);
EMBQ_API void embq_checkpoint_free(embq_checkpoint *checkpoint);

/* The number of stored tables, not counting aliases. */
EMBQ_API int64_t embq_checkpoint_count(const embq_checkpoint *checkpoint);

EMBQ_API embq_status embq_checkpoint_get_entry(const embq_checkpoint *checkpoint, int64_t index,
                                               embq_checkpoint_entry *entry);

/* Reads the table with this name or alias, verifying its checksums. It blocks until the table is
 * complete. The caller frees it with embq_table_free. On failure *table is NULL. */
EMBQ_API embq_status embq_table_load(embq_table **table, const embq_checkpoint *checkpoint,
                                     const char *name, const embq_load_options *options);

#ifdef __cplusplus
}
#endif
#endif
