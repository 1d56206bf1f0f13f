#include "host/file/output.h"

#include "host/base/error.h"
#include "host/base/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define FRESH_PREFIX "embq-"
enum { FRESH_DIGITS = 16 };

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

static embq_status create_temporary(embq_output *output, const embq_fresh_name *stem) {
  embq_fresh_name fresh;
  if (!stem)
    EMBQ_TRY(embq_make_fresh_name(&fresh));
  return embq_file_create(&output->file, output->folder,
                          embq_extend_name(stem ? stem : &fresh, EMBQ_PARTIAL_SUFFIX).text);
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
  EMBQ_TRY_AS(create_temporary(output, stem), "cannot write '%s'", path);
  embq_file_take_permissions(&output->file, path);
  return EMBQ_OK;
}

embq_status embq_output_commit(embq_output *output) {
  EMBQ_TRY(embq_file_sync(&output->file));
  if (rename(output->file.path, output->target) != 0)
    return EMBQ_FAIL_ERRNO("cannot replace '%s'", output->target);
  output->replaced = true;
  EMBQ_TRY_AS(embq_folder_sync(output->folder),
              "'%s' was replaced, but a power cut could undo that", output->target);
  return EMBQ_OK;
}

void embq_output_close(embq_output *output) {
  if (output->file.path && !output->replaced)
    (void)unlink(output->file.path);
  embq_file_close(&output->file);
  free(output->target);
  free(output->folder);
  *output = (embq_output){0};
}
