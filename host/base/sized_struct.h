/* Public structs that begin with `struct_size`, as older and newer programs pass them. */
#ifndef EMBQ_BASE_SIZED_STRUCT_H
#define EMBQ_BASE_SIZED_STRUCT_H

#include "embq/status.h"

#include <stddef.h>

/* Copies the caller's struct into ours. NULL or a shorter one is extended with zeros; a longer one
 * passes only if the fields that we do not know are zero. */
embq_status embq_struct_read(void *ours, size_t our_size, const void *theirs, const char *what);

/* Fills the caller's struct from ours, keeping its `struct_size` and zeroing what we lack. */
embq_status embq_struct_write(void *theirs, const void *ours, size_t our_size, const char *what);

#endif
