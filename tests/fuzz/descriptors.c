#include "tests/fuzz/support.h"

#include <stdlib.h>
#include <string.h>

/* NULL if the text is refused. */
static char *read_and_write(const char *text) {
  embq_descriptor *descriptors;
  int64_t count;
  char *written = NULL;
  if (accepts(embq_descriptors_from_json(text, &descriptors, &count)))
    require(accepts(embq_descriptors_to_json(descriptors, count, &written)), "they can be written");
  embq_descriptors_free(descriptors);
  return written;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = as_text(data, size);
  char *written = read_and_write(text);
  char *again = written ? read_and_write(written) : NULL;
  require(!written || (again && strcmp(written, again) == 0), "what is written reads the same");
  free(text);
  free(written);
  free(again);
  return 0;
}
