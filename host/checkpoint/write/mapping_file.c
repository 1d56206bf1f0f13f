#include "host/checkpoint/write/mapping_file.h"

#include "host/base/memory.h"
#include "host/checkpoint/manifest/number_tensors.h"
#include "host/checkpoint/manifest/pending_manifest.h"
#include "host/checkpoint/read/stored_mapping.h"

#include <stdlib.h>

embq_status embq_read_source_mappings(const embq_write_job *job) {
  for (int64_t index = 0; job->source && index < job->pending->count; index++) {
    embq_stored_table *table = &job->pending->tables[index];
    embq_stored_mapping *mapping = &table->mapping;
    if (mapping->map || mapping->outline.rules.kind == EMBQ_MAPPING_NONE)
      continue;
    mapping->owns_map = true;
    EMBQ_TRY_AS(embq_read_mapping(&mapping->map, job->source, &job->source->manifest.tables[index],
                                  table->rows, !table->is_meta, NULL),
                "table '%s'", table->name);
    EMBQ_TRY(embq_outline_pending_mapping(table));
  }
  return EMBQ_OK;
}

static bool has_entries(const embq_stored_table *table) {
  return table->mapping.map && embq_kind_has_entries(table->mapping.map->kind) && !table->is_meta;
}

embq_status embq_check_mapping_entries(const embq_manifest *pending) {
  for (const embq_stored_table *table = pending->tables; table < pending->tables + pending->count;
       table++)
    if (has_entries(table))
      EMBQ_TRY_AS(embq_map_fetch(table->mapping.map), "table '%s'", table->name);
  return EMBQ_OK;
}

bool embq_has_mapping_entries(const embq_manifest *pending) {
  for (int64_t index = 0; index < pending->count; index++)
    if (has_entries(&pending->tables[index]))
      return true;
  return false;
}

typedef struct mapping_writer {
  embq_tensor *tensors;
  int64_t count;
  embq_pairs entries;
} mapping_writer;

static embq_status add_tensor(mapping_writer *writer, const embq_stored_table *table,
                              const char *suffix, embq_dtype dtype) {
  embq_tensor *tensor = &writer->tensors[writer->count++];
  *tensor = (embq_tensor){.dtype = dtype, .rows = table->mapping.outline.count, .columns = 1};
  EMBQ_TRY_ALLOC(tensor->name, embq_join_text(table->name, suffix));
  return EMBQ_OK;
}

static embq_status write_all(mapping_writer *writer, embq_manifest *pending, const embq_file *file,
                             const char *name) {
  EMBQ_TRY_ALLOC(writer->tensors, embq_alloc_array(2 * pending->count, sizeof *writer->tensors));
  embq_stored_table *end = pending->tables + pending->count;
  for (const embq_stored_table *table = pending->tables; table < end; table++) {
    if (!has_entries(table))
      continue;
    if (table->mapping.map->kind == EMBQ_MAPPING_KEYS)
      EMBQ_TRY(add_tensor(writer, table, "#keys", EMBQ_DTYPE_I64));
    EMBQ_TRY(add_tensor(writer, table, "#rows", EMBQ_DTYPE_I32));
  }
  EMBQ_TRY(embq_safetensors_write_header(file, writer->tensors, writer->count, NULL, false));
  const embq_tensor *tensor = writer->tensors;
  for (embq_stored_table *table = pending->tables; table < end; table++) {
    if (!has_entries(table))
      continue;
    embq_stored_mapping *mapping = &table->mapping;
    mapping->tensors = (embq_stored_tensors){name, .prefix = table->name};
    writer->entries.count = 0;
    EMBQ_TRY(embq_map_list(mapping->map, &writer->entries));
    const embq_pair *entries = writer->entries.items;
    if (mapping->map->kind == EMBQ_MAPPING_KEYS)
      EMBQ_TRY(embq_write_numbers(file, tensor++, &entries->key, 2, &mapping->tensors.hash));
    EMBQ_TRY(embq_write_numbers(file, tensor++, &entries->value, 2, &mapping->tensors.hash));
  }
  return EMBQ_OK;
}

embq_status embq_write_mappings(embq_manifest *pending, const embq_file *file, const char *name) {
  mapping_writer writer = {0};
  const embq_status status = write_all(&writer, pending, file, name);
  for (int64_t index = 0; index < writer.count; index++)
    free((void *)writer.tensors[index].name);
  free(writer.tensors);
  embq_pairs_free(&writer.entries);
  return status;
}
