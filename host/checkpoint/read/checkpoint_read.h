/* An open checkpoint, and reading verified rows from it a piece at a time. */
#ifndef EMBQ_CHECKPOINT_READ_CHECKPOINT_READ_H
#define EMBQ_CHECKPOINT_READ_CHECKPOINT_READ_H

#include "embq/checkpoint.h"
#include "host/checkpoint/manifest/manifest.h"

/* Its files stay open, so a save over the folder does not disturb it. */
struct embq_checkpoint {
  char *path;
  embq_manifest manifest;
  embq_safetensors *files;
  int64_t file_count;
  embq_name_index file_names;
  bool salvages;
};

/* As embq_checkpoint_open, but a missing or damaged file fails only the reads of its tables. */
embq_status embq_checkpoint_salvage(embq_checkpoint **checkpoint, const char *path);

/* Finds a table by name or alias. */
embq_status embq_checkpoint_find(const embq_checkpoint *checkpoint, const char *name,
                                 const embq_stored_table **table);

/* Reads a region that lies within the table into `data`, as portable rows. It verifies each block
 * that it touches, and that their rows are valid. */
embq_status embq_checkpoint_read(const embq_checkpoint *checkpoint, const embq_stored_table *table,
                                 const embq_region *region, uint8_t *data);

/* The same for whole rows. */
embq_status embq_checkpoint_read_rows(const embq_checkpoint *checkpoint,
                                      const embq_stored_table *table, int64_t first_row,
                                      int64_t rows, void *data);

/* Reads such a region on several threads, and keeps nothing. */
embq_status embq_checkpoint_verify_region(const embq_checkpoint *checkpoint,
                                          const embq_stored_table *table,
                                          const embq_region *region);

/* Fails if the table was saved as meta, or its files could not be opened. */
embq_status embq_check_stored_rows(const embq_stored_table *table);

/* Whether `path` is the checkpoint's manifest or one of its data files. */
bool embq_checkpoint_owns(const embq_checkpoint *checkpoint, const char *path);

#endif
