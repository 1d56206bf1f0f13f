#include "host/io/name_index.h"

#include "host/base/error.h"

embq_status embq_name_index_add(embq_name_index *index, const char *name, int64_t position,
                                embq_status refusal) {
  if (embq_name_index_find(index, name) >= 0)
    return EMBQ_FAIL(refusal, "the name '%s' is used twice", name);
  if (!index->positions)
    index->positions = json_object();
  json_t *value = index->positions ? json_integer(position) : NULL;
  if (!value)
    return EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu while listing names");
  if (json_object_set_new(index->positions, name, value) != 0)
    return EMBQ_FAIL(refusal, "the name '%s' is not UTF-8", name);
  return EMBQ_OK;
}

int64_t embq_name_index_find(const embq_name_index *index, const char *name) {
  const json_t *value = json_object_get(index->positions, name);
  return value ? json_integer_value(value) : -1;
}

void embq_name_index_free(embq_name_index *index) {
  json_decref(index->positions);
  index->positions = NULL;
}
