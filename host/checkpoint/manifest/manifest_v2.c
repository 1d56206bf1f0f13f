#include "host/checkpoint/manifest/manifest_v2.h"

#include "host/base/memory.h"
#include "host/base/text.h"
#include "host/file/output.h"
#include "host/format/traits.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_SEQUENCE (INT64_C(1) << 53)

static embq_status read_tensors(const json_t *entry, embq_stored_tensors *stored) {
  EMBQ_TRY(embq_json_get_file(entry, &stored->file));
  EMBQ_TRY(embq_json_get_text(entry, "tensor", &stored->prefix));
  return embq_json_get_hash(entry, "xxh3", &stored->hash);
}

static json_t *put_tensors(json_t *entry, const embq_stored_tensors *stored) {
  entry = embq_json_put(entry, "file", json_string(stored->file));
  entry = embq_json_put(entry, "tensor", json_string(stored->prefix));
  return embq_json_put(entry, "xxh3", embq_hash_to_json(stored->hash));
}

static embq_status read_rules(const json_t *entry, int64_t rows, embq_map_rules *rules) {
  const char *kind;
  EMBQ_TRY(embq_json_get_text(entry, "kind", &kind));
  rules->kind = EMBQ_MAPPING_MODULO;
  while (embq_mapping_name(rules->kind) && strcmp(embq_mapping_name(rules->kind), kind) != 0)
    rules->kind++;
  if (!embq_mapping_name(rules->kind)) {
    rules->kind = EMBQ_MAPPING_NONE;
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' is no kind of mapping that this embq knows", kind);
  }
  const json_t *unknown = json_object_get(entry, "unknown");
  const char *word = json_is_string(unknown) ? json_string_value(unknown) : "";
  rules->unknown_row = json_integer_value(unknown);
  rules->unknown = json_is_integer(unknown)     ? EMBQ_UNKNOWN_ROW
                   : strcmp(word, "error") == 0 ? EMBQ_UNKNOWN_ERROR
                   : strcmp(word, "skip") == 0  ? EMBQ_UNKNOWN_SKIP
                                                : EMBQ_UNKNOWN_DEFAULT;
  if (embq_kind_has_entries(rules->kind) && rules->unknown == EMBQ_UNKNOWN_DEFAULT)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "\"unknown\" must be \"error\", \"skip\" or a row");
  return embq_check_map_rules(rules, rows, EMBQ_ERROR_FILE);
}

embq_status embq_read_stored_mapping(const json_t *entry, embq_stored_table *table) {
  static const char *const keys[] = {"file",  "tensor",   "xxh3", "unknown",
                                     "count", "capacity", "kind", NULL};
  enum { AFTER_TENSORS = 3, ONLY_KIND = 6 };
  embq_map_outline *outline = &table->mapping.outline;
  EMBQ_TRY(embq_json_check_keys(entry, table->is_meta ? keys + AFTER_TENSORS : keys));
  EMBQ_TRY(read_rules(entry, table->rows, &outline->rules));
  if (!embq_kind_has_entries(outline->rules.kind))
    return embq_json_check_keys(entry, keys + ONLY_KIND);
  EMBQ_TRY(embq_json_get_integer(entry, "count", 0, EMBQ_MAX_KEYS, &outline->count));
  const int64_t spare = outline->rules.kind == EMBQ_MAPPING_KEYS ? table->rows : 0;
  EMBQ_TRY(embq_json_get_integer(entry, "capacity", outline->count,
                                 embq_min(outline->count + spare, EMBQ_MAX_KEYS),
                                 &outline->capacity));
  return table->is_meta ? EMBQ_OK : read_tensors(entry, &table->mapping.tensors);
}

json_t *embq_stored_mapping_to_json(const embq_stored_mapping *mapping) {
  const embq_map_outline *outline = &mapping->outline;
  const embq_map_rules *rules = &outline->rules;
  if (!embq_kind_has_entries(rules->kind))
    return json_pack("{s:s}", "kind", embq_mapping_name(rules->kind));
  json_t *entry =
      json_pack("{s:s, s:o, s:I, s:I}", "kind", embq_mapping_name(rules->kind), "unknown",
                rules->unknown == EMBQ_UNKNOWN_ROW
                    ? json_integer(rules->unknown_row)
                    : json_string(rules->unknown == EMBQ_UNKNOWN_SKIP ? "skip" : "error"),
                "count", (json_int_t)outline->count, "capacity", (json_int_t)outline->capacity);
  return mapping->tensors.file ? put_tensors(entry, &mapping->tensors) : entry;
}

static embq_status find_changed(const json_t *entry, const embq_manifest *manifest,
                                int64_t *index) {
  const char *name;
  EMBQ_TRY(embq_json_get_text(entry, "table", &name));
  *index = embq_name_index_find(&manifest->names, name);
  if (*index < 0 || manifest->tables[*index].is_meta)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it changes '%s', which is no stored table", name);
  if (!json_object_get(entry, "row_tensor"))
    return EMBQ_OK;
  const embq_stored_table *table = &manifest->tables[*index];
  EMBQ_TRY(embq_json_get_text(entry, "row_tensor", &name));
  for (*index = table->first_row_tensor; *index < table->first_row_tensor + table->row_tensor_count;
       ++*index)
    if (strcmp(manifest->tables[*index].name, name) == 0)
      return EMBQ_OK;
  return EMBQ_FAIL(EMBQ_ERROR_FILE, "table '%s' has no row tensor '%s'", table->name, name);
}

static embq_status read_slices(const json_t *entry, int64_t dim, embq_changed_band *band) {
  static const char *const keys[] = {"columns", "file", "tensor", "xxh3", NULL};
  const json_t *slices;
  EMBQ_TRY(embq_json_get_array(entry, "slices", &slices));
  EMBQ_TRY_ALLOC(band->slices, embq_alloc_array(embq_json_length(slices), sizeof *band->slices));
  int64_t column = 0;
  for (; band->slice_count < embq_json_length(slices); band->slice_count++) {
    const json_t *item = embq_json_at(slices, band->slice_count);
    embq_changed_slice *slice = &band->slices[band->slice_count];
    EMBQ_TRY(embq_json_check_keys(item, keys));
    EMBQ_TRY(embq_json_get_integer(item, "columns", 1, dim - column, &slice->columns));
    EMBQ_TRY(read_tensors(item, &slice->tensors));
    slice->first_column = column;
    column += slice->columns;
  }
  return column == dim
             ? EMBQ_OK
             : EMBQ_FAIL(EMBQ_ERROR_FILE, "its slices have %" PRId64 " of the %" PRId64 " columns",
                         column, dim);
}

static embq_status read_band(const json_t *entry, embq_manifest *manifest, int64_t delta) {
  static const char *const keys[] = {"table", "row_tensor", "first_row", "rows",
                                     "count", "slices",     NULL};
  EMBQ_TRY(embq_json_check_keys(entry, keys));
  EMBQ_TRY_ALLOC_MORE(manifest->bands, manifest->band_count + 1, &manifest->band_capacity);
  embq_changed_band *band = &manifest->bands[manifest->band_count++];
  band->delta = delta;
  EMBQ_TRY(find_changed(entry, manifest, &band->table));
  const embq_stored_table *table = &manifest->tables[band->table];
  EMBQ_TRY(embq_json_get_integer(entry, "first_row", 0, table->rows, &band->first_row));
  EMBQ_TRY(embq_json_get_integer(entry, "rows", 1, table->rows - band->first_row, &band->rows));
  EMBQ_TRY(embq_json_get_integer(entry, "count", 1, band->rows, &band->count));
  EMBQ_TRY(read_slices(entry, table->dim, band));
  return band->slice_count > 1 && embq_check_splits_by_column(table->format) != EMBQ_OK
             ? EMBQ_ERROR_FILE
             : EMBQ_OK;
}

static embq_status read_keys(const json_t *entry, embq_manifest *manifest, int64_t delta) {
  static const char *const keys[] = {"table", "erased", "placed", "count",
                                     "file",  "tensor", "xxh3",   NULL};
  EMBQ_TRY(embq_json_check_keys(entry, keys));
  EMBQ_TRY_ALLOC_MORE(manifest->key_changes, manifest->key_change_count + 1,
                      &manifest->key_change_capacity);
  embq_changed_keys *changed = &manifest->key_changes[manifest->key_change_count++];
  changed->delta = delta;
  EMBQ_TRY(find_changed(entry, manifest, &changed->table));
  const embq_stored_table *table = &manifest->tables[changed->table];
  const embq_map_outline *outline = &table->mapping.outline;
  if (outline->rules.kind != EMBQ_MAPPING_KEYS)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it changes the keys of '%s', which has none", table->name);
  EMBQ_TRY(embq_json_get_integer(entry, "erased", 0, outline->capacity, &changed->erased));
  EMBQ_TRY(embq_json_get_integer(entry, "count", 0, outline->capacity, &changed->count));
  EMBQ_TRY(embq_json_get_integer(entry, "placed", 0, changed->count, &changed->placed));
  return read_tensors(entry, &changed->tensors);
}

static embq_status read_delta(const json_t *entry, embq_manifest *manifest, int64_t index) {
  static const char *const keys[] = {"sequence", "parent", "rows", "keys", NULL};
  EMBQ_TRY(embq_json_check_keys(entry, keys));
  int64_t sequence;
  uint64_t parent;
  EMBQ_TRY(embq_json_get_integer(entry, "sequence", 0, INT64_MAX, &sequence));
  EMBQ_TRY(embq_json_get_hash(entry, "parent", &parent));
  if (sequence != manifest->base_sequence + index + 1)
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "there is a gap in the chain: it is version %" PRId64
                     ", but follows version %" PRId64,
                     sequence, manifest->base_sequence + index);
  if (parent != embq_state_after(manifest, index))
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "it has a foreign parent: it was not written for the save that it follows");
  const json_t *list;
  EMBQ_TRY(embq_json_get_array(entry, "rows", &list));
  for (int64_t at = 0; at < embq_json_length(list); at++)
    EMBQ_TRY_AS(read_band(embq_json_at(list, at), manifest, index), "rows %" PRId64, at);
  EMBQ_TRY(embq_json_get_array(entry, "keys", &list));
  for (int64_t at = 0; at < embq_json_length(list); at++)
    EMBQ_TRY_AS(read_keys(embq_json_at(list, at), manifest, index), "keys %" PRId64, at);
  return EMBQ_OK;
}

static embq_status claim_tensors(embq_name_index *claimed, const embq_stored_tensors *tensors) {
  json_t *name = json_sprintf("%s/%s", tensors->file, tensors->prefix);
  const embq_status status =
      name ? embq_name_index_add(claimed, json_string_value(name), 0, EMBQ_ERROR_FILE)
           : EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu while listing names");
  json_decref(name);
  return status;
}

/* A reader's work would otherwise be many times the size of the files. */
static embq_status claim_all_tensors(const embq_manifest *manifest, embq_name_index *claimed) {
  for (int64_t at = 0; at < manifest->band_count; at++)
    for (int64_t slice = 0; slice < manifest->bands[at].slice_count; slice++)
      EMBQ_TRY(claim_tensors(claimed, &manifest->bands[at].slices[slice].tensors));
  for (int64_t at = 0; at < manifest->key_change_count; at++)
    EMBQ_TRY(claim_tensors(claimed, &manifest->key_changes[at].tensors));
  return EMBQ_OK;
}

embq_status embq_read_deltas(embq_manifest *manifest) {
  manifest->base_sequence = embq_base_sequence(manifest->document);
  const json_t *deltas = NULL;
  if (json_object_get(manifest->document, "deltas"))
    EMBQ_TRY(embq_json_get_array(manifest->document, "deltas", &deltas));
  for (; manifest->delta_count < embq_json_length(deltas); manifest->delta_count++)
    EMBQ_TRY_AS(
        read_delta(embq_json_at(deltas, manifest->delta_count), manifest, manifest->delta_count),
        "delta %" PRId64, manifest->delta_count);
  embq_name_index claimed = {0};
  const embq_status status = claim_all_tensors(manifest, &claimed);
  embq_name_index_free(&claimed);
  EMBQ_TRY_AS(status, "the tensors of its deltas");
  for (int64_t at = manifest->band_count; at-- > 0;) {
    embq_changed_band *band = &manifest->bands[at];
    band->next = manifest->tables[band->table].changed_bands;
    manifest->tables[band->table].changed_bands = band;
  }
  for (int64_t at = manifest->key_change_count; at-- > 0;) {
    embq_changed_keys *changed = &manifest->key_changes[at];
    changed->next = manifest->tables[changed->table].changed_keys;
    manifest->tables[changed->table].changed_keys = changed;
  }
  return EMBQ_OK;
}

json_t *embq_changed_band_to_json(const embq_manifest *manifest, const embq_changed_band *band) {
  const embq_stored_table *table = &manifest->tables[band->table];
  json_t *slices = json_array();
  for (int64_t index = 0; index < band->slice_count; index++)
    slices = embq_json_append(
        slices, put_tensors(json_pack("{s:I}", "columns", (json_int_t)band->slices[index].columns),
                            &band->slices[index].tensors));
  json_t *entry =
      json_pack("{s:s, s:I, s:I, s:I, s:o}", "table", table->owner ? table->owner : table->name,
                "first_row", (json_int_t)band->first_row, "rows", (json_int_t)band->rows, "count",
                (json_int_t)band->count, "slices", slices);
  return table->owner ? embq_json_put(entry, "row_tensor", json_string(table->name)) : entry;
}

json_t *embq_changed_keys_to_json(const embq_manifest *manifest, const embq_changed_keys *keys) {
  return put_tensors(json_pack("{s:s, s:I, s:I, s:I}", "table", manifest->tables[keys->table].name,
                               "erased", (json_int_t)keys->erased, "placed",
                               (json_int_t)keys->placed, "count", (json_int_t)keys->count),
                     &keys->tensors);
}

json_t *embq_document_with_delta(const embq_manifest *manifest, json_t *bands, json_t *keys) {
  const json_t *old = json_object_get(manifest->document, "deltas");
  json_t *deltas = json_array();
  for (int64_t index = 0; index < manifest->delta_count; index++)
    deltas = embq_json_append(deltas, json_incref(embq_json_at(old, index)));
  json_t *parent = embq_hash_to_json(embq_state_after(manifest, manifest->delta_count));
  const json_int_t sequence = embq_checkpoint_version_in(manifest) + 1;
  deltas = embq_json_append(deltas, json_pack("{s:I, s:o, s:o, s:o}", "sequence", sequence,
                                              "parent", parent, "rows", bands, "keys", keys));
  return embq_with_checksum(json_pack(
      "{s:s, s:i, s:s, s:O, s:o}", "format", EMBQ_MANIFEST_FORMAT, "version", EMBQ_MANIFEST_VERSION,
      "checksum", "", "tables", json_object_get(manifest->document, "tables"), "deltas", deltas));
}

uint64_t embq_state_after(const embq_manifest *manifest, int64_t deltas) {
  const json_t *document = manifest->document;
  return embq_manifest_checksum(
      deltas == 0 ? json_object_get(document, "tables")
                  : embq_json_at(json_object_get(document, "deltas"), deltas - 1));
}

int64_t embq_find_state(const embq_manifest *manifest, uint64_t state) {
  int64_t deltas = manifest->delta_count;
  while (deltas >= 0 && embq_state_after(manifest, deltas) != state)
    deltas--;
  return deltas;
}

int64_t embq_base_sequence(const json_t *document) {
  const json_t *tables = json_object_get(document, "tables");
  const char *file = NULL;
  for (int64_t index = 0; !file && index < embq_json_length(tables); index++) {
    const json_t *shard = embq_json_at(json_object_get(embq_json_at(tables, index), "shards"), 0);
    file = json_string_value(json_object_get(shard, "file"));
  }
  return embq_sequence_in_name(file);
}

int64_t embq_sequence_in_name(const char *file) {
  const char *rest = file ? embq_after_fresh_name(file) : NULL;
  if (!rest || strncmp(rest, EMBQ_SEQUENCE_MARK, strlen(EMBQ_SEQUENCE_MARK)) != 0)
    return 0;
  const int64_t sequence = strtoll(rest + strlen(EMBQ_SEQUENCE_MARK), NULL, 10);
  return sequence > 0 && sequence < MOST_SEQUENCE ? sequence : 0;
}

int64_t embq_count_stored_entries(const embq_manifest *manifest, const embq_stored_table *table) {
  int64_t count = table->mapping.outline.count;
  for (const embq_changed_keys *changed = table->changed_keys;
       changed && changed->delta < manifest->delta_count; changed = changed->next)
    count = changed->count;
  return count;
}

embq_mapping_text embq_stored_mapping_to_text(const embq_manifest *manifest,
                                              const embq_stored_table *table) {
  const embq_map_outline *outline = &table->mapping.outline;
  const embq_map_rules *rules = &outline->rules;
  const int64_t count = embq_count_stored_entries(manifest, table);
  char fate[32];
  (void)snprintf(fate, sizeof fate, "read row %" PRId64, rules->unknown_row);
  const char *unknown = rules->unknown == EMBQ_UNKNOWN_ROW    ? fate
                        : rules->unknown == EMBQ_UNKNOWN_SKIP ? "are skipped"
                                                              : "are errors";
  embq_mapping_text result;
  if (rules->kind == EMBQ_MAPPING_KEYS)
    (void)snprintf(result.text, sizeof result.text,
                   "%" PRId64 " key%s, with room for %" PRId64 "; unknown ones %s", count,
                   embq_plural(count), outline->capacity, unknown);
  else if (rules->kind == EMBQ_MAPPING_ARRAY)
    (void)snprintf(result.text, sizeof result.text, "an array of %" PRId64 " id%s; pruned ones %s",
                   count, embq_plural(count), unknown);
  else
    (void)snprintf(result.text, sizeof result.text, "ids are mapped by %s",
                   embq_mapping_name(rules->kind));
  return result;
}
