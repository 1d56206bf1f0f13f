/* JSON from files, with errors that say which field is wrong. Values stay owned by their parent. */
#ifndef EMBQ_FILE_JSON_H
#define EMBQ_FILE_JSON_H

#include "embq/format.h"
#include "host/file/json_limits.h"

#include <jansson.h>

/* Parses a range of a file that holds one object, with jansson's `flags`. The caller releases it
 * with json_decref. */
embq_status embq_json_read(const embq_file *file, int64_t offset, int64_t bytes, size_t flags,
                           json_t **object);

/* The same for a whole file, and for a text. They pass over a byte-order mark. */
embq_status embq_json_read_file(const char *path, json_t **object);
embq_status embq_json_parse(const char *text, int64_t bytes, json_t **object);

/* Reads such a file without parsing it. The caller frees the text, which on failure is NULL. */
embq_status embq_json_read_text(const char *path, char **text);

/* NULL unless it is a string that holds no NUL. */
const char *embq_json_plain_text(const json_t *value);

/* It takes 12e9 too. */
bool embq_json_whole_number(const json_t *number, int64_t *value);

embq_status embq_json_get_integer(const json_t *object, const char *key, int64_t least,
                                  int64_t most, int64_t *value);
embq_status embq_json_get_text(const json_t *object, const char *key, const char **text);
embq_status embq_json_get_array(const json_t *object, const char *key, const json_t **array);
embq_status embq_json_get_format(const json_t *object, embq_format *format);

/* Fails unless its "version" is from 1 to `latest`. */
embq_status embq_json_check_version(const json_t *document, int latest);

/* Fails unless `object` is one, and has no key outside `known`, which ends with NULL. */
embq_status embq_json_check_keys(const json_t *object, const char *const *known);

/* Checks the "format" and "version" that it has, and its keys, in the order that says the most: a
 * later version has unknown keys, and a misspelt key makes another seem to be missing. */
embq_status embq_json_check_document(const json_t *document, const char *format, int latest,
                                     const char *const *keys);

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

/* Takes over `document` as the next function does, and writes it as a whole file. */
embq_status embq_json_write(const embq_file *file, json_t *document);

/* Takes over `document`, which may be NULL as above. The caller frees the text. */
embq_status embq_json_to_text(json_t *document, size_t flags, char **text);

/* The same for people to edit: a line for each member, and for each object in an array. */
embq_status embq_json_to_lines(json_t *document, char **text);

#endif
