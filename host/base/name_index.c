#include "host/base/name_index.h"

#include "embq/format.h"
#include "host/base/error.h"
#include "host/base/memory.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

embq_status embq_name_index_add(embq_name_index *index, const char *name, int64_t position,
                                embq_status refusal) {
  if (embq_name_index_find(index, name) >= 0)
    return EMBQ_FAIL(refusal, "the name '%s' is used twice", name);
  if (!index->positions)
    index->positions = json_object();
  errno = 0; /* jansson has one result for both failures */
  if (index->positions && json_object_set_new(index->positions, name, json_integer(position)) == 0)
    return EMBQ_OK;
  if (!index->positions || errno == ENOMEM)
    return EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu while listing names");
  return EMBQ_FAIL(refusal, "the name '%s' is not UTF-8", name);
}

int64_t embq_name_index_find(const embq_name_index *index, const char *name) {
  const json_t *value = json_object_get(index->positions, name);
  return value ? json_integer_value(value) : -1;
}

embq_status embq_name_index_find_joined(const embq_name_index *index, const char *name,
                                        const char *suffix, int64_t *position) {
  char *whole;
  EMBQ_TRY_ALLOC(whole, embq_join_text(name, suffix));
  *position = embq_name_index_find(index, whole);
  free(whole);
  return EMBQ_OK;
}

void embq_name_index_free(embq_name_index *index) {
  json_decref(index->positions);
  index->positions = NULL;
}

embq_status embq_check_table_name(const char *name, embq_status refusal) {
  if (strlen(name) > EMBQ_MAX_NAME_BYTES)
    return EMBQ_FAIL(refusal, "the name '%.40s...' has %zu bytes; the limit is %d", name,
                     strlen(name), EMBQ_MAX_NAME_BYTES);
  return EMBQ_OK;
}

embq_status embq_check_table_count(int64_t count, embq_status refusal) {
  if (count > EMBQ_MAX_TABLES)
    return EMBQ_FAIL(refusal, "there are %" PRId64 " tables; the limit is %d", count,
                     EMBQ_MAX_TABLES);
  return EMBQ_OK;
}
