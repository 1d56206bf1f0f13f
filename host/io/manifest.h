/* A checkpoint's manifest: what its tables are and where their rows lie. See docs/checkpoints.md.
 */
#ifndef EMBQ_IO_MANIFEST_H
#define EMBQ_IO_MANIFEST_H

#include "embq/table.h"
#include "host/base/sizes.h"
#include "host/io/safetensors.h"

#define EMBQ_MANIFEST_NAME "manifest.json"
#define EMBQ_MANIFEST_FORMAT "embq-checkpoint"
enum { EMBQ_MANIFEST_VERSION = 1, EMBQ_HASH_DIGITS = 16 };

typedef struct embq_stored_shard {
  int64_t first_row;
  int64_t rows;
  int64_t first_column;
  int64_t columns;
  const char *file; /* a name within the folder */
  const char *tensor;
  int64_t block_rows;
  uint64_t *hashes; /* XXH3-64 of each block of rows */
} embq_stored_shard;

typedef struct embq_stored_table {
  const char *name;
  const char **aliases;
  int64_t alias_count;
  int64_t rows;
  int64_t dim;
  embq_format format;
  embq_stored_shard *shards; /* in row order; they tile the table */
  int64_t shard_count;
} embq_stored_table;

/* A zeroed one is empty. */
typedef struct embq_manifest {
  embq_stored_table *tables;
  int64_t count;
  embq_name_index names; /* aliases too */
  json_t *document;      /* owns the strings */
} embq_manifest;

/* On failure it is left empty. */
embq_status embq_manifest_read(embq_manifest *manifest, const char *path);
void embq_manifest_free(embq_manifest *manifest);

/* Whether `document` claims to be a manifest, of any version. */
bool embq_is_manifest(const json_t *document);

embq_status embq_manifest_write(const embq_file *file, const embq_stored_table *tables,
                                int64_t count);

/* A table's entry, with or without its shards' hashes. NULL if memory runs out. */
json_t *embq_stored_table_to_json(const embq_stored_table *table, bool with_hashes);

/* Lists a table's name and aliases as those of `position`, failing with `refusal` on a clash. */
embq_status embq_index_table_names(embq_name_index *names, const embq_stored_table *table,
                                   int64_t position, embq_status refusal);

/* The dtype and shape of the tensor that holds a shard. */
embq_tensor embq_shard_tensor(const embq_stored_table *table, const embq_stored_shard *shard);

/* Fails unless rows of `format` can be read from or written to a file in `layout`. */
embq_status embq_check_stored_layout(embq_format format, embq_layout layout);

static inline int64_t embq_shard_blocks(const embq_stored_shard *shard) {
  return embq_ceil_div(shard->rows, shard->block_rows);
}

static inline int64_t embq_stored_row_bytes(const embq_stored_table *table) {
  return embq_row_bytes(table->format, table->dim);
}

#endif
