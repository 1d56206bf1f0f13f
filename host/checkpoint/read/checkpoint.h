/* An open checkpoint. */
#ifndef EMBQ_CHECKPOINT_READ_CHECKPOINT_H
#define EMBQ_CHECKPOINT_READ_CHECKPOINT_H

#include "embq/checkpoint.h"
#include "host/checkpoint/manifest/manifest.h"

/* Its files stay open, so a save over the folder does not disturb it. */
struct embq_checkpoint {
  char *path;
  embq_manifest manifest;
  embq_safetensors *files; /* the base's, and then the deltas' */
  int64_t file_count;
  int64_t base_file_count;
  embq_name_index file_names;
  bool salvages;
  /* Unless this is -1, its opener has the base and that many deltas, whose files are not open. */
  int64_t known_deltas;
  embq_lock loading; /* for what the manifest's deltas keep from their first use on */
};

/* As embq_checkpoint_open, but a missing or damaged file fails only the reads of its tables. */
embq_status embq_checkpoint_salvage(embq_checkpoint **checkpoint, const char *path);

/* As embq_checkpoint_open, for a caller who has the contents of embq_state_after, unless `state` is
 * NULL. It sets known_deltas. */
embq_status embq_checkpoint_open_since(embq_checkpoint **checkpoint, const char *path,
                                       const uint64_t *state);

/* embq_checkpoint_get_entry for a valid index, which may be a remainder's. */
embq_status embq_describe_entry(const embq_checkpoint *checkpoint, int64_t index,
                                embq_checkpoint_entry *entry);

/* Finds a table by name or alias. */
embq_status embq_checkpoint_find(const embq_checkpoint *checkpoint, const char *name,
                                 const embq_stored_table **table);

/* Fails if the table was saved as meta, or its files could not be opened. */
embq_status embq_check_stored_rows(const embq_stored_table *table);

/* The error for a stored row that embq_screen_block has found. */
embq_status embq_refuse_stored_row(const embq_file *file, int64_t row);

/* Whether `path` is the checkpoint's manifest or one of its data files. */
bool embq_checkpoint_owns(const embq_checkpoint *checkpoint, const char *path);

#endif
