/* A writer's hold on a checkpoint's folder. */
#ifndef EMBQ_IO_CHECKPOINT_FOLDER_H
#define EMBQ_IO_CHECKPOINT_FOLDER_H

#include "host/io/manifest.h"

#include <dirent.h>

#define EMBQ_DATA_SUFFIX ".safetensors"

typedef struct embq_checkpoint_folder {
  const char *path;
  char *manifest_path;
  DIR *listing;
  bool created;
  bool locked;        /* some cluster file systems have no locks */
  json_t *old_tables; /* from the manifest that is being replaced */
} embq_checkpoint_folder;

/* Creates the folder if need be, and waits for other writers. It refuses a folder whose manifest
 * belongs to something else. `path` outlives it. */
embq_status embq_folder_claim(embq_checkpoint_folder *folder, const char *path);

/* Deletes the files of earlier saves, once the manifest names `data_name` alone. */
void embq_folder_sweep(const embq_checkpoint_folder *folder, const char *data_name);

/* A folder that claiming created is removed if it is empty. Call it even if claiming failed. */
void embq_folder_release(embq_checkpoint_folder *folder);

#endif
