/* Finds positions by name in constant time. */
#ifndef EMBQ_BASE_NAME_INDEX_H
#define EMBQ_BASE_NAME_INDEX_H

#include "embq/status.h"

#include <jansson.h>
#include <stdint.h>

/* A zeroed one is empty. */
typedef struct embq_name_index {
  json_t *positions;
} embq_name_index;

/* Copies the name. One that is already there, or is not UTF-8, fails with `refusal`. */
embq_status embq_name_index_add(embq_name_index *index, const char *name, int64_t position,
                                embq_status refusal);

/* -1 if the name is not there. */
int64_t embq_name_index_find(const embq_name_index *index, const char *name);

/* The same for `name` followed by `suffix`. */
embq_status embq_name_index_find_joined(const embq_name_index *index, const char *name,
                                        const char *suffix, int64_t *position);

void embq_name_index_free(embq_name_index *index);

/* These fail with `refusal` past EMBQ_MAX_NAME_BYTES and EMBQ_MAX_TABLES. */
embq_status embq_check_table_name(const char *name, embq_status refusal);
embq_status embq_check_table_count(int64_t count, embq_status refusal);

#endif
