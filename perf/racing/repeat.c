/* Calls embq_lookup_run in a loop, so that a tiny batch is timed without Python's share. */
#include <stddef.h>

typedef int lookup_run(void *lookup, const void *batch, void *stream);

int repeat(lookup_run *run, void *lookup, const void *const *batches, int count);

int repeat(lookup_run *run, void *lookup, const void *const *batches, int count) {
  int status = 0;
  for (int index = 0; index < count && status == 0; index++)
    status = run(lookup, batches[index], NULL);
  return status;
}
