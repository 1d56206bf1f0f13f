/* Descriptors as JSON, which people may edit. docs/models.md has an example. */
#include "host/base/error.h"
#include "host/base/name_index.h"
#include "host/base/sizes.h"
#include "host/file/json.h"
#include "host/plan/descriptors.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#define DOCUMENT_FORMAT "embq-descriptors"
enum { DOCUMENT_VERSION = 1, MOST_KEYS = 9 };

#define COMMON_KEYS "kind", "name", "rows", "dim", "format"
static const struct {
  const char *name;
  const char *keys[MOST_KEYS];
} kinds[] = {[EMBQ_TABLE_DENSE] = {"dense", {COMMON_KEYS, "device", "home"}},
             [EMBQ_TABLE_SHARDED] = {"sharded", {COMMON_KEYS, "shards"}},
             [EMBQ_TABLE_VIEW] = {"view", {COMMON_KEYS, "base", "first_row", "first_column"}},
             [EMBQ_TABLE_ALIAS] = {"alias", {COMMON_KEYS, "base"}}};

static json_t *put_start(json_t *entry, int64_t first_row, int64_t first_column) {
  entry = embq_json_put(entry, "first_row", json_integer(first_row));
  return embq_json_put(entry, "first_column", json_integer(first_column));
}

static json_t *put_device(json_t *entry, const char *key, embq_device device) {
  if (device.kind == EMBQ_DEVICE_UNSET)
    return entry;
  return embq_json_put(entry, key, json_string(embq_device_to_name(device).text));
}

static json_t *descriptor_to_json(const embq_descriptor *descriptor) {
  json_t *entry = json_pack("{s:s}", "kind", kinds[descriptor->kind].name);
  if (descriptor->name) /* json_pack's optional strings also vanish if memory runs out */
    entry = embq_json_put(entry, "name", json_string(descriptor->name));
  entry = embq_json_put(entry, "rows", json_integer(descriptor->rows));
  entry = embq_json_put(entry, "dim", json_integer(descriptor->dim));
  entry = embq_json_put(entry, "format", json_string(embq_format_name(descriptor->format)));
  if (descriptor->kind == EMBQ_TABLE_DENSE)
    return put_device(put_device(entry, "device", descriptor->device), "home", descriptor->home);
  if (descriptor->kind != EMBQ_TABLE_SHARDED) {
    entry = embq_json_put(entry, "base", json_integer(descriptor->base));
    return descriptor->kind == EMBQ_TABLE_VIEW
               ? put_start(entry, descriptor->first_row, descriptor->first_column)
               : entry;
  }
  json_t *shards = json_array();
  for (int64_t index = 0; index < descriptor->shard_count; index++) {
    const embq_shard_descriptor *shard = &descriptor->shards[index];
    shards =
        embq_json_append(shards, put_start(json_pack("{s:I}", "table", (json_int_t)shard->table),
                                           shard->first_row, shard->first_column));
  }
  return embq_json_put(entry, "shards", shards);
}

static embq_status check_names(const embq_descriptor *descriptors, int64_t count) {
  embq_name_index names = {0};
  embq_status status = EMBQ_OK;
  for (int64_t index = 0; index < count && status == EMBQ_OK; index++)
    if (descriptors[index].name)
      status = embq_name_index_add(&names, descriptors[index].name, index, EMBQ_ERROR_ARGUMENT);
  embq_name_index_free(&names);
  return status;
}

embq_status embq_descriptors_to_json(const embq_descriptor *descriptors, int64_t count,
                                     char **json) {
  EMBQ_REQUIRE(json);
  *json = NULL;
  EMBQ_TRY_AS(embq_check_descriptors(descriptors, count), "write descriptors");
  EMBQ_TRY_AS(check_names(descriptors, count), "write descriptors");
  json_t *entries = json_array();
  for (int64_t index = 0; index < count; index++)
    entries = embq_json_append(entries, descriptor_to_json(&descriptors[index]));
  return embq_json_to_text(json_pack("{s:s, s:i, s:o}", "format", DOCUMENT_FORMAT, "version",
                                     DOCUMENT_VERSION, "tables", entries),
                           JSON_INDENT(1) | JSON_ENSURE_ASCII, json);
}

static embq_status get_size(const json_t *entry, const char *key, int64_t *size) {
  return embq_json_get_integer(entry, key, 0, INT64_MAX, size);
}

static embq_status get_device(const json_t *entry, const char *key, embq_device *device) {
  const char *text;
  EMBQ_TRY(embq_json_get_text(entry, key, &text));
  return embq_device_parse(text, device);
}

static embq_status read_shard(const json_t *entry, embq_shard_descriptor *shard) {
  static const char *const keys[] = {"table", "first_row", "first_column", NULL};
  EMBQ_TRY(embq_json_check_keys(entry, keys));
  EMBQ_TRY(get_size(entry, "table", &shard->table));
  EMBQ_TRY(get_size(entry, "first_row", &shard->first_row));
  return get_size(entry, "first_column", &shard->first_column);
}

static embq_status read_shards(const json_t *entry, embq_descriptor *descriptors, int64_t index) {
  const json_t *list;
  embq_shard_descriptor *shards;
  EMBQ_TRY(embq_json_get_array(entry, "shards", &list));
  EMBQ_TRY(embq_descriptors_add_shards(descriptors, index, embq_json_length(list), &shards));
  for (int64_t shard = 0; shard < embq_json_length(list); shard++)
    EMBQ_TRY_AS(read_shard(embq_json_at(list, shard), &shards[shard]), "shard %" PRId64, shard);
  return EMBQ_OK;
}

static embq_status read_kind(const json_t *entry, embq_table_kind *kind) {
  static const char *const of_any_kind[] = {COMMON_KEYS, "device",    "home",         "shards",
                                            "base",      "first_row", "first_column", NULL};
  const char *text;
  if (!json_object_get(entry, "kind"))
    EMBQ_TRY(embq_json_check_keys(entry, of_any_kind));
  EMBQ_TRY(embq_json_get_text(entry, "kind", &text));
  for (*kind = 0; (int)*kind < EMBQ_COUNT_OF(kinds); ++*kind)
    if (strcasecmp(text, kinds[*kind].name) == 0)
      return embq_json_check_keys(entry, kinds[*kind].keys);
  return EMBQ_FAIL_ARGUMENT("unknown kind '%s'; choose dense, sharded, view or alias", text);
}

static embq_status read_descriptor(const json_t *entry, embq_descriptor *descriptors,
                                   int64_t index) {
  embq_descriptor *descriptor = &descriptors[index];
  EMBQ_TRY(read_kind(entry, &descriptor->kind));
  if (json_object_get(entry, "name")) {
    const char *name;
    EMBQ_TRY(embq_json_get_text(entry, "name", &name));
    EMBQ_TRY(embq_descriptors_set_name(descriptors, index, name));
  }
  EMBQ_TRY(get_size(entry, "rows", &descriptor->rows));
  EMBQ_TRY(get_size(entry, "dim", &descriptor->dim));
  EMBQ_TRY(embq_json_get_format(entry, &descriptor->format));
  if (descriptor->kind == EMBQ_TABLE_SHARDED)
    return read_shards(entry, descriptors, index);
  if (descriptor->kind == EMBQ_TABLE_DENSE) {
    EMBQ_TRY(get_device(entry, "device", &descriptor->device));
    return json_object_get(entry, "home") ? get_device(entry, "home", &descriptor->home) : EMBQ_OK;
  }
  if (descriptor->kind == EMBQ_TABLE_VIEW) {
    EMBQ_TRY(get_size(entry, "first_row", &descriptor->first_row));
    EMBQ_TRY(get_size(entry, "first_column", &descriptor->first_column));
  }
  return get_size(entry, "base", &descriptor->base);
}

static embq_status read_document(const json_t *document, embq_descriptor **descriptors,
                                 int64_t *count) {
  static const char *const keys[] = {"format", "version", "tables", NULL};
  const char *format;
  EMBQ_TRY(embq_json_check_document(document, DOCUMENT_FORMAT, DOCUMENT_VERSION, keys));
  EMBQ_TRY(embq_json_get_text(document, "format", &format));
  const json_t *entries;
  EMBQ_TRY(embq_json_get_array(document, "tables", &entries));
  *count = embq_json_length(entries);
  EMBQ_TRY(embq_descriptors_alloc(*count, descriptors));
  for (int64_t index = 0; index < *count; index++)
    EMBQ_TRY_AS(read_descriptor(embq_json_at(entries, index), *descriptors, index),
                "descriptor %" PRId64, index);
  EMBQ_TRY(embq_check_descriptors(*descriptors, *count));
  return check_names(*descriptors, *count);
}

embq_status embq_descriptors_from_json(embq_descriptor **descriptors, int64_t *count,
                                       const char *json) {
  EMBQ_REQUIRE(descriptors);
  *descriptors = NULL;
  EMBQ_REQUIRE(count);
  EMBQ_REQUIRE(json);
  json_t *document;
  embq_status status = embq_json_parse(json, (int64_t)strlen(json), &document);
  if (status == EMBQ_OK)
    status = read_document(document, descriptors, count);
  json_decref(document);
  if (status == EMBQ_OK)
    return EMBQ_OK;
  embq_descriptors_free(*descriptors);
  *descriptors = NULL;
  *count = 0;
  return embq_in_operation(status == EMBQ_ERROR_MEMORY ? status : EMBQ_ERROR_FILE,
                           "read descriptors", NULL);
}
