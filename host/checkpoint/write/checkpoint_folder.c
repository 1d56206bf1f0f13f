/* A file is deleted only if a journal lists it, so one that merely looks like ours is safe. The
 * journal outlives a writer that is killed, and the next writer finishes its sweep.
 *
 * A network file system's lock may hold for one host only, so a writer that seems dead may be
 * alive. Its unfinished manifest is therefore deleted first: after that it cannot publish. */
#include "host/checkpoint/write/checkpoint_folder.h"
#include "host/base/interrupt.h"
#include "host/checkpoint/manifest/manifest_v2.h"
#include "host/checkpoint/write/mapping_file.h"
#include "host/comm/communicator.h"
#include "host/threads/deadline.h"
#include "host/threads/forks.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/checkpoint/write/overwrite.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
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

static embq_status lock(embq_checkpoint_folder *folder, embq_tracker *tracker) {
  embq_deadline wait = embq_no_deadline();
  wait.tracker = tracker;
  for (;; (void)embq_pause(&wait)) {
    folder->locked = flock(dirfd(folder->listing), LOCK_EX | LOCK_NB) == 0;
    if (folder->locked || (errno != EWOULDBLOCK && errno != EINTR))
      break;
    EMBQ_TRY(embq_mind_wait(&wait, "another writer to release its lock on '%s'", folder->path));
  }
  const bool unsupported =
      errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP || errno == EBADF;
  return folder->locked || unsupported ? EMBQ_OK
                                       : EMBQ_FAIL_ERRNO("cannot lock '%s'", folder->path);
}

/* Gives NULL only if it is certain that there is none. */
static embq_status read_manifest(const embq_checkpoint_folder *folder, json_t **document) {
  *document = NULL;
  if (embq_path_is_missing(folder->manifest_path))
    return EMBQ_OK;
  const embq_status status = embq_json_read_file(folder->manifest_path, document);
  if (embq_is_manifest(*document) || (status != EMBQ_OK && status != EMBQ_ERROR_FILE))
    return status;
  json_decref(*document);
  *document = NULL;
  return EMBQ_FAIL(EMBQ_ERROR_FILE,
                   "'%s' is not an embq checkpoint's manifest, or is damaged, and will not be "
                   "replaced; remove it or choose another folder",
                   folder->manifest_path);
}

/* Adds every "file" under `value` to the keys of `names`, as embq_json_put would.
 * NOLINTNEXTLINE(misc-no-recursion): jansson limits the depth */
static json_t *add_named_files(json_t *names, json_t *value) {
  const char *file = json_string_value(json_object_get(value, "file"));
  if (file)
    names = embq_json_put(names, file, json_true());
  for (int64_t index = 0; index < embq_json_length(value); index++)
    names = add_named_files(names, embq_json_at(value, index));
  const char *key;
  json_t *member;
  json_object_foreach(value, key, member) {
    if (strcmp(key, "attributes") != 0)
      names = add_named_files(names, member);
  }
  return names;
}

static bool delete_file(const embq_checkpoint_folder *folder, const char *name) {
  return unlinkat(dirfd(folder->listing), name, 0) == 0 || errno == ENOENT;
}

/* Deletes those of `files` that are ours and not in `live`, which it frees. */
static bool delete_except(const embq_checkpoint_folder *folder, json_t *files, json_t *live) {
  bool all_gone = live;
  const char *file;
  json_t *unused;
  json_object_foreach(files, file, unused) {
    if (live && embq_after_fresh_name(file) && !strchr(file, '/') && !json_object_get(live, file))
      all_gone &= delete_file(folder, file);
  }
  json_decref(live);
  return all_gone;
}

/* The manifest is read afresh: the journal's writer may have just renamed its own into place, and a
 * network file system may fail a rename that took effect. */
static bool delete_unnamed(const embq_checkpoint_folder *folder, json_t *files) {
  json_t *manifest;
  if (read_manifest(folder, &manifest) != EMBQ_OK)
    return false;
  json_t *live = add_named_files(json_object(), manifest);
  json_decref(manifest);
  return delete_except(folder, files, live);
}

/* Where the outcome is known, this spares a Ctrl-C the wait for a large manifest to be parsed. */
static bool delete_losers(const embq_checkpoint_folder *folder) {
  if (folder->outcome == EMBQ_RENAME_FAILED)
    return delete_unnamed(folder, folder->journal);
  json_t *live = json_object();
  const char *file;
  json_t *unused;
  json_object_foreach(folder->journal, file, unused) {
    const bool is_new = strncmp(file, folder->stem.text, strlen(folder->stem.text)) == 0;
    if (is_new == (folder->outcome == EMBQ_RENAMED))
      live = embq_json_put(live, file, json_true());
  }
  return delete_except(folder, folder->journal, live);
}

/* A journal stays until all its files have gone. One that is cut short has led to no data files. */
static void settle_journal(const embq_checkpoint_folder *folder, const char *name,
                           int stem_length) {
  char *path = embq_path_join(folder->path, name);
  json_t *files = NULL;
  const embq_status status = path ? embq_json_read_file(path, &files) : EMBQ_ERROR_MEMORY;
  embq_fresh_name partial;
  (void)snprintf(partial.text, sizeof partial.text, "%.*s" EMBQ_PARTIAL_SUFFIX, stem_length, name);
  /* Its writer may have died before it synced its rename. */
  if ((status == EMBQ_OK || status == EMBQ_ERROR_FILE) && delete_file(folder, partial.text) &&
      embq_folder_sync(folder->path) == EMBQ_OK && delete_unnamed(folder, files))
    (void)delete_file(folder, name);
  json_decref(files);
  free(path);
}

/* With no lock at all, a living writer is left to finish. */
static void settle_dead_writers(const embq_checkpoint_folder *folder) {
  for (const struct dirent *entry; folder->locked && (entry = readdir(folder->listing));) {
    const char *suffix = embq_after_fresh_name(entry->d_name);
    if (suffix && strcmp(suffix, EMBQ_JOURNAL_SUFFIX) == 0)
      settle_journal(folder, entry->d_name, (int)(suffix - entry->d_name));
  }
}

static void open_listing(embq_checkpoint_folder *folder) {
  embq_begin_change();
  folder->listing = opendir(folder->path);
  if (folder->listing)
    embq_keep_from_children(dirfd(folder->listing));
  embq_end_change();
}

static void let_go(embq_checkpoint_folder *folder) {
  if (folder->locked) /* a child of vfork has the file too, until it runs its program */
    (void)flock(dirfd(folder->listing), LOCK_UN);
  if (folder->listing) {
    embq_share_with_children(dirfd(folder->listing));
    (void)closedir(folder->listing);
  }
  folder->locked = false;
  folder->listing = NULL;
}

/* A writer that fails removes the folder that it created, perhaps while we wait for it. */
static bool was_removed(const embq_checkpoint_folder *folder) {
  struct stat held;
  struct stat named;
  if (fstat(dirfd(folder->listing), &held) != 0)
    return false;
  return stat(folder->path, &named) == 0 ? held.st_ino != named.st_ino : errno == ENOENT;
}

embq_status embq_folder_claim(embq_checkpoint_folder *folder, const embq_write_job *job) {
  enum { MOST_TRIES = 100 };
  const char *path = job->path;
  *folder = (embq_checkpoint_folder){.path = path};
  EMBQ_TRY(embq_make_fresh_name(&folder->stem));
  EMBQ_TRY_ALLOC(folder->manifest_path, embq_path_join(path, EMBQ_MANIFEST_NAME));
  for (int tries = 0; tries == 0 || (tries < MOST_TRIES && was_removed(folder)); tries++) {
    let_go(folder);
    EMBQ_TRY(create_if_missing(folder));
    open_listing(folder);
    if (!folder->listing)
      return EMBQ_FAIL_ERRNO("cannot use '%s' as a checkpoint's folder", path);
    EMBQ_TRY(lock(folder, job->tracker));
  }
  settle_dead_writers(folder);
  return EMBQ_OK;
}

static embq_fresh_name name_next_version(const embq_fresh_name *stem, const json_t *manifest) {
  char suffix[32] = "";
  if (manifest)
    (void)snprintf(suffix, sizeof suffix, EMBQ_SEQUENCE_MARK "%" PRId64,
                   embq_base_sequence(manifest) +
                       embq_json_length(json_object_get(manifest, "deltas")) + 1);
  return embq_extend_name(stem, suffix);
}

/* Has the present manifest approved, and lists for deletion the files that the job replaces. */
static embq_status review(embq_checkpoint_folder *folder, const embq_write_job *job) {
  json_t *manifest;
  EMBQ_TRY(read_manifest(folder, &manifest));
  if (!*folder->data_stem.text)
    folder->data_stem = name_next_version(&folder->stem, manifest);
  embq_status status = embq_check_overwrite(job, manifest);
  if (status == EMBQ_OK)
    folder->journal = add_named_files(folder->journal ? folder->journal : json_object(),
                                      job->adds_delta ? NULL : manifest);
  if (status == EMBQ_OK && !folder->journal)
    status = EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory for the list of files");
  json_decref(manifest);
  return status;
}

embq_status embq_tell_version(const embq_write_job *job, const embq_checkpoint_folder *folder,
                              embq_status status) {
  if (status == EMBQ_OK && job->version) /* only a file's name records it */
    *job->version =
        embq_is_all_meta(job->pending) ? 0 : embq_sequence_in_name(folder->data_stem.text);
  return status;
}

embq_fresh_name embq_data_file_name(const embq_fresh_name *stem, int64_t index) {
  char suffix[32];
  (void)snprintf(suffix, sizeof suffix, "-%05d.safetensors", (int)index);
  return embq_extend_name(stem, suffix);
}

embq_status embq_create_data_file(embq_file *file, const char *folder, const char *name) {
  char *manifest_path;
  EMBQ_TRY_ALLOC(manifest_path, embq_path_join(folder, EMBQ_MANIFEST_NAME));
  const embq_status status = embq_file_create(file, folder, name);
  if (status == EMBQ_OK)
    embq_file_take_permissions(file, manifest_path);
  free(manifest_path);
  return status;
}

embq_status embq_find_data_file(const char *folder, const char *name, int32_t rank) {
  char *path;
  EMBQ_TRY_ALLOC(path, embq_path_join(folder, name));
  const bool is_missing = embq_path_is_missing(path);
  free(path);
  return is_missing ? EMBQ_FAIL(EMBQ_ERROR_IO,
                                "the file of rank %d is not in '%s'; every rank must save to one "
                                "folder that they share",
                                rank, folder)
                    : EMBQ_OK;
}

static embq_fresh_name journal_name(const embq_checkpoint_folder *folder) {
  return embq_extend_name(&folder->stem, EMBQ_JOURNAL_SUFFIX);
}

/* The manifest's file comes first, so that whoever reads the list can stop this save. */
static embq_status fill_journal(embq_checkpoint_folder *folder, const embq_file *journal) {
  EMBQ_TRY(embq_output_open(&folder->new_manifest, folder->manifest_path, &folder->stem));
  EMBQ_TRY(embq_json_write(journal, json_incref(folder->journal)));
  return embq_file_sync(journal);
}

embq_status embq_folder_begin_save(embq_checkpoint_folder *folder, const embq_write_job *job,
                                   int64_t data_files) {
  EMBQ_TRY(review(folder, job));
  for (int64_t index = 0; index < data_files; index++)
    folder->journal = embq_json_put(
        folder->journal, embq_data_file_name(&folder->data_stem, index).text, json_true());
  if (!job->adds_delta && embq_has_mapping_entries(job->pending))
    folder->journal = embq_json_put(folder->journal,
                                    embq_mapping_file_name(&folder->data_stem).text, json_true());
  if (!folder->journal)
    return EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory for the list of files");
  embq_file journal;
  EMBQ_TRY(embq_file_create(&journal, folder->path, journal_name(folder).text));
  embq_file_take_permissions(&journal, folder->manifest_path);
  const embq_status status = fill_journal(folder, &journal);
  embq_file_close(&journal);
  return status;
}

embq_status embq_folder_publish(embq_checkpoint_folder *folder, const embq_write_job *job,
                                json_t *document) {
  embq_output *output = &folder->new_manifest;
  EMBQ_TRY_AS(embq_json_write(&output->file, document), "the manifest");
  embq_status status = review(folder, job); /* where locks do not work, it may have changed */
  if (status == EMBQ_OK) {
    status = embq_output_commit(output);
    if (output->replaced)
      folder->outcome = status == EMBQ_OK ? EMBQ_RENAMED : EMBQ_RENAME_UNSYNCED;
    else if (status != EMBQ_ERROR_CANCELLED)
      folder->outcome = EMBQ_RENAME_FAILED;
  }
  if (status != EMBQ_OK && !output->replaced && embq_path_is_missing(output->file.path))
    embq_prefix_error("another writer, whose lock does not reach this host, has taken over '%s'",
                      folder->path);
  return status;
}

embq_status embq_agree_on_publishing(embq_communicator *communicator, const char *path,
                                     embq_status published) {
  const embq_status status = embq_communicator_agree(communicator, published);
  if (status != EMBQ_OK && published == EMBQ_OK && communicator->is_broken)
    embq_prefix_error("'%s' %s been replaced, but", path,
                      communicator->transport.rank == 0 ? "has" : "may have");
  return status;
}

void embq_folder_release(embq_checkpoint_folder *folder) {
  embq_output_close(&folder->new_manifest);
  embq_hold_interrupts();
  if (folder->journal && folder->outcome != EMBQ_RENAME_UNSYNCED && delete_losers(folder))
    (void)delete_file(folder, journal_name(folder).text);
  embq_resume_interrupts();
  if (folder->created)
    (void)rmdir(folder->path);
  let_go(folder);
  json_decref(folder->journal);
  free(folder->manifest_path);
  *folder = (embq_checkpoint_folder){0};
}
