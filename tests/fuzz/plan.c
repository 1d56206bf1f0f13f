#include "tests/fuzz/support.h"

#include <stdlib.h>
#include <string.h>

/* NULL if the text is refused. */
static char *read_and_write(const char *text) {
  embq_plan *plan;
  char *written = NULL;
  if (accepts(embq_plan_from_json(&plan, text, NULL)))
    require(accepts(embq_plan_to_json(plan, &written)), "a plan can be written");
  embq_plan_free(plan);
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
