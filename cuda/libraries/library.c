#include "cuda/libraries/library.h"

#include "host/base/error.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static void *open_by_soname(const embq_library *library, int flags) {
  void *handle = NULL;
  for (const char *const *name = library->sonames; *name && !handle; name++)
    handle = dlopen(*name, flags);
  return handle;
}

static bool has_replaced_malloc(void) {
  return dlsym(RTLD_DEFAULT, "free") != dlsym(dlopen(LIBC_SO, RTLD_NOW | RTLD_NOLOAD), "free");
}

/* A file that does not load gives NULL. */
static embq_status open_library(embq_library *library, void **handle) {
  const char *path = library->variable ? secure_getenv(library->variable) : NULL;
  void *present = open_by_soname(library, RTLD_NOW | RTLD_NOLOAD);
  library->is_second_copy = false;
  if (!path || !*path) {
    *handle = present ? present : open_by_soname(library, RTLD_NOW);
    return EMBQ_OK;
  }
  library->is_second_copy = present && !dlopen(path, RTLD_NOW | RTLD_NOLOAD);
  /* NCCL calls its own public functions, which would resolve to a copy that the program links.
   * Binding deeply cures that, but would also give it libc's `free` for another malloc's memory. */
  const bool is_shadowed = library->is_second_copy && dlsym(RTLD_DEFAULT, library->symbols->name);
  if (is_shadowed && has_replaced_malloc())
    return EMBQ_FAIL(EMBQ_ERROR_DEVICE,
                     "%s names a second copy of %s, but this program links the first and replaces "
                     "malloc; put that file in LD_PRELOAD too, so that both use it",
                     library->variable, library->title);
  *handle = dlopen(path, RTLD_NOW | (is_shadowed ? RTLD_DEEPBIND : 0));
  return EMBQ_OK;
}

static embq_status load(embq_library *library) {
  void *handle;
  EMBQ_TRY(open_library(library, &handle));
  if (!handle && !library->variable)
    return EMBQ_FAIL(EMBQ_ERROR_DEVICE, "cannot load %s: %s", library->title, dlerror());
  if (!handle)
    return EMBQ_FAIL(EMBQ_ERROR_DEVICE, "cannot load %s: %s; install it, or set %s to its file",
                     library->title, dlerror(), library->variable);
  for (const embq_symbol *symbol = library->symbols; symbol->name; symbol++) {
    void *address = dlsym(handle, symbol->name);
    if (!address)
      return EMBQ_FAIL(EMBQ_ERROR_DEVICE, "this %s is too old: %s", library->title, dlerror());
    memcpy((char *)library->functions + symbol->offset, &address, sizeof address);
  }
  library->loaded = true;
  return EMBQ_OK;
}

embq_status embq_load_library(embq_library *library) {
  static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&loading);
  const embq_status status = library->loaded ? EMBQ_OK : load(library);
  pthread_mutex_unlock(&loading);
  return status;
}
