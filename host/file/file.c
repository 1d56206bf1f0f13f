#include "host/file/file.h"

#include "host/base/error.h"
#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

static embq_status open_with(embq_file *file, const char *path, int flags, const char *action) {
  *file = (embq_file){0};
  char *copy;
  EMBQ_TRY_ALLOC(copy, embq_copy_text(path));
  const int descriptor = open(path, flags | O_CLOEXEC, 0666);
  if (descriptor < 0) {
    const embq_status status = EMBQ_FAIL_ERRNO("cannot %s '%s'", action, path);
    free(copy);
    return status;
  }
  *file = (embq_file){.path = copy, .descriptor = descriptor};
  return EMBQ_OK;
}

static embq_status measure(embq_file *file) {
  struct stat facts;
  if (fstat(file->descriptor, &facts) != 0)
    return EMBQ_FAIL_ERRNO("cannot read '%s'", file->path);
  if (!S_ISREG(facts.st_mode))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' is %s, not a regular file", file->path,
                     S_ISDIR(facts.st_mode) ? "a folder" : "a pipe or a device");
  file->bytes = facts.st_size;
  return EMBQ_OK;
}

embq_status embq_file_open(embq_file *file, const char *path) {
  /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
  EMBQ_TRY(open_with(file, path, O_RDONLY | O_NONBLOCK, "open"));
  const embq_status status = measure(file);
  if (status != EMBQ_OK)
    embq_file_close(file);
  return status;
}

embq_status embq_file_create(embq_file *file, const char *folder, const char *name) {
  char *path;
  EMBQ_TRY_ALLOC(path, embq_path_join(folder, name));
  const embq_status status = open_with(file, path, O_WRONLY | O_CREAT | O_EXCL, "create");
  free(path);
  return status;
}

static void take_access_list(const embq_file *file, const char *path) {
  static const char name[] = "system.posix_acl_access";
  char list[4096];
  const ssize_t bytes = getxattr(path, name, list, sizeof list);
  if (bytes > 0)
    (void)fsetxattr(file->descriptor, name, list, (size_t)bytes, 0);
}

/* Some file systems have none of these, so no failure counts. */
void embq_file_take_permissions(const embq_file *file, const char *path) {
  struct stat facts;
  if (stat(path, &facts) != 0)
    return;
  (void)fchmod(file->descriptor, facts.st_mode & 0777);
  take_access_list(file, path);
  if (fchown(file->descriptor, facts.st_uid, facts.st_gid) != 0) /* only root may give it away */
    (void)!fchown(file->descriptor, (uid_t)-1, facts.st_gid);
}

void embq_file_close(embq_file *file) {
  if (file->path)
    (void)close(file->descriptor); /* writers have synced, which reports what this could */
  free(file->path);
  *file = (embq_file){0};
}

embq_status embq_file_read(const embq_file *file, int64_t offset, void *data, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t got =
        pread(file->descriptor, (char *)data + done, (size_t)(bytes - done), offset + done);
    if (got < 0 && errno != EINTR)
      return EMBQ_FAIL_ERRNO("cannot read '%s'", file->path);
    if (got == 0)
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' is cut short: it ends before byte %" PRId64,
                       file->path, offset + bytes);
    done += got < 0 ? 0 : got;
  }
  return EMBQ_OK;
}

embq_status embq_file_write(const embq_file *file, int64_t offset, const void *data,
                            int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t put =
        pwrite(file->descriptor, (const char *)data + done, (size_t)(bytes - done), offset + done);
    if (put < 0 && errno != EINTR)
      return EMBQ_FAIL_ERRNO("cannot write '%s'", file->path);
    done += put < 0 ? 0 : put;
  }
  return EMBQ_OK;
}

/* fsync cannot be interrupted, so a large file goes to the disk a stretch at a time before it. */
static embq_status write_back_gradually(const embq_file *file) {
  const int64_t stretch = 16 * EMBQ_MIB;
  const int64_t bytes = lseek(file->descriptor, 0, SEEK_END);
  for (int64_t at = 0; at + stretch < bytes; at += stretch) {
    EMBQ_TRY(embq_check_interrupt());
    if (sync_file_range(file->descriptor, at, 2 * stretch, SYNC_FILE_RANGE_WRITE) != 0 ||
        sync_file_range(file->descriptor, at, stretch,
                        SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER) != 0)
      return errno == EIO || errno == ENOSPC || errno == EDQUOT /* fsync would not repeat these */
                 ? EMBQ_FAIL_ERRNO("cannot write '%s'", file->path)
                 : EMBQ_OK;
  }
  return embq_check_interrupt();
}

embq_status embq_file_sync(const embq_file *file) {
  if (embq_can_be_interrupted())
    EMBQ_TRY(write_back_gradually(file));
  return fsync(file->descriptor) == 0 ? EMBQ_OK : EMBQ_FAIL_ERRNO("cannot write '%s'", file->path);
}

/* It follows a rename, so it must not need memory. */
embq_status embq_folder_sync(const char *path) {
  const int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0)
    return EMBQ_FAIL_ERRNO("cannot open '%s'", path);
  /* EINVAL is a file system that has no such operation for folders. */
  const embq_status status =
      fsync(folder) == 0 || errno == EINVAL ? EMBQ_OK : EMBQ_FAIL_ERRNO("cannot sync '%s'", path);
  (void)close(folder);
  return status;
}

char *embq_path_join(const char *folder, const char *name) {
  const size_t length = strlen(folder);
  const size_t capacity = length + strlen(name) + sizeof "/";
  char *path = embq_alloc_array((int64_t)capacity, 1);
  if (path)
    (void)snprintf(path, capacity, "%s%s%s", folder, length && folder[length - 1] == '/' ? "" : "/",
                   name);
  return path;
}

char *embq_path_folder(const char *path) {
  char *scratch = embq_copy_text(path);
  char *folder = scratch ? embq_copy_text(dirname(scratch)) : NULL;
  free(scratch);
  return folder;
}

const char *embq_path_name(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

bool embq_path_is_missing(const char *path) {
  return access(path, F_OK) != 0 && errno == ENOENT;
}

bool embq_path_is_folder(const char *path) {
  struct stat facts;
  return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

bool embq_paths_are_one_file(const char *a, const char *b) {
  struct stat first;
  struct stat second;
  return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}
