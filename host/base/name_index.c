#include "host/base/name_index.h"

#include "host/base/error.h"

#include <stdio.h>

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

typedef struct address_name {
  char text[24];
} address_name;

static address_name name_of(const void *address) {
  address_name name;
  (void)snprintf(name.text, sizeof name.text, "%p", address);
  return name;
}

embq_status embq_name_index_add_address(embq_name_index *index, const void *address,
                                        int64_t position) {
  return embq_name_index_add(index, name_of(address).text, position, EMBQ_ERROR_MEMORY);
}

int64_t embq_name_index_find_address(const embq_name_index *index, const void *address) {
  return embq_name_index_find(index, name_of(address).text);
}

void embq_name_index_free(embq_name_index *index) {
  json_decref(index->positions);
  index->positions = NULL;
}
