/* A writer's lock on a checkpoint's folder, and the removal of the files that saves leave behind.
 */
#ifndef EMBQ_CHECKPOINT_WRITE_CHECKPOINT_FOLDER_H
#define EMBQ_CHECKPOINT_WRITE_CHECKPOINT_FOLDER_H

#include "host/checkpoint/write/write_job.h"
#include "host/file/output.h"

#include <dirent.h>

/* What became of the new manifest. */
typedef enum embq_rename_outcome {
  EMBQ_NOT_RENAMED,
  EMBQ_RENAME_FAILED,   /* or so the file system says */
  EMBQ_RENAME_UNSYNCED, /* it may not be on the disk, so all files may yet be needed */
  EMBQ_RENAMED
} embq_rename_outcome;

typedef struct embq_checkpoint_folder {
  const char *path;
  char *manifest_path;
  DIR *listing;
  bool created;
  bool locked;               /* some cluster file systems have no locks */
  embq_fresh_name stem;      /* begins the name of each file of this save */
  embq_fresh_name data_stem; /* the same with the save's version, once it has begun */
  json_t *journal;           /* its keys are the files that this save may create or replace */
  embq_output new_manifest;
  embq_rename_outcome outcome;
} embq_checkpoint_folder;

/* Creates the folder if need be, waits for other writers, and clears up after dead ones. The job
 * outlives it. */
embq_status embq_folder_claim(embq_checkpoint_folder *folder, const embq_write_job *job);

/* Tells the job the version that it has saved, and passes `status` through. */
embq_status embq_tell_version(const embq_write_job *job, const embq_checkpoint_folder *folder,
                              embq_status status);

embq_fresh_name embq_data_file_name(const embq_fresh_name *stem, int64_t index);

static inline embq_fresh_name embq_mapping_file_name(const embq_fresh_name *stem) {
  return embq_extend_name(stem, "-mappings.safetensors");
}

/* Creates a data file with the permissions of the folder's manifest. */
embq_status embq_create_data_file(embq_file *file, const char *folder, const char *name);

/* Fails unless the folder has that file, which `rank` has written. */
embq_status embq_find_data_file(const char *folder, const char *name, int32_t rank);

/* Checks that the job may replace what is there, and puts the journal on the disk. Call it before
 * creating any data file. */
embq_status embq_folder_begin_save(embq_checkpoint_folder *folder, const embq_write_job *job,
                                   int64_t data_files);

/* Renames a new manifest into place, taking over its document, which may be NULL for lack of
 * memory. Its data files, and the folder, have been synced. */
embq_status embq_folder_publish(embq_checkpoint_folder *folder, const embq_write_job *job,
                                json_t *document);

/* Collective. Tells the ranks what came of rank 0's publishing. */
embq_status embq_agree_on_publishing(embq_communicator *communicator, const char *path,
                                     embq_status published);

/* Deletes the journal's files that the folder's manifest does not name, and a folder that claiming
 * created if it is empty. Call it even if claiming failed. */
void embq_folder_release(embq_checkpoint_folder *folder);

#endif
