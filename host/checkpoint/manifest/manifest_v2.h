/* What version 2 of the manifest adds: mappings and deltas. See docs/checkpoints.md. */
#ifndef EMBQ_CHECKPOINT_MANIFEST_MANIFEST_V2_H
#define EMBQ_CHECKPOINT_MANIFEST_MANIFEST_V2_H

#include "host/checkpoint/manifest/manifest.h"

/* The first needs the rest of the table, and the second all the tables. */
embq_status embq_read_stored_mapping(const json_t *entry, embq_stored_table *table);
embq_status embq_read_deltas(embq_manifest *manifest);

/* These give NULL if memory runs out. */
json_t *embq_stored_mapping_to_json(const embq_stored_mapping *mapping);
json_t *embq_changed_band_to_json(const embq_manifest *manifest, const embq_changed_band *band);
json_t *embq_changed_keys_to_json(const embq_manifest *manifest, const embq_changed_keys *keys);

/* The manifest's document with one more delta, which takes over those two arrays. */
json_t *embq_document_with_delta(const embq_manifest *manifest, json_t *bands, json_t *keys);

/* Names the contents after the first `deltas` deltas. No two saves give the same. */
uint64_t embq_state_after(const embq_manifest *manifest, int64_t deltas);

/* The number of deltas after which it has that state, or -1. */
int64_t embq_find_state(const embq_manifest *manifest, uint64_t state);

/* The saves that came before a manifest's base, in any document. A version 1 manifest has no place
 * for the number, so the names of the data files carry it. */
int64_t embq_base_sequence(const json_t *document);
int64_t embq_sequence_in_name(const char *file); /* 0 for NULL, and for a name that has none */

static inline int64_t embq_checkpoint_version_in(const embq_manifest *manifest) {
  return manifest->base_sequence + manifest->delta_count;
}

/* What stands before a base's number in a name. */
#define EMBQ_SEQUENCE_MARK "-v"

/* A table's keys, or the length of its array, after the deltas. */
int64_t embq_count_stored_entries(const embq_manifest *manifest, const embq_stored_table *table);

/* The rows of a delta are checksummed in small blocks, since a reader wants few of them at once. */
static inline int64_t embq_delta_block_rows(int64_t row_bytes) {
  return embq_max(2, 16384 / row_bytes);
}

typedef struct embq_mapping_text {
  char text[128];
} embq_mapping_text;

/* For a table that has one. Such as "9 keys, with room for 12; unknown ones are skipped". */
embq_mapping_text embq_stored_mapping_to_text(const embq_manifest *manifest,
                                              const embq_stored_table *table);

#endif
