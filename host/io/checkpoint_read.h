/* An open checkpoint, and reading verified rows from it a piece at a time. */
#ifndef EMBQ_IO_CHECKPOINT_READ_H
#define EMBQ_IO_CHECKPOINT_READ_H

#include "embq/checkpoint.h"
#include "host/io/manifest.h"

/* Its files stay open, so a save over the folder does not disturb it. */
struct embq_checkpoint {
  char *path;
  embq_manifest manifest;
  embq_safetensors *files;
  int64_t file_count;
  embq_name_index file_names;
};

/* Finds a table by name or alias. */
embq_status embq_checkpoint_find(const embq_checkpoint *checkpoint, const char *name,
                                 const embq_stored_table **table);

/* Reads portable rows that lie within the table into `data`, verifying each block touched. */
embq_status embq_checkpoint_read_rows(const embq_checkpoint *checkpoint,
                                      const embq_stored_table *table, int64_t first_row,
                                      int64_t rows, void *data);

/* Whether `path` is the checkpoint's manifest or one of its data files. */
bool embq_checkpoint_owns(const embq_checkpoint *checkpoint, const char *path);

#endif
