#include "cuda/library.h"

#include "host/base/error.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static void *open_library(const embq_library *library) {
  const char *path = secure_getenv(library->variable);
  if (path && *path)
    return dlopen(path, RTLD_NOW);
  void *handle = NULL;
  for (const char *const *name = library->sonames; *name && !handle; name++)
    handle = dlopen(*name, RTLD_NOW | RTLD_NOLOAD);
  for (const char *const *name = library->sonames; *name && !handle; name++)
    handle = dlopen(*name, RTLD_NOW);
  return handle;
}

static embq_status load(embq_library *library) {
  void *handle = open_library(library);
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
