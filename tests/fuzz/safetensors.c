/* The input is a folder: up to four parts, with a 0xff byte between them. One that begins with I is
 * the index. One that begins with { is a header, a newline and data, and is given its length, so
 * that mutations of it stay whole. Any other is a file as it stands. */
#include "tests/fuzz/support.h"

#include <stdio.h>
#include <string.h>

static void write_part(int number, const uint8_t *part, size_t size) {
  char name[64];
  (void)snprintf(name, sizeof name, "shard-%05d.safetensors", number);
  const uint8_t *newline = memchr(part, '\n', size);
  const uint64_t length = newline ? (uint64_t)(newline + 1 - part) : size;
  if (*part == 'I')
    write_scratch("model.safetensors.index.json", "", 0, part + 1, size - 1);
  else
    write_scratch(name, &length, *part == '{' ? sizeof length : 0, part, size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  empty_scratch();
  size_t start = 0;
  for (int number = 1; number <= 4 && start < size; number++) {
    const uint8_t *border = memchr(data + start + 1, 0xff, size - start - 1);
    const size_t end = border ? (size_t)(border - data) : size;
    write_part(number, data + start, end - start);
    start = end + 1;
  }
  read_source(scratch_folder());
  return 0;
}
