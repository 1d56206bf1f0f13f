/* JSON from files, with errors that say which field is wrong. Values stay owned by their parent. */
#ifndef EMBQ_IO_JSON_H
#define EMBQ_IO_JSON_H

#include "host/io/file.h"

#include <jansson.h>

/* safetensors' own limit on a header. */
#define EMBQ_MAX_JSON_BYTES INT64_C(100000000)

/* Parses a range of a file that holds one object. The caller releases it with json_decref. */
embq_status embq_json_read(const embq_file *file, int64_t offset, int64_t bytes, json_t **object);

embq_status embq_json_get_integer(const json_t *object, const char *key, int64_t least,
                                  int64_t most, int64_t *value);
embq_status embq_json_get_text(const json_t *object, const char *key, const char **text);
embq_status embq_json_get_array(const json_t *object, const char *key, const json_t **array);

/* Fails unless `object` is one, and has no key outside `known`, which ends with NULL. */
embq_status embq_json_check_keys(const json_t *object, const char *const *known);

static inline int64_t embq_json_length(const json_t *array) {
  return (int64_t)json_array_size(array);
}

static inline json_t *embq_json_at(const json_t *array, int64_t index) {
  return json_array_get(array, (size_t)index);
}

/* Appends `item`, taking it over. A NULL array or item, or a failure, releases both and gives NULL,
 * so a document can be built first and checked once. */
json_t *embq_json_append(json_t *array, json_t *item);

/* The same for a member of an object. */
json_t *embq_json_put(json_t *object, const char *key, json_t *value);

/* Takes over `document`, which may be NULL as above. The caller frees the text. */
embq_status embq_json_to_text(json_t *document, size_t flags, char **text);

#endif
