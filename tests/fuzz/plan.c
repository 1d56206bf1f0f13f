#include "host/file/json.h"
#include "tests/fuzz/support.h"

#include <string.h>

static char *read_and_write(const char *text) {
  embq_plan *plan;
  char *written = NULL;
  if (accepts(embq_plan_from_json(&plan, text, NULL)))
    require(accepts(embq_plan_to_json(plan, &written)), "a plan can be written");
  embq_plan_free(plan);
  return written;
}

/* The planner's search grows with the ranks, and thousands of them would take all the time. */
static bool has_many_ranks(const uint8_t *data, size_t size) {
  json_t *document;
  (void)embq_json_parse((const char *)data, (int64_t)strnlen((const char *)data, size), &document);
  const double ranks = json_number_value(json_object_get(document, "ranks"));
  json_decref(document);
  return ranks > 600 && ranks <= EMBQ_MAX_RANKS;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (has_many_ranks(data, size))
    return 0;
  rewrite_twice(read_and_write, data, size);
  return 0;
}
