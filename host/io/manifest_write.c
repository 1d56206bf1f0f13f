#include "host/io/manifest.h"

#include "host/base/error.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static json_t *shard_to_json(const embq_stored_shard *shard, bool with_hashes) {
  json_t *entry =
      json_pack("{s:I, s:I, s:I, s:I, s:s, s:s, s:I}", "first_row", (json_int_t)shard->first_row,
                "rows", (json_int_t)shard->rows, "first_column", (json_int_t)shard->first_column,
                "columns", (json_int_t)shard->columns, "file", shard->file, "tensor", shard->tensor,
                "block_rows", (json_int_t)shard->block_rows);
  if (!with_hashes)
    return entry;
  json_t *hashes = json_array();
  for (int64_t block = 0; block < embq_shard_blocks(shard); block++)
    hashes = embq_json_append(hashes,
                              json_sprintf("%0*" PRIx64, EMBQ_HASH_DIGITS, shard->hashes[block]));
  return embq_json_put(entry, "xxh3", hashes);
}

json_t *embq_stored_table_to_json(const embq_stored_table *table, bool with_hashes) {
  json_t *aliases = json_array();
  for (int64_t alias = 0; alias < table->alias_count; alias++)
    aliases = embq_json_append(aliases, json_string(table->aliases[alias]));
  json_t *shards = json_array();
  for (int64_t shard = 0; shard < table->shard_count; shard++)
    shards = embq_json_append(shards, shard_to_json(&table->shards[shard], with_hashes));
  return json_pack("{s:s, s:I, s:I, s:s, s:o, s:o}", "name", table->name, "rows",
                   (json_int_t)table->rows, "dim", (json_int_t)table->dim, "format",
                   embq_format_name(table->format), "aliases", aliases, "shards", shards);
}

static embq_status write_text(const embq_file *file, const char *text) {
  const int64_t bytes = (int64_t)strlen(text);
  if (bytes >= EMBQ_MAX_JSON_BYTES)
    return EMBQ_FAIL_ARGUMENT("the manifest would have %" PRId64 " bytes; the limit is %" PRId64,
                              bytes + 1, EMBQ_MAX_JSON_BYTES);
  EMBQ_TRY(embq_file_write(file, 0, text, bytes));
  return embq_file_write(file, bytes, "\n", 1);
}

embq_status embq_manifest_write(const embq_file *file, const embq_stored_table *tables,
                                int64_t count) {
  json_t *entries = json_array();
  for (int64_t index = 0; index < count; index++)
    entries = embq_json_append(entries, embq_stored_table_to_json(&tables[index], true));
  char *text;
  EMBQ_TRY(embq_json_to_text(json_pack("{s:s, s:i, s:o}", "format", EMBQ_MANIFEST_FORMAT, "version",
                                       EMBQ_MANIFEST_VERSION, "tables", entries),
                             JSON_INDENT(1), &text));
  const embq_status status = write_text(file, text);
  free(text);
  return status;
}
