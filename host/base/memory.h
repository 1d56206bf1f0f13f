/* Host memory. All of it is released with free(). */
#ifndef EMBQ_BASE_MEMORY_H
#define EMBQ_BASE_MEMORY_H

#include "embq/status.h"

#include <stdint.h>

/* The allocators return NULL when memory runs out, having set the thread's message. */

/* A zeroed array; `count` may be 0. */
void *embq_alloc_array(int64_t count, int64_t element_bytes);

/* Gives `array`, or a longer one that replaces it, with room for `needed` elements. The new ones
 * are zeroed. If it fails, `array` is kept. */
void *embq_grow_array(void *array, int64_t element_bytes, int64_t needed, int64_t *capacity);

/* Uninitialised and aligned to 256 bytes. Large blocks ask for huge pages, which about halve the
 * time of a random row read. */
void *embq_alloc_payload(int64_t bytes);

/* What the system could hand out now without swapping, or -1. */
int64_t embq_free_memory(void);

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

#define EMBQ_TRY_ALLOC_MORE(array, needed, capacity)                                               \
  do {                                                                                             \
    void *grown_;                                                                                  \
    EMBQ_TRY_ALLOC(grown_, embq_grow_array(array, sizeof *(array), needed, capacity));             \
    (array) = grown_;                                                                              \
  } while (0)

#endif
