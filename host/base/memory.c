#include "host/base/memory.h"

#include "host/base/counters.h"
#include "host/base/error.h"
#include "host/base/sizes.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAYLOAD_ALIGNMENT = 256, HUGE_PAGE_BYTES = 2 << 20 };

void *embq_alloc_array(int64_t count, int64_t element_bytes) {
  void *memory = calloc((size_t)embq_max(count, 1), (size_t)element_bytes);
  if (!memory)
    embq_set_error("out of memory on cpu: %" PRId64 " items of %" PRId64 " bytes needed", count,
                   element_bytes);
  return memory;
}

void *embq_grow_array(void *array, int64_t element_bytes, int64_t needed, int64_t *capacity) {
  if (array && needed <= *capacity)
    return array;
  const int64_t count = embq_max(needed, 2 * *capacity);
  void *grown = embq_alloc_array(count, element_bytes);
  if (!grown)
    return NULL;
  if (array)
    memcpy(grown, array, (size_t)(*capacity * element_bytes));
  free(array);
  *capacity = count;
  return grown;
}

void *embq_alloc_payload(int64_t bytes) {
  const bool huge = bytes >= HUGE_PAGE_BYTES;
  void *memory;
  if (posix_memalign(&memory, huge ? HUGE_PAGE_BYTES : PAYLOAD_ALIGNMENT,
                     (size_t)embq_max(bytes, 1)) != 0) {
    embq_set_error("out of memory on cpu: %" PRId64 " bytes needed, %" PRId64 " free", bytes,
                   embq_free_memory());
    return NULL;
  }
  embq_count(EMBQ_BYTES_ALLOCATED, bytes);
  if (huge)
    (void)madvise(memory, (size_t)bytes, MADV_HUGEPAGE); /* only advice: small pages work too */
  return memory;
}

int64_t embq_free_memory(void) {
  FILE *file = fopen("/proc/meminfo", "re");
  if (!file)
    return -1;
  static const char label[] = "MemAvailable:";
  int64_t bytes = -1;
  for (char line[128]; bytes < 0 && fgets(line, sizeof line, file);)
    if (strncmp(line, label, strlen(label)) == 0)
      bytes = strtoll(line + strlen(label), NULL, 10) * 1024;
  (void)fclose(file);
  return bytes;
}

void embq_prepare_to_write(void *memory, int64_t bytes) {
  enum { LEAST_BYTES = 128 << 10 };
  if (bytes < LEAST_BYTES)
    return;
  const size_t into_page = (uintptr_t)memory % (uintptr_t)getpagesize();
  /* Kernels before 5.14 refuse it, and then the writes fault as usual. */
  (void)madvise((char *)memory - into_page, into_page + (size_t)bytes, MADV_POPULATE_WRITE);
}

char *embq_copy_text(const char *text) {
  return embq_join_text(text, "");
}

char *embq_join_text(const char *head, const char *tail) {
  char *joined = embq_alloc_array((int64_t)(strlen(head) + strlen(tail) + 1), 1);
  if (joined)
    (void)stpcpy(stpcpy(joined, head), tail);
  return joined;
}
