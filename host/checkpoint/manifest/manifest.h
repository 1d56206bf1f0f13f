/* A checkpoint's manifest: what its tables are and where their rows lie. See docs/checkpoints.md.
 */
#ifndef EMBQ_CHECKPOINT_MANIFEST_MANIFEST_H
#define EMBQ_CHECKPOINT_MANIFEST_MANIFEST_H

#include "host/file/safetensors.h"
#include "host/keys/id_map.h"
#include "host/plan/regions.h"

#define EMBQ_MANIFEST_NAME "manifest.json"
#define EMBQ_MANIFEST_FORMAT "embq-checkpoint"
/* One that has no mapping and no delta is written as version 1. */
enum { EMBQ_MANIFEST_VERSION = 2, EMBQ_HASH_DIGITS = 16, EMBQ_FILL_DIGITS = 8 };

typedef struct embq_stored_shard {
  embq_region region;
  const char *file; /* a name within the folder */
  const char *tensor;
  int64_t block_rows;
  uint64_t *hashes;   /* XXH3-64 of each block of rows */
  int64_t file_index; /* among the files that are open, or to be written */
  int64_t offset;     /* of its rows in that file */
} embq_stored_shard;

/* Some tensors of one file, whose names begin alike. */
typedef struct embq_stored_tensors {
  const char *file;
  const char *prefix;
  uint64_t hash;
  int64_t file_index;
} embq_stored_tensors;

typedef struct embq_stored_mapping {
  embq_map_outline outline;    /* of the base */
  embq_stored_tensors tensors; /* with no file if it has no entries, or its table is meta */
  embq_id_map *map;            /* in a pending manifest, what is to be written */
  bool owns_map;
} embq_stored_mapping;

/* Some columns of a band's changed rows. */
typedef struct embq_changed_slice {
  int64_t first_column;
  int64_t columns;
  embq_stored_tensors tensors;
  int64_t offset;   /* of its rows in the file */
  uint64_t *hashes; /* of their blocks, once they have been read */
} embq_changed_slice;

/* The rows that a delta changes within a range of a table or a row tensor. */
typedef struct embq_changed_band {
  int64_t delta;
  int64_t table;
  int64_t first_row;
  int64_t rows;
  int64_t count;
  embq_changed_slice *slices;
  int64_t slice_count;
  int64_t *ids;                   /* once they have been read */
  struct embq_changed_band *next; /* of the same table, oldest first */
} embq_changed_band;

/* What a delta does to a table's keys. */
typedef struct embq_changed_keys {
  int64_t delta;
  int64_t table;
  int64_t erased;
  int64_t placed; /* keys that are new, or have another row */
  int64_t count;  /* of the table's keys afterwards */
  embq_stored_tensors tensors;
  struct embq_changed_keys *next;
} embq_changed_keys;

/* A table, or one of a table's row tensors, which is stored like an fp32 table of any values. */
typedef struct embq_stored_table {
  const char *name;
  const char **aliases;
  int64_t alias_count;
  int64_t rows;
  int64_t dim;
  embq_format format;
  bool is_meta;
  embq_stored_shard *shards; /* in order; they tile the table, unless it is meta and has none */
  int64_t shard_count;
  json_t *attributes; /* an object of scalars, or NULL */
  int64_t first_row_tensor;
  int64_t row_tensor_count;
  int64_t remainder; /* the table that is its optimizer's, or 0 */
  bool is_remainder;
  const char *owner;  /* a row tensor's table; NULL for a table */
  uint32_t fill_bits; /* what a row tensor's new rows hold */
  char *damage;       /* why a salvaged checkpoint could not open its files, or NULL */
  embq_stored_mapping mapping;
  embq_changed_band *changed_bands;
  embq_changed_keys *changed_keys;
} embq_stored_table;

/* It owns its arrays. Its strings and attributes are the document's, or in a pending manifest are
 * borrowed. A zeroed one is empty. */
typedef struct embq_manifest {
  embq_stored_table *tables; /* `count` tables, and then their row tensors */
  int64_t count;
  int64_t total;
  int64_t remainder_count; /* the last of the `count`; not set in a pending one */
  int64_t capacity;
  embq_name_index names; /* aliases too */
  json_t *document;
  int64_t base_sequence;
  int64_t delta_count; /* a reader may lower it, to see an earlier version */
  embq_changed_band *bands;
  int64_t band_count;
  int64_t band_capacity;
  embq_changed_keys *key_changes;
  int64_t key_change_count;
  int64_t key_change_capacity;
} embq_manifest;

/* On failure it is left empty. */
embq_status embq_manifest_read(embq_manifest *manifest, const char *path);

/* *document is NULL if memory runs out. */
embq_status embq_manifest_to_json(const embq_manifest *manifest, json_t **document);

void embq_manifest_free(embq_manifest *manifest);

/* Of the rows that it stores, row tensors too. */
int64_t embq_manifest_bytes(const embq_manifest *manifest);

/* Whether `document` claims to be a manifest, of any version. */
bool embq_is_manifest(const json_t *document);

/* Of everything but the "checksum" itself. Spacing and the order of keys do not change it. */
uint64_t embq_manifest_checksum(const json_t *document);

/* Sets that in a document, which may be NULL, as embq_json_put does. */
json_t *embq_with_checksum(json_t *document);

json_t *embq_hash_to_json(uint64_t hash);
bool embq_parse_hex(const json_t *value, size_t digits, uint64_t *number);
embq_status embq_json_get_hash(const json_t *entry, const char *key, uint64_t *hash);

/* Its "file", which must be a name within the folder. */
embq_status embq_json_get_file(const json_t *entry, const char **file);

/* A table's entry, with or without its shards' hashes. NULL if memory runs out. */
json_t *embq_stored_table_to_json(const embq_manifest *manifest, int64_t index, bool with_hashes);

/* Lists a table's name and aliases, failing with `refusal` on a clash. */
embq_status embq_index_table_names(embq_manifest *manifest, int64_t index, embq_status refusal);

/* Names the table or the row tensor in a failure's message, and passes `status` through. */
embq_status embq_in_stored_table(embq_status status, const embq_stored_table *table);

/* The dtype and shape of the tensor that holds a shard. */
embq_tensor embq_shard_tensor(const embq_stored_table *table, const embq_stored_shard *shard);

/* Fails unless rows of `format` can be read from or written to a file in `layout`. It is here for
 * the command, which may not include host/format. */
embq_status embq_check_stored_layout(embq_format format, embq_layout layout);

/* Of the first tables, which are all but the remainders. */
static inline int64_t embq_served_count(const embq_manifest *manifest) {
  return manifest->count - manifest->remainder_count;
}

/* NULL if it has none. */
static inline embq_stored_table *embq_remainder_in(const embq_manifest *manifest,
                                                   const embq_stored_table *table) {
  return table->remainder ? &manifest->tables[table->remainder] : NULL;
}

static inline int64_t embq_shard_blocks(const embq_stored_shard *shard) {
  return embq_ceil_div(shard->region.rows, shard->block_rows);
}

static inline int64_t embq_stored_row_bytes(const embq_stored_table *table) {
  return embq_row_bytes(table->format, table->dim);
}

/* It leaves room to add sizes and offsets without overflow. */
static inline int64_t embq_most_rows(const embq_stored_table *table) {
  return INT64_MAX / 4 / embq_max(embq_stored_row_bytes(table), 1);
}

static inline int64_t embq_stored_bytes(const embq_stored_table *table) {
  return table->rows * embq_stored_row_bytes(table);
}

#endif
