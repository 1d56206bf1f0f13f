/* What the manifest's reader and writer share. */
#include "host/io/manifest.h"

#include "host/base/error.h"
#include "host/format/row_map.h"

#include <stdlib.h>

bool embq_is_manifest(const json_t *document) {
  const char *format = json_string_value(json_object_get(document, "format"));
  return format && strcmp(format, EMBQ_MANIFEST_FORMAT) == 0;
}

embq_status embq_index_table_names(embq_name_index *names, const embq_stored_table *table,
                                   int64_t position, embq_status refusal) {
  EMBQ_TRY(embq_name_index_add(names, table->name, position, refusal));
  for (int64_t alias = 0; alias < table->alias_count; alias++)
    EMBQ_TRY(embq_name_index_add(names, table->aliases[alias], position, refusal));
  return EMBQ_OK;
}

embq_tensor embq_shard_tensor(const embq_stored_table *table, const embq_stored_shard *shard) {
  embq_row_shape shape = {.encoding.stored_dtype = EMBQ_DTYPE_U8};
  (void)embq_make_row_shape(table->format, shard->columns, &shape); /* both have been checked */
  const embq_dtype dtype = shape.encoding.stored_dtype;
  return (embq_tensor){.name = shard->tensor,
                       .dtype_name = embq_dtype_name(dtype),
                       .dtype = dtype,
                       .rank = 2,
                       .rows = shard->rows,
                       .columns = shape.row_bytes / embq_dtype_bytes(dtype)};
}

embq_status embq_check_stored_layout(embq_format format, embq_layout layout) {
  return embq_check_layout(format, layout);
}

void embq_manifest_free(embq_manifest *manifest) {
  for (int64_t index = 0; index < manifest->count; index++) {
    const embq_stored_table *table = &manifest->tables[index];
    for (int64_t shard = 0; shard < table->shard_count; shard++)
      free(table->shards[shard].hashes);
    free(table->shards);
    free(table->aliases);
  }
  free(manifest->tables);
  embq_name_index_free(&manifest->names);
  json_decref(manifest->document);
  *manifest = (embq_manifest){0};
}
