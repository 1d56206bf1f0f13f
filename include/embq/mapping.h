/* Mappings: how a table turns the ids of a lookup into its row numbers. A table with none takes row
 * numbers. docs/keys.md shows how to use them.
 *
 * A mapping stays with its table when that is copied, sharded, saved or loaded. It belongs to the
 * whole table: a view or a single shard has none, and every rank holds all of it. */
#ifndef EMBQ_MAPPING_H
#define EMBQ_MAPPING_H

#include "embq/table.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The most rows of a table that has an array or keys, and the most entries in either. */
#define EMBQ_MAX_KEYS INT32_MAX

/* What a lookup does with a key that the table lacks, or an id that was pruned. Either way it is
 * counted in embq_faults.unknown_keys. */
typedef enum embq_unknown {
  EMBQ_UNKNOWN_DEFAULT = 0, /* ERROR for keys, and SKIP for an array */
  EMBQ_UNKNOWN_ERROR = 1,   /* it is a bad id */
  EMBQ_UNKNOWN_SKIP = 2,    /* as padding: it adds nothing, and a mean does not count it */
  EMBQ_UNKNOWN_ROW = 3      /* it reads unknown_row, which no new key is ever given */
} embq_unknown;

/* The views are contiguous, and may lie on any device. They are copied. */
typedef struct embq_mapping {
  size_t struct_size;
  embq_mapping_kind kind;
  embq_unknown unknown; /* only for ARRAY and KEYS */
  int64_t unknown_row;
  /* For KEYS: I32 or I64 [n], all different. Give uint64 keys as I64, by their bits. */
  embq_view keys;
  /* I32 or I64 [n]. For ARRAY: each id's row, or -1 if it was pruned. For KEYS: each key's row,
   * which several may share; by default key i has row i. Rows that no key has are free. */
  embq_view rows;
  int64_t
      capacity; /* for KEYS: room for at least this many, which only keys that share rows need */
  /* For a dense table, or one of a single shard: memory on its device for the mapping to live in,
   * aligned to 16 bytes, or for speed to 64. The caller keeps it alive as long as the table. By
   * default embq allocates it. */
  void *memory;
  size_t memory_bytes;
} embq_mapping;

/* Gives a dense or sharded table a mapping in place of any that it has. If it fails, the table is
 * as it was. `stream` is that of the views' device.
 *
 * Prepared lookups see the new mapping, which must then be of the same kind and fit the old one's
 * memory. A change of kind needs a table that no lookup or other thread is using.
 *
 * Borrows; blocks; thread-safe for a mapping of the same kind that fits. */
EMBQ_API embq_status embq_table_set_mapping(embq_table *table, const embq_mapping *mapping,
                                            void *stream);

/* The memory that a mapping needs on any device. `capacity` is an array's length, or for keys their
 * number plus that of the free rows. That is the table's rows, unless keys share some.
 * Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_mapping_memory_size(embq_mapping_kind kind, int64_t capacity,
                                              size_t *bytes);

/* Gives a table from embq_table_open the mapping that `memory` holds, without reading it. That
 * memory was lent to a mapping of a table of the same shape, or is a copy from any device. It is
 * valid as long as embq_table_layout_id is the same.
 * Borrows; no wait; one thread. */
EMBQ_API embq_status embq_table_open_mapping(embq_table *table, embq_mapping_kind kind,
                                             void *memory, size_t bytes);

typedef struct embq_mapping_info {
  size_t struct_size;
  embq_mapping_kind kind;
  embq_unknown unknown; /* never DEFAULT for an array or keys */
  int64_t unknown_row;
  int64_t count;        /* of the keys, or the array's length */
  int64_t capacity;     /* as embq_mapping_memory_size takes it */
  int64_t memory_bytes; /* on the host, and again on each GPU that looks it up */
  bool has_entries;     /* not if it was loaded onto meta, or saved there */
} embq_mapping_info;

/* Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_table_get_mapping(const embq_table *table, embq_mapping_info *info);

/* Writes the table's keys in rising order and the row of each, or else its array to `rows`. They
 * are I64 vectors on the CPU with room for *count entries, and either may be NULL.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_table_export_mapping(const embq_table *table, const embq_view *keys,
                                               const embq_view *rows, int64_t *count);

/* Writes each id's own row to `rows`, an I64 vector on the CPU, or -1 if it has none. `ids` is I32
 * or I64, on any device, and `stream` is that device's.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_table_find_rows(const embq_table *table, const embq_view *ids,
                                          const embq_view *rows, void *stream);

/* As embq_table_update, for a table with keys. Keys that it lacks take its lowest free rows, in
 * order of key. With too few it gives EMBQ_ERROR_MEMORY and changes nothing: it never evicts.
 *
 * Every rank of a sharded table makes the same call, between the same two lookups. Otherwise one
 * rank could ask another for a row that has gone to a new key.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_table_upsert(embq_table *table, const embq_view *keys,
                                       const embq_view *values, const embq_update_options *options,
                                       void *stream);

typedef struct embq_erase_options {
  size_t struct_size;
  bool missing_ok; /* without it, a key that the table lacks is EMBQ_ERROR_INDEX */
  int64_t *erased; /* if it is not NULL, it gets the number of keys that were removed */
} embq_erase_options;

/* Removes keys (I32 or I64, on any device), all or none. A row that no other key has is then free,
 * and keeps its bytes until a new key takes it. Lookups see it as they see an update, and ranks
 * call it as they do the function above.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_table_erase(embq_table *table, const embq_view *keys,
                                      const embq_erase_options *options, void *stream);

#ifdef __cplusplus
}
#endif
#endif
