#include "tests/fuzz/support.h"

static char *read_and_write(const char *text) {
  embq_descriptor *descriptors;
  int64_t count;
  char *written = NULL;
  if (accepts(embq_descriptors_from_json(&descriptors, &count, text)))
    require(accepts(embq_descriptors_to_json(descriptors, count, &written)), "they can be written");
  embq_descriptors_free(descriptors);
  return written;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  rewrite_twice(read_and_write, data, size);
  return 0;
}
