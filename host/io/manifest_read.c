/* Unknown keys are refused: one may stand for data that would be lost if it were passed over. */
#include "host/io/manifest.h"

#include "host/base/error.h"
#include "host/base/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A reader holds a block in memory to verify it. */
#define MAX_BLOCK_BYTES (64 * EMBQ_MIB)

static embq_status read_hashes(const json_t *entry, embq_stored_shard *shard) {
  const json_t *hashes;
  EMBQ_TRY(embq_json_get_array(entry, "xxh3", &hashes));
  const int64_t blocks = embq_shard_blocks(shard);
  if (embq_json_length(hashes) != blocks)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it has %" PRId64 " checksums for %" PRId64 " blocks",
                     embq_json_length(hashes), blocks);
  EMBQ_TRY_ALLOC(shard->hashes, embq_alloc_array(blocks, sizeof *shard->hashes));
  for (int64_t block = 0; block < blocks; block++) {
    const char *hex = json_string_value(embq_json_at(hashes, block));
    if (!hex || strspn(hex, "0123456789abcdef") != EMBQ_HASH_DIGITS || hex[EMBQ_HASH_DIGITS])
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "checksum %" PRId64 " is not %d hex digits", block,
                       EMBQ_HASH_DIGITS);
    shard->hashes[block] = strtoull(hex, NULL, 16);
  }
  return EMBQ_OK;
}

static embq_status read_shard(const json_t *entry, const embq_stored_table *table,
                              embq_stored_shard *shard) {
  static const char *const keys[] = {"first_row", "rows",       "first_column", "columns", "file",
                                     "tensor",    "block_rows", "xxh3",         NULL};
  EMBQ_TRY(embq_json_check_keys(entry, keys));
  EMBQ_TRY(embq_json_get_integer(entry, "first_row", 0, table->rows, &shard->first_row));
  EMBQ_TRY(embq_json_get_integer(entry, "rows", 0, table->rows - shard->first_row, &shard->rows));
  EMBQ_TRY(embq_json_get_integer(entry, "first_column", 0, 0, &shard->first_column));
  EMBQ_TRY(embq_json_get_integer(entry, "columns", table->dim, table->dim, &shard->columns));
  EMBQ_TRY(embq_json_get_text(entry, "file", &shard->file));
  if (strchr(shard->file, '/') || strspn(shard->file, ".") == strlen(shard->file))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' is not the name of a file in the checkpoint's folder",
                     shard->file);
  EMBQ_TRY(embq_json_get_text(entry, "tensor", &shard->tensor));
  EMBQ_TRY(embq_json_get_integer(
      entry, "block_rows", 1, MAX_BLOCK_BYTES / embq_stored_row_bytes(table), &shard->block_rows));
  return read_hashes(entry, shard);
}

static int in_row_order(const void *left, const void *right) {
  const embq_stored_shard *a = left;
  const embq_stored_shard *b = right;
  if (a->first_row != b->first_row)
    return a->first_row < b->first_row ? -1 : 1;
  return (a->rows > b->rows) - (a->rows < b->rows);
}

static embq_status check_tiling(const embq_stored_table *table) {
  int64_t covered = 0;
  for (int64_t index = 0; index <= table->shard_count; index++) {
    const bool past_last = index == table->shard_count;
    const int64_t next = past_last ? table->rows : table->shards[index].first_row;
    if (next > covered)
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "no shard holds rows %" PRId64 " to %" PRId64, covered,
                       next - 1);
    if (next < covered)
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "two shards overlap at row %" PRId64, next);
    covered += past_last ? 0 : table->shards[index].rows;
  }
  return EMBQ_OK;
}

static embq_status read_shards(const json_t *entry, embq_stored_table *table) {
  const json_t *shards;
  EMBQ_TRY(embq_json_get_array(entry, "shards", &shards));
  EMBQ_TRY_ALLOC(table->shards, embq_alloc_array(embq_json_length(shards), sizeof *table->shards));
  table->shard_count = embq_json_length(shards);
  for (int64_t index = 0; index < table->shard_count; index++)
    EMBQ_TRY_AS(read_shard(embq_json_at(shards, index), table, &table->shards[index]),
                "shard %" PRId64, index);
  qsort(table->shards, (size_t)table->shard_count, sizeof *table->shards, in_row_order);
  return check_tiling(table);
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

static embq_status read_table(const json_t *entry, embq_stored_table *table) {
  static const char *const keys[] = {"name", "rows", "dim", "format", "aliases", "shards", NULL};
  EMBQ_TRY(embq_json_check_keys(entry, keys));
  const char *format;
  EMBQ_TRY(embq_json_get_text(entry, "format", &format));
  if (embq_format_parse(format, &table->format) != EMBQ_OK)
    return EMBQ_ERROR_FILE;
  EMBQ_TRY(embq_json_get_integer(entry, "dim", 1, EMBQ_MAX_DIM, &table->dim));
  EMBQ_TRY(embq_json_get_integer(entry, "rows", 0, INT64_MAX / embq_stored_row_bytes(table),
                                 &table->rows));
  EMBQ_TRY(read_aliases(entry, table));
  return read_shards(entry, table);
}

static embq_status read_document(embq_manifest *manifest) {
  static const char *const keys[] = {"format", "version", "tables", NULL};
  const json_t *document = manifest->document;
  if (!embq_is_manifest(document))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it is not the manifest of an embq checkpoint");
  int64_t version;
  EMBQ_TRY(embq_json_get_integer(document, "version", 1, INT64_MAX, &version));
  if (version > EMBQ_MANIFEST_VERSION)
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "it has format version %" PRId64 ", and embq %s reads up to %d; update embq",
                     version, embq_version(), EMBQ_MANIFEST_VERSION);
  EMBQ_TRY(embq_json_check_keys(document, keys));
  const json_t *tables;
  EMBQ_TRY(embq_json_get_array(document, "tables", &tables));
  EMBQ_TRY_ALLOC(manifest->tables,
                 embq_alloc_array(embq_json_length(tables), sizeof *manifest->tables));
  manifest->count = embq_json_length(tables);
  for (int64_t index = 0; index < manifest->count; index++) {
    const json_t *entry = embq_json_at(tables, index);
    embq_stored_table *table = &manifest->tables[index];
    EMBQ_TRY_AS(embq_json_get_text(entry, "name", &table->name), "table %" PRId64, index);
    EMBQ_TRY_AS(read_table(entry, table), "table '%s'", table->name);
    EMBQ_TRY(embq_index_table_names(&manifest->names, table, index, EMBQ_ERROR_FILE));
  }
  return EMBQ_OK;
}

embq_status embq_manifest_read(embq_manifest *manifest, const char *path) {
  *manifest = (embq_manifest){0};
  embq_file file;
  EMBQ_TRY(embq_file_open(&file, path));
  embq_status status = embq_json_read(&file, 0, file.bytes, &manifest->document);
  embq_file_close(&file);
  if (status == EMBQ_OK)
    status = read_document(manifest);
  if (status != EMBQ_OK) {
    embq_prefix_error("'%s'", path);
    embq_manifest_free(manifest);
  }
  return status;
}
