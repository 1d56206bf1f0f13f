#include "host/cli/scratch.h"

#include "host/base/memory.h"
#include "host/cli/console.h"
#include "host/file/file.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

embq_status cli_scratch_create(char **folder, const char *parent) {
  if (!parent)
    parent = getenv("TMPDIR");
  EMBQ_TRY_ALLOC(*folder, embq_path_join(parent && *parent ? parent : "/tmp", "embq-XXXXXX"));
  if (mkdtemp(*folder))
    return EMBQ_OK;
  const embq_status status = EMBQ_FAIL_ERRNO("cannot create the folder '%s'", *folder);
  free(*folder);
  *folder = NULL;
  return status;
}

static int delete_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
  (void)facts, (void)kind, (void)place;
  return remove(path);
}

void cli_scratch_free(char *folder) {
  if (folder && nftw(folder, delete_entry, 2, FTW_DEPTH | FTW_PHYS) != 0)
    cli_say("warning: could not delete '%s'", folder);
  free(folder);
}
