#include "host/file/json.h"

#include "host/base/error.h"
#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/file/json_parse.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

embq_status embq_json_parse(const char *text, int64_t bytes, json_t **object) {
  *object = NULL;
  EMBQ_TRY(embq_json_check_text(text, bytes));
  return embq_json_parse_object(text, bytes, 0, object);
}

/* A large text is checked before it is given memory, and so is read twice. The caller frees it. */
static embq_status read_checked(const embq_file *file, int64_t offset, int64_t bytes, char **text) {
  *text = NULL;
  const bool is_large = bytes > EMBQ_MIB;
  if (is_large)
    EMBQ_TRY(embq_json_check_range(file, offset, bytes));
  EMBQ_TRY_ALLOC(*text, embq_alloc_array(bytes + 1, 1));
  EMBQ_TRY(embq_file_read(file, offset, *text, bytes));
  return is_large ? EMBQ_OK : embq_json_check_text(*text, bytes);
}

embq_status embq_json_read(const embq_file *file, int64_t offset, int64_t bytes, size_t flags,
                           json_t **object) {
  *object = NULL;
  char *text;
  embq_status status = read_checked(file, offset, bytes, &text);
  if (status == EMBQ_OK)
    status = embq_json_parse_object(text, bytes, flags, object);
  free(text);
  return status;
}

embq_status embq_json_read_file(const char *path, json_t **object) {
  *object = NULL;
  embq_file file;
  EMBQ_TRY(embq_file_open(&file, path));
  const embq_status status = embq_json_read(&file, 0, file.bytes, 0, object);
  embq_file_close(&file);
  EMBQ_TRY_AS(status, "'%s'", path);
  return EMBQ_OK;
}

embq_status embq_json_read_text(const char *path, char **text) {
  *text = NULL;
  embq_file file;
  EMBQ_TRY(embq_file_open(&file, path));
  const embq_status status = read_checked(&file, 0, file.bytes, text);
  embq_file_close(&file);
  if (status != EMBQ_OK) {
    free(*text);
    *text = NULL;
    embq_prefix_error("'%s'", path);
  }
  return status;
}

static embq_status get(const json_t *object, const char *key, json_type type, const char *kind,
                       const json_t **value) {
  *value = json_object_get(object, key);
  if (!*value)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "\"%s\" is missing", key);
  if (json_typeof(*value) != type)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "\"%s\" is not %s", key, kind);
  return EMBQ_OK;
}

const char *embq_json_plain_text(const json_t *value) {
  const char *text = json_string_value(value);
  return text && strlen(text) == json_string_length(value) ? text : NULL;
}

bool embq_json_whole_number(const json_t *number, int64_t *value) {
  const double real = json_real_value(number);
  const bool is_whole_real = json_is_real(number) && fabs(real) < 0x1p53 && real == floor(real);
  *value = is_whole_real ? (int64_t)real : json_integer_value(number);
  return is_whole_real || json_is_integer(number);
}

embq_status embq_json_get_integer(const json_t *object, const char *key, int64_t least,
                                  int64_t most, int64_t *value) {
  const json_t *found = json_object_get(object, key);
  if (!embq_json_whole_number(found, value))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "\"%s\" is %s", key,
                     found ? "not a whole number" : "missing");
  if (*value < least || *value > most)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "\"%s\" is %" PRId64 ", outside %" PRId64 " to %" PRId64, key,
                     *value, least, most);
  return EMBQ_OK;
}

embq_status embq_json_get_text(const json_t *object, const char *key, const char **text) {
  const json_t *found;
  EMBQ_TRY(get(object, key, JSON_STRING, "a string", &found));
  *text = json_string_value(found);
  return EMBQ_OK;
}

embq_status embq_json_get_array(const json_t *object, const char *key, const json_t **array) {
  return get(object, key, JSON_ARRAY, "an array", array);
}

embq_status embq_json_get_format(const json_t *object, embq_format *format) {
  const char *name;
  EMBQ_TRY(embq_json_get_text(object, "format", &name));
  return embq_format_parse(name, format) == EMBQ_OK ? EMBQ_OK : EMBQ_ERROR_FILE;
}

embq_status embq_json_check_version(const json_t *document, int latest) {
  int64_t version;
  EMBQ_TRY(embq_json_get_integer(document, "version", 1, INT64_MAX, &version));
  if (version > latest)
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "it has format version %" PRId64 ", and embq %s reads up to %d; update embq",
                     version, embq_version(), latest);
  return EMBQ_OK;
}

static embq_status refuse_key(const char *key, const char *const *known) {
  char listed[256] = "";
  for (size_t used = 0; *known; known++, used = strlen(listed))
    (void)snprintf(listed + used, sizeof listed - used, "%s%s", used ? ", " : "", *known);
  return EMBQ_FAIL(EMBQ_ERROR_FILE, "\"%.200s\" is not a known key; those are %s", key, listed);
}

embq_status embq_json_check_keys(const json_t *object, const char *const *known) {
  if (!json_is_object(object))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it is not a JSON object");
  const char *key;
  json_t *value;
  json_object_foreach((json_t *)object, key, value) {
    const char *const *match = known;
    while (*match && strcmp(*match, key) != 0)
      match++;
    if (!*match)
      return refuse_key(key, known);
  }
  return EMBQ_OK;
}

embq_status embq_json_check_document(const json_t *document, const char *format, int latest,
                                     const char *const *keys) {
  const json_t *stated = json_object_get(document, "format");
  if (stated && (!json_is_string(stated) || strcasecmp(json_string_value(stated), format) != 0))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "its \"format\" is not \"%s\"", format);
  if (json_object_get(document, "version"))
    EMBQ_TRY(embq_json_check_version(document, latest));
  EMBQ_TRY(embq_json_check_keys(document, keys));
  return stated ? embq_json_check_version(document, latest) : EMBQ_OK;
}

json_t *embq_json_append(json_t *array, json_t *item) {
  if (json_array_append_new(array, item) == 0)
    return array;
  json_decref(array);
  return NULL;
}

json_t *embq_json_put(json_t *object, const char *key, json_t *value) {
  if (json_object_set_new(object, key, value) == 0)
    return object;
  json_decref(object);
  return NULL;
}

/* jansson overlooks some failures of its output, so this remembers them. */
typedef struct json_text {
  char *text;
  int64_t bytes;
  int64_t capacity;
  bool has_failed;
  bool is_interrupted;
} json_text;

static int add_bytes(const char *bytes, size_t count, void *context) {
  enum { BYTES_BETWEEN_QUESTIONS = 1 << 16 };
  json_text *self = context;
  if (self->bytes % BYTES_BETWEEN_QUESTIONS + (int64_t)count >= BYTES_BETWEEN_QUESTIONS &&
      !self->has_failed)
    self->has_failed = self->is_interrupted = embq_check_interrupt() != EMBQ_OK;
  char *grown = self->has_failed ? NULL
                                 : embq_grow_array(self->text, 1, self->bytes + (int64_t)count + 1,
                                                   &self->capacity);
  self->has_failed = !grown;
  if (!grown)
    return -1;
  self->text = grown;
  memcpy(grown + self->bytes, bytes, count);
  self->bytes += (int64_t)count;
  return 0;
}

static void add_text(json_text *self, const char *text) {
  (void)add_bytes(text, strlen(text), self);
}

static void add_value(json_text *self, const json_t *value, size_t flags) {
  if (json_dump_callback(value, add_bytes, self, flags) != 0)
    self->has_failed = true;
}

static embq_status hand_over(json_text *self, json_t *document, char **text) {
  *text = document && !self->has_failed ? self->text : NULL;
  json_decref(document);
  if (*text)
    return EMBQ_OK;
  free(self->text);
  return self->is_interrupted
             ? EMBQ_ERROR_CANCELLED
             : EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu while writing JSON");
}

embq_status embq_json_to_text(json_t *document, size_t flags, char **text) {
  json_text written = {0};
  add_value(&written, document, flags);
  return hand_over(&written, document, text);
}

static void add_member(json_text *self, const json_t *value) {
  const size_t flags = JSON_ENCODE_ANY | JSON_ENSURE_ASCII;
  if (!json_is_object(json_array_get(value, 0))) {
    add_value(self, value, flags);
    return;
  }
  for (size_t index = 0; index < json_array_size(value); index++) {
    add_text(self, index ? ",\n  " : "[\n  ");
    add_value(self, json_array_get(value, index), flags);
  }
  add_text(self, "\n ]");
}

embq_status embq_json_to_lines(json_t *document, char **text) {
  json_text written = {0};
  const char *key;
  json_t *value;
  json_object_foreach(document, key, value) {
    add_text(&written, written.bytes ? ",\n \"" : "{\n \"");
    add_text(&written, key);
    add_text(&written, "\": ");
    add_member(&written, value);
  }
  add_text(&written, "\n}");
  return hand_over(&written, document, text);
}

static embq_status write_line(const embq_file *file, char *text) {
  const int64_t bytes = (int64_t)strlen(text) + 1;
  text[bytes - 1] = '\n';
  if (embq_json_check_text(text, bytes) != EMBQ_OK)
    return embq_in_operation(EMBQ_ERROR_ARGUMENT,
                             "it could not be read back, so use fewer tables or shards", NULL);
  return embq_file_write(file, 0, text, bytes);
}

embq_status embq_json_write(const embq_file *file, json_t *document) {
  char *text;
  EMBQ_TRY(embq_json_to_text(document, JSON_INDENT(1), &text));
  const embq_status status = write_line(file, text);
  free(text);
  return status;
}
