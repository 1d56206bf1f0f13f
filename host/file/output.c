#include "host/file/output.h"

#include "host/base/error.h"
#include "host/base/fingerprint.h"
#include "host/base/interrupt.h"
#include "host/base/memory.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define FRESH_PREFIX "embq-"
enum { FRESH_DIGITS = 16, TARGET_DIGITS = 6 };

static _Atomic int64_t commits;

embq_status embq_make_fresh_name(embq_fresh_name *stem) {
  uint64_t random;
  if (getrandom(&random, sizeof random, 0) != (ssize_t)sizeof random)
    return EMBQ_FAIL_ERRNO("cannot draw a random file name");
  (void)snprintf(stem->text, sizeof stem->text, FRESH_PREFIX "%0*" PRIx64, FRESH_DIGITS, random);
  return EMBQ_OK;
}

embq_fresh_name embq_extend_name(const embq_fresh_name *stem, const char *suffix) {
  embq_fresh_name name = *stem;
  const size_t used = strlen(name.text);
  (void)snprintf(name.text + used, sizeof name.text - used, "%s", suffix);
  return name;
}

const char *embq_after_fresh_name(const char *name) {
  if (strncmp(name, FRESH_PREFIX, strlen(FRESH_PREFIX)) != 0)
    return NULL;
  const char *digits = name + strlen(FRESH_PREFIX);
  return strspn(digits, "0123456789abcdef") == FRESH_DIGITS ? digits + FRESH_DIGITS : NULL;
}

/* Its first digits come from the target's name. */
static embq_status make_stem_for(const char *target, embq_fresh_name *stem) {
  uint64_t hash = 0;
  embq_mix_text(&hash, embq_path_name(target));
  char digits[FRESH_DIGITS + 1];
  (void)snprintf(digits, sizeof digits, "%0*" PRIx64, FRESH_DIGITS, hash);
  EMBQ_TRY(embq_make_fresh_name(stem));
  memcpy(stem->text + strlen(FRESH_PREFIX), digits, TARGET_DIGITS);
  return EMBQ_OK;
}

/* A living writer has its file locked. That lock may hold for one host only, so a file that is
 * meant for another target must also have lain still for an hour. One with a journal is a save's.
 */
static bool is_abandoned(int folder, const char *name, const embq_fresh_name *own) {
  enum { STILL_SECONDS = 3600 };
  const char *suffix = embq_after_fresh_name(name);
  if (!suffix || strcmp(suffix, EMBQ_PARTIAL_SUFFIX) != 0)
    return false;
  embq_fresh_name journal;
  (void)snprintf(journal.text, sizeof journal.text, "%.*s" EMBQ_JOURNAL_SUFFIX,
                 (int)(suffix - name), name);
  const int file = openat(folder, name, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
  if (file < 0)
    return false;
  struct stat facts;
  const bool has_same_target = strncmp(name, own->text, strlen(FRESH_PREFIX) + TARGET_DIGITS) == 0;
  const bool result = fstat(file, &facts) == 0 && faccessat(folder, journal.text, F_OK, 0) != 0 &&
                      (has_same_target || time(NULL) - facts.st_mtime > STILL_SECONDS) &&
                      flock(file, LOCK_SH | LOCK_NB) == 0;
  (void)close(file);
  return result;
}

static void remove_abandoned(const char *path, const embq_fresh_name *own) {
  DIR *folder = opendir(path);
  if (!folder)
    return;
  for (const struct dirent *entry; (entry = readdir(folder));)
    if (is_abandoned(dirfd(folder), entry->d_name, own))
      (void)unlinkat(dirfd(folder), entry->d_name, 0);
  (void)closedir(folder);
}

static embq_status create_temporary(embq_output *output, const embq_fresh_name *stem) {
  return embq_file_create(&output->file, output->folder,
                          embq_extend_name(stem, EMBQ_PARTIAL_SUFFIX).text);
}

/* Another writer may take the file for abandoned in the moment before it is locked. */
static embq_status create_locked(embq_output *output) {
  enum { MOST_TRIES = 100 };
  for (int tries = 1;; tries++) {
    embq_fresh_name stem;
    EMBQ_TRY(make_stem_for(output->target, &stem));
    if (tries == 1)
      remove_abandoned(output->folder, &stem);
    EMBQ_TRY(create_temporary(output, &stem));
    (void)flock(output->file.descriptor, LOCK_EX);
    if (tries == MOST_TRIES || !embq_path_is_missing(output->file.path))
      return EMBQ_OK;
    embq_file_close(&output->file);
  }
}

embq_status embq_output_open(embq_output *output, const char *path, const embq_fresh_name *stem) {
  *output = (embq_output){0};
  struct stat old;
  if (stat(path, &old) == 0 && !S_ISREG(old.st_mode))
    return EMBQ_FAIL(EMBQ_ERROR_IO, "cannot write '%s': it is %s, not a regular file", path,
                     S_ISDIR(old.st_mode) ? "a folder" : "a pipe or a device");
  EMBQ_TRY_ALLOC(output->target, embq_copy_text(path));
  EMBQ_TRY_ALLOC(output->folder, embq_path_folder(output->target));
  if (embq_path_is_missing(output->folder))
    return EMBQ_FAIL(EMBQ_ERROR_IO, "cannot write '%s': there is no folder '%s'", path,
                     output->folder);
  EMBQ_TRY_AS(stem ? create_temporary(output, stem) : create_locked(output), "cannot write '%s'",
              path);
  embq_file_take_permissions(&output->file, path);
  return EMBQ_OK;
}

static embq_status move_into_place(embq_output *output) {
  if (rename(output->file.path, output->target) != 0)
    return EMBQ_FAIL_ERRNO("cannot replace '%s'", output->target);
  output->replaced = true;
  EMBQ_TRY_AS(embq_folder_sync(output->folder),
              "'%s' was replaced, but a power cut could undo that", output->target);
  return EMBQ_OK;
}

embq_status embq_output_replace(embq_output *output) {
  EMBQ_TRY(embq_file_sync(&output->file));
  return move_into_place(output);
}

embq_status embq_output_commit(embq_output *output) {
  EMBQ_TRY(embq_file_sync(&output->file));
  EMBQ_TRY(embq_check_interrupt_now());
  commits++;
  const embq_status status = move_into_place(output);
  commits -= !output->replaced;
  return status;
}

bool embq_has_committed_output(void) {
  return commits > 0;
}

void embq_output_close(embq_output *output) {
  if (output->file.path && !output->replaced)
    (void)unlink(output->file.path);
  embq_file_close(&output->file);
  free(output->target);
  free(output->folder);
  *output = (embq_output){0};
}
