/* Reading and writing whole ranges of files, with errors that name them. */
#ifndef EMBQ_FILE_FILE_H
#define EMBQ_FILE_FILE_H

#include "embq/status.h"

#include <stdbool.h>
#include <stdint.h>

/* A zeroed one is closed. */
typedef struct embq_file {
  char *path;
  int descriptor;
  int64_t bytes; /* when it was opened */
} embq_file;

/* Opens a regular file for reading. */
embq_status embq_file_open(embq_file *file, const char *path);

/* Creates a file that does not exist yet, for writing. */
embq_status embq_file_create(embq_file *file, const char *folder, const char *name);

/* Gives it those of the file at `path`, if there is one, with its owner, group and access list as
 * far as the system allows. */
void embq_file_take_permissions(const embq_file *file, const char *path);

void embq_file_close(embq_file *file);

/* Any number of threads may use these two on one file. */
embq_status embq_file_read(const embq_file *file, int64_t offset, void *data, int64_t bytes);
embq_status embq_file_write(const embq_file *file, int64_t offset, const void *data, int64_t bytes);

/* Returns once what was written is on the disk. */
embq_status embq_file_sync(const embq_file *file);

/* Returns once the folder's list of names is on the disk. */
embq_status embq_folder_sync(const char *path);

/* These two return NULL when memory runs out. The caller frees the path. */
char *embq_path_join(const char *folder, const char *name);
char *embq_path_folder(const char *path);

/* What follows its last slash. */
const char *embq_path_name(const char *path);

bool embq_path_is_missing(const char *path);
bool embq_path_is_folder(const char *path);
bool embq_paths_are_one_file(const char *a, const char *b);

#endif
