/* The limits on any JSON that embq reads. A parsed value takes up to a hundred times its text, so
 * they are checked on the text, in constant memory, before it is parsed. */
#ifndef EMBQ_FILE_JSON_LIMITS_H
#define EMBQ_FILE_JSON_LIMITS_H

#include "host/file/file.h"

#define EMBQ_METADATA_KEY "__metadata__" /* of a safetensors header */

enum {
  EMBQ_MAX_JSON_BYTES = 100000000, /* safetensors' own limit on a header */
  EMBQ_MAX_JSON_DEPTH = 32,
  EMBQ_MAX_JSON_ENTRIES = 500000, /* the keys of an object, or the objects and arrays in an array */
  EMBQ_MAX_JSON_CONTAINERS = 2000000,
  EMBQ_MAX_JSON_VALUES = 10000000,
  EMBQ_MAX_JSON_KEY_BYTES = 32768 /* the longest table name fits, escaped and with a suffix */
};

/* These two also refuse a NUL. Other bad JSON is left to the parser. */
embq_status embq_json_check_text(const char *text, int64_t bytes);
embq_status embq_json_check_range(const embq_file *file, int64_t offset, int64_t bytes);

/* What the outermost object of some JSON has. */
typedef struct embq_json_keys {
  int64_t count;
  int64_t bytes;
} embq_json_keys;

/* embq_json_check_range, which also adds to `keys`. */
embq_status embq_json_count_keys(const embq_file *file, int64_t offset, int64_t bytes,
                                 embq_json_keys *keys);

embq_status embq_json_check_size(int64_t bytes);

#endif
