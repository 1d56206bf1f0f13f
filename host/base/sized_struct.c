#include "host/base/sized_struct.h"

#include "host/base/error.h"

#include <string.h>

/* Far above any real struct, so that an uninitialised size is refused rather than followed. */
enum { MAX_STRUCT_BYTES = 4096 };

static embq_status read_size(const void *theirs, const char *what, size_t *size) {
  memcpy(size, theirs, sizeof *size);
  if (*size <= sizeof *size /* also what sizeof a pointer to it gives */ ||
      *size > MAX_STRUCT_BYTES)
    return EMBQ_FAIL_ARGUMENT("%s.struct_size is %zu; set it to the size of the struct", what,
                              *size);
  return EMBQ_OK;
}

embq_status embq_struct_read(void *ours, size_t our_size, const void *theirs, const char *what) {
  memset(ours, 0, our_size);
  if (!theirs)
    return EMBQ_OK;
  size_t size;
  EMBQ_TRY(read_size(theirs, what, &size));
  for (size_t at = our_size; at < size; at++)
    if (((const unsigned char *)theirs)[at])
      return EMBQ_FAIL_ARGUMENT("%s sets a field at byte %zu that embq %s does not have", what, at,
                                embq_version());
  memcpy(ours, theirs, size < our_size ? size : our_size);
  return EMBQ_OK;
}

embq_status embq_struct_write(void *theirs, const void *ours, size_t our_size, const char *what) {
  if (!theirs)
    return EMBQ_FAIL_ARGUMENT("%s is NULL", what);
  size_t size;
  EMBQ_TRY(read_size(theirs, what, &size));
  memset(theirs, 0, size);
  memcpy(theirs, ours, size < our_size ? size : our_size);
  memcpy(theirs, &size, sizeof size);
  return EMBQ_OK;
}
