/* Host memory. All of it is released with free(). */
#ifndef EMBQ_BASE_MEMORY_H
#define EMBQ_BASE_MEMORY_H

#include "embq/status.h"

#include <stdint.h>

/* The allocators return NULL when memory runs out, having set the thread's message. */

/* A zeroed array; `count` may be 0. */
void *embq_alloc_array(int64_t count, int64_t element_bytes);

/* Uninitialised and aligned to 256 bytes. Large blocks ask for huge pages, which about halve the
 * time of a random row read. */
void *embq_alloc_payload(int64_t bytes);

char *embq_copy_text(const char *text);
char *embq_join_text(const char *head, const char *tail);

/* A hint for a range that is about to be written whole. Mapping its pages in one call is much
 * faster than a fault for each. */
void embq_prepare_to_write(void *memory, int64_t bytes);

/* Stores what one of those returned, and returns from the caller if it is NULL. */
#define EMBQ_TRY_ALLOC(target, allocation)                                                         \
  do {                                                                                             \
    (target) = (allocation);                                                                       \
    if (!(target))                                                                                 \
      return EMBQ_ERROR_MEMORY;                                                                    \
  } while (0)

#endif
