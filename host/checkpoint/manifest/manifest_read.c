/* Unknown keys are refused: one may stand for data that would be lost if it were passed over. */
#include "host/checkpoint/manifest/manifest_v2.h"
#include "host/checkpoint/manifest/stored_optimizer.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/format/traits.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A reader holds a block in memory to verify it. */
#define MAX_BLOCK_BYTES (64 * EMBQ_MIB)

enum { MAX_ROW_TENSORS = 64 };

static embq_status read_hashes(const json_t *entry, embq_stored_shard *shard) {
  const json_t *hashes;
  EMBQ_TRY(embq_json_get_array(entry, "xxh3", &hashes));
  const int64_t blocks = embq_shard_blocks(shard);
  if (embq_json_length(hashes) != blocks)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it has %" PRId64 " checksums for %" PRId64 " blocks",
                     embq_json_length(hashes), blocks);
  EMBQ_TRY_ALLOC(shard->hashes, embq_alloc_array(blocks, sizeof *shard->hashes));
  for (int64_t block = 0; block < blocks; block++)
    if (!embq_parse_hex(embq_json_at(hashes, block), EMBQ_HASH_DIGITS, &shard->hashes[block]))
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "checksum %" PRId64 " is not %d hex digits", block,
                       EMBQ_HASH_DIGITS);
  return EMBQ_OK;
}

static embq_status read_shard(const json_t *entry, const embq_stored_table *table,
                              embq_stored_shard *shard) {
  static const char *const keys[] = {"first_row", "rows",       "first_column", "columns", "file",
                                     "tensor",    "block_rows", "xxh3",         NULL};
  embq_region *region = &shard->region;
  EMBQ_TRY(embq_json_check_keys(entry, keys));
  EMBQ_TRY(embq_json_get_integer(entry, "first_row", 0, table->rows, &region->first_row));
  EMBQ_TRY(embq_json_get_integer(entry, "rows", 0, table->rows - region->first_row, &region->rows));
  EMBQ_TRY(embq_json_get_integer(entry, "first_column", 0, table->dim - 1, &region->first_column));
  EMBQ_TRY(embq_json_get_integer(entry, "columns", 1, table->dim - region->first_column,
                                 &region->columns));
  if (embq_check_columns(table->format, region->columns, table->dim) != EMBQ_OK)
    return EMBQ_ERROR_FILE;
  EMBQ_TRY(embq_json_get_file(entry, &shard->file));
  EMBQ_TRY(embq_json_get_text(entry, "tensor", &shard->tensor));
  return embq_json_get_integer(entry, "block_rows", 1,
                               MAX_BLOCK_BYTES / embq_stored_row_bytes(table), &shard->block_rows);
}

static embq_status read_shards(const json_t *entry, embq_stored_table *table) {
  const json_t *shards;
  EMBQ_TRY(embq_json_get_array(entry, "shards", &shards));
  EMBQ_TRY_ALLOC(table->shards, embq_alloc_array(embq_json_length(shards), sizeof *table->shards));
  if (table->is_meta)
    return embq_json_length(shards) ? EMBQ_FAIL(EMBQ_ERROR_FILE, "it is meta, but has shards")
                                    : EMBQ_OK;
  table->shard_count = embq_json_length(shards);
  for (int64_t index = 0; index < table->shard_count; index++) {
    const json_t *shard = embq_json_at(shards, index);
    EMBQ_TRY_AS(read_shard(shard, table, &table->shards[index]), "shard %" PRId64, index);
    EMBQ_TRY_AS(read_hashes(shard, &table->shards[index]), "shard %" PRId64, index);
  }
  return embq_sort_tiling(table->shards, table->shard_count, sizeof *table->shards, table->rows,
                          table->dim, EMBQ_ERROR_FILE);
}

static embq_status read_aliases(const json_t *entry, embq_stored_table *table) {
  const json_t *aliases;
  EMBQ_TRY(embq_json_get_array(entry, "aliases", &aliases));
  table->alias_count = embq_json_length(aliases);
  EMBQ_TRY_ALLOC(table->aliases, embq_alloc_array(table->alias_count, sizeof(const char *)));
  for (int64_t alias = 0; alias < table->alias_count; alias++) {
    table->aliases[alias] = json_string_value(embq_json_at(aliases, alias));
    if (!table->aliases[alias])
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "alias %" PRId64 " is not a string", alias);
  }
  return EMBQ_OK;
}

static embq_status read_attributes(const json_t *entry, embq_stored_table *table) {
  table->attributes = json_object_get(entry, "attributes");
  if (table->attributes && !json_is_object(table->attributes))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "\"attributes\" is not an object");
  const char *key;
  json_t *value;
  json_object_foreach(table->attributes, key, value) {
    if (!json_is_string(value) && !json_is_number(value) && !json_is_boolean(value))
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "attribute \"%s\" is not a string, a number or a boolean",
                       key);
  }
  return EMBQ_OK;
}

static embq_status read_table(const json_t *entry, bool is_first_version,
                              embq_stored_table *table) {
  static const char *const keys[] = {"mapping",    "name",        "rows",   "dim",
                                     "format",     "aliases",     "shards", "meta",
                                     "attributes", "row_tensors", NULL};
  EMBQ_TRY(embq_json_check_keys(entry, keys + is_first_version));
  EMBQ_TRY(embq_json_get_text(entry, "name", &table->name));
  EMBQ_TRY(embq_json_get_format(entry, &table->format));
  EMBQ_TRY(embq_json_get_integer(entry, "dim", 1, EMBQ_MAX_DIM, &table->dim));
  EMBQ_TRY(embq_json_get_integer(entry, "rows", 0, embq_most_rows(table), &table->rows));
  const json_t *meta = json_object_get(entry, "meta");
  if (meta && !json_is_boolean(meta))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "\"meta\" is neither true nor false");
  table->is_meta = json_is_true(meta);
  EMBQ_TRY(read_aliases(entry, table));
  EMBQ_TRY(read_attributes(entry, table));
  if (json_object_get(entry, "mapping"))
    EMBQ_TRY_AS(embq_read_stored_mapping(json_object_get(entry, "mapping"), table), "its mapping");
  return read_shards(entry, table);
}

static embq_status read_row_tensor(const json_t *entry, embq_stored_table *tensor) {
  static const char *const keys[] = {"name", "dtype", "columns", "fill", "shards", NULL};
  EMBQ_TRY(embq_json_check_keys(entry, keys));
  EMBQ_TRY(embq_json_get_text(entry, "name", &tensor->name));
  const char *dtype;
  EMBQ_TRY(embq_json_get_text(entry, "dtype", &dtype));
  if (strcmp(dtype, "F32") != 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "its dtype is '%s', and must be F32", dtype);
  EMBQ_TRY(embq_json_get_integer(entry, "columns", 1, EMBQ_MAX_DIM, &tensor->dim));
  if (tensor->rows > embq_most_rows(tensor))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it is larger than a file can be");
  uint64_t fill;
  if (!embq_parse_hex(json_object_get(entry, "fill"), EMBQ_FILL_DIGITS, &fill))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "\"fill\" is not %d hex digits", EMBQ_FILL_DIGITS);
  tensor->fill_bits = (uint32_t)fill;
  return read_shards(entry, tensor);
}

static embq_status read_row_tensors(const json_t *entry, embq_manifest *manifest, int64_t index) {
  const json_t *tensors = NULL;
  if (json_object_get(entry, "row_tensors"))
    EMBQ_TRY(embq_json_get_array(entry, "row_tensors", &tensors));
  const int64_t count = embq_json_length(tensors);
  if (count > MAX_ROW_TENSORS)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it is past the limit of %d row tensors", MAX_ROW_TENSORS);
  EMBQ_TRY_ALLOC_MORE(manifest->tables, manifest->total + count, &manifest->capacity);
  embq_stored_table *table = &manifest->tables[index];
  table->first_row_tensor = manifest->total;
  table->row_tensor_count = count;
  for (int64_t next = 0; next < count; next++) {
    embq_stored_table *tensor = &manifest->tables[manifest->total++];
    *tensor = (embq_stored_table){.rows = table->rows,
                                  .format = EMBQ_FORMAT_FP32,
                                  .is_meta = table->is_meta,
                                  .owner = table->name};
    EMBQ_TRY_AS(read_row_tensor(embq_json_at(tensors, next), tensor), "row tensor %" PRId64, next);
    for (const embq_stored_table *earlier = tensor - next; earlier < tensor; earlier++)
      if (strcmp(earlier->name, tensor->name) == 0)
        return EMBQ_FAIL(EMBQ_ERROR_FILE, "two row tensors are called '%s'", tensor->name);
  }
  return EMBQ_OK;
}

/* It comes last, since every other error says more. */
static embq_status check_checksum(const json_t *document) {
  const json_t *recorded = json_object_get(document, "checksum");
  uint64_t checksum;
  if (!recorded || (embq_parse_hex(recorded, EMBQ_HASH_DIGITS, &checksum) &&
                    checksum == embq_manifest_checksum(document)))
    return EMBQ_OK;
  return EMBQ_FAIL(EMBQ_ERROR_FILE, "it is damaged: it fails its own checksum; if you edited it on "
                                    "purpose, remove its \"checksum\"");
}

static embq_status read_document(embq_manifest *manifest) {
  static const char *const all_keys[] = {"deltas", "format", "version", "checksum", "tables", NULL};
  const json_t *document = manifest->document;
  const bool is_first_version = json_integer_value(json_object_get(document, "version")) == 1;
  const char *const *keys = all_keys + is_first_version;
  if (!json_object_get(document, "format") && json_object_get(document, "tables"))
    EMBQ_TRY(embq_json_check_keys(document, keys)); /* it may only be misspelt */
  if (!embq_is_manifest(document))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it is not the manifest of an embq checkpoint");
  EMBQ_TRY(embq_json_check_document(document, EMBQ_MANIFEST_FORMAT, EMBQ_MANIFEST_VERSION, keys));
  const json_t *tables;
  EMBQ_TRY(embq_json_get_array(document, "tables", &tables));
  EMBQ_TRY(embq_check_table_count(embq_json_length(tables), EMBQ_ERROR_FILE));
  EMBQ_TRY_ALLOC_MORE(manifest->tables, embq_json_length(tables), &manifest->capacity);
  manifest->total = manifest->count = embq_json_length(tables);
  for (int64_t index = 0; index < manifest->count; index++) {
    const json_t *entry = embq_json_at(tables, index);
    const char *name = json_string_value(json_object_get(entry, "name"));
    const embq_status status = read_table(entry, is_first_version, &manifest->tables[index]);
    if (!name)
      EMBQ_TRY_AS(status, "table %" PRId64, index);
    EMBQ_TRY_AS(status, "table '%s'", name);
    EMBQ_TRY_AS(read_row_tensors(entry, manifest, index), "table '%s'", name);
    EMBQ_TRY(embq_index_table_names(manifest, index, EMBQ_ERROR_FILE));
  }
  embq_link_remainders(manifest);
  EMBQ_TRY(embq_read_deltas(manifest));
  return check_checksum(document);
}

embq_status embq_manifest_read(embq_manifest *manifest, const char *path) {
  *manifest = (embq_manifest){0};
  EMBQ_TRY(embq_json_read_file(path, &manifest->document));
  const embq_status status = read_document(manifest);
  if (status != EMBQ_OK) {
    embq_prefix_error("'%s'", path);
    embq_manifest_free(manifest);
  }
  return status;
}
