/* A writer's hold on a checkpoint's folder, and the removal of the files that saves leave behind.
 */
#ifndef EMBQ_IO_CHECKPOINT_FOLDER_H
#define EMBQ_IO_CHECKPOINT_FOLDER_H

#include "host/io/manifest.h"
#include "host/io/output.h"

#include <dirent.h>

typedef struct embq_checkpoint_folder {
  const char *path;
  char *manifest_path;
  DIR *listing;
  bool created;
  bool locked;          /* some cluster file systems have no locks */
  json_t *old_manifest; /* of any version, and unchecked; NULL if there is none */
  embq_fresh_name stem; /* begins the name of each file of this save */
  bool has_journal;
} embq_checkpoint_folder;

/* Creates the folder if need be, waits for other writers, and clears up after dead ones. It refuses
 * a folder whose manifest belongs to something else. `path` outlives it. */
embq_status embq_folder_claim(embq_checkpoint_folder *folder, const char *path);

embq_fresh_name embq_folder_data_name(const embq_checkpoint_folder *folder, int64_t index);

/* Records on the disk which files this save may create or replace, before it creates any. */
embq_status embq_folder_write_journal(embq_checkpoint_folder *folder, int64_t data_files);

/* Deletes those of them that the folder's manifest does not name. */
void embq_folder_sweep(const embq_checkpoint_folder *folder);

/* A folder that claiming created is removed if it is empty. Call it even if claiming failed. */
void embq_folder_release(embq_checkpoint_folder *folder);

#endif
