#include "host/io/checkpoint_folder.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/io/output.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static embq_status create_if_missing(embq_checkpoint_folder *folder) {
  folder->created = mkdir(folder->path, 0777) == 0;
  if (!folder->created)
    return errno == EEXIST ? EMBQ_OK
                           : EMBQ_FAIL_ERRNO("cannot create the folder '%s'", folder->path);
  char *parent;
  EMBQ_TRY_ALLOC(parent, embq_path_folder(folder->path));
  const embq_status status = embq_folder_sync(parent);
  free(parent);
  return status;
}

static embq_status lock(embq_checkpoint_folder *folder) {
  do
    folder->locked = flock(dirfd(folder->listing), LOCK_EX) == 0;
  while (!folder->locked && errno == EINTR);
  const bool unsupported =
      errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP || errno == EBADF;
  return folder->locked || unsupported ? EMBQ_OK
                                       : EMBQ_FAIL_ERRNO("cannot lock '%s'", folder->path);
}

static embq_status read_old_manifest(embq_checkpoint_folder *folder) {
  if (embq_path_is_missing(folder->manifest_path))
    return EMBQ_OK;
  embq_file file;
  EMBQ_TRY(embq_file_open(&file, folder->manifest_path));
  json_t *document;
  const embq_status status = embq_json_read(&file, 0, file.bytes, &document);
  embq_file_close(&file);
  const bool ours = embq_is_manifest(document);
  folder->old_tables = json_incref(json_object_get(document, "tables"));
  json_decref(document);
  if (ours || (status != EMBQ_OK && status != EMBQ_ERROR_FILE))
    return status;
  return EMBQ_FAIL(EMBQ_ERROR_FILE,
                   "'%s' is not an embq checkpoint's manifest, or is damaged, and will not be "
                   "replaced; remove it or choose another folder",
                   folder->manifest_path);
}

embq_status embq_folder_claim(embq_checkpoint_folder *folder, const char *path) {
  *folder = (embq_checkpoint_folder){.path = path};
  EMBQ_TRY_ALLOC(folder->manifest_path, embq_path_join(path, EMBQ_MANIFEST_NAME));
  EMBQ_TRY(create_if_missing(folder));
  folder->listing = opendir(path);
  if (!folder->listing)
    return EMBQ_FAIL_ERRNO("cannot use '%s' as a checkpoint's folder", path);
  EMBQ_TRY(lock(folder));
  return read_old_manifest(folder);
}

/* A file that cannot be deleted only takes room, and the next save tries again. */
static void delete_if_ours(const embq_checkpoint_folder *folder, const char *name) {
  if (embq_is_fresh_name(name, EMBQ_DATA_SUFFIX) || embq_is_fresh_name(name, EMBQ_PARTIAL_SUFFIX))
    (void)unlinkat(dirfd(folder->listing), name, 0);
}

static void delete_replaced_files(const embq_checkpoint_folder *folder) {
  for (int64_t table = 0; table < embq_json_length(folder->old_tables); table++) {
    const json_t *shards = json_object_get(embq_json_at(folder->old_tables, table), "shards");
    for (int64_t shard = 0; shard < embq_json_length(shards); shard++) {
      const char *name = json_string_value(json_object_get(embq_json_at(shards, shard), "file"));
      if (name)
        delete_if_ours(folder, name);
    }
  }
}

void embq_folder_sweep(const embq_checkpoint_folder *folder, const char *data_name) {
  /* Without the lock, a file that no manifest names may be another writer's, not a dead one's. */
  if (!folder->locked) {
    delete_replaced_files(folder);
    return;
  }
  for (const struct dirent *entry; (entry = readdir(folder->listing));)
    if (strcmp(entry->d_name, data_name) != 0)
      delete_if_ours(folder, entry->d_name);
}

void embq_folder_release(embq_checkpoint_folder *folder) {
  if (folder->created)
    (void)rmdir(folder->path);
  if (folder->locked) /* closing would leave the lock with a child forked meanwhile */
    (void)flock(dirfd(folder->listing), LOCK_UN);
  if (folder->listing)
    (void)closedir(folder->listing);
  json_decref(folder->old_tables);
  free(folder->manifest_path);
  *folder = (embq_checkpoint_folder){0};
}
