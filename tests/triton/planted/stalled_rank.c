/* Preloaded into the real Triton: the rank whose batch starts with the id STALLING_ID never
 * returns. */
#include "embq/lookup.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

enum { STALLING_ID = 13 };

embq_status embq_lookup_run(embq_lookup *lookup, const embq_batch *batch, void *stream) {
  if (batch->indices.rows > 0 && *(const int64_t *)batch->indices.data == STALLING_ID)
    for (;;)
      (void)pause();
  void *symbol = dlsym(dlopen(EMBQ_LIBRARY_FILE, RTLD_NOW | RTLD_NOLOAD), "embq_lookup_run");
  embq_status (*run)(embq_lookup *, const embq_batch *, void *);
  memcpy(&run, &symbol, sizeof symbol);
  return run(lookup, batch, stream);
}
