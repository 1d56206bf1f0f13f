/* Giving a table a mapping, and reading it back. */
#include "host/table/table_mapping.h"

#include "host/base/sized_struct.h"
#include "host/device/views.h"
#include "host/keys/map_changes.h"
#include "host/table/parts.h"

#include <inttypes.h>
#include <stdlib.h>

const char *embq_describe_mapping(embq_mapping_kind kind) {
  static const char *const texts[] = {"no mapping", "a modulo mapping", "a floor_modulo mapping",
                                      "an array mapping", "keys"};
  return texts[kind];
}

static embq_mapping_kind kind_of(const embq_id_map *map) {
  return map ? map->kind : EMBQ_MAPPING_NONE;
}

static bool is_in_lent_memory(const embq_id_map *map) {
  return map && (map->is_image_lent || (map->copy_count > 0 && map->copies->is_lent));
}

/* `lends` says that the caller has given the new mapping its memory. */
static embq_status check_can_swap(const embq_table *table, const embq_id_map *wanted, bool lends) {
  const char *why = table->lookups > 0 ? "lookups have been prepared on it"
                    : !lends && (table->is_opened || is_in_lent_memory(table->map))
                        ? "it lies in memory that was lent to it"
                        : NULL;
  if (!why)
    return EMBQ_OK;
  if (kind_of(wanted) == kind_of(table->map))
    return EMBQ_FAIL_ARGUMENT(
        "the new mapping does not fit in the memory of the old one%s, and %s; make a new table",
        kind_of(wanted) == EMBQ_MAPPING_ARRAY ? ", since its array is longer" : "", why);
  return EMBQ_FAIL_ARGUMENT("it has %s and cannot take %s, since %s; make a new table",
                            embq_describe_mapping(kind_of(table->map)),
                            embq_describe_mapping(kind_of(wanted)), why);
}

static embq_status patch_if_it_fits(embq_change *change, embq_table *table,
                                    const embq_id_map *wanted, bool *fits) {
  *fits = false;
  if (!table->map || !wanted || table->map->blocks == 0 || wanted->blocks == 0)
    return EMBQ_OK;
  EMBQ_TRY(embq_map_fetch(table->map));
  if (!(*fits = embq_map_can_become(table->map, wanted)))
    return EMBQ_OK;
  embq_map_patch patch = {0};
  embq_status status = embq_patch_to_match(&patch, table->map, wanted);
  if (status == EMBQ_OK)
    status = embq_change_add_patch(change, table, &patch);
  embq_map_patch_free(&patch);
  return status;
}

static embq_status set_map(embq_change *change, embq_table *table, embq_id_map *wanted,
                           void *memory) {
  bool fits = !table->map && !wanted;
  embq_status status = fits || memory ? EMBQ_OK : patch_if_it_fits(change, table, wanted, &fits);
  if (status == EMBQ_OK && !fits)
    status = check_can_swap(table, wanted, memory);
  const embq_device device = embq_table_device(table);
  const bool is_placed_now =
      memory || (wanted && wanted->blocks && device.kind == EMBQ_DEVICE_CUDA);
  if (status == EMBQ_OK && !fits && is_placed_now)
    status = embq_map_place(wanted, device, memory);
  if (status == EMBQ_OK && !fits)
    return embq_change_swap_map(change, table, wanted);
  embq_map_free(wanted);
  return status;
}

embq_status embq_change_set_map(embq_change *change, embq_table *table, embq_id_map *wanted) {
  return set_map(change, table, wanted, NULL);
}

embq_status embq_check_needs_no_mapping(const embq_table *table, const char *source) {
  return table->map ? EMBQ_FAIL_ARGUMENT("it has %s, but %s has no mapping",
                                         embq_describe_mapping(table->map->kind), source)
                    : EMBQ_OK;
}

static embq_status lock_mapping(const embq_table *table, embq_purpose purpose) {
  return embq_lock_acquire(&embq_mapping_guard(table)->long_call_lock, purpose, "table",
                           table->name);
}

static embq_status unlock_mapping(const embq_table *table, embq_status status) {
  embq_lock_release(&embq_mapping_guard(table)->long_call_lock);
  return status;
}

embq_status embq_table_place_mapping(embq_table *table, embq_device device,
                                     const embq_map_block **image) {
  EMBQ_TRY(lock_mapping(table, EMBQ_TO_READ));
  if (device.kind == EMBQ_DEVICE_CPU)
    table->map->is_looked_up_on_host = true;
  *image = embq_map_on(table->map, device);
  if (unlock_mapping(table, EMBQ_OK) == EMBQ_OK && *image)
    return EMBQ_OK;
  EMBQ_TRY(lock_mapping(table, EMBQ_TO_WRITE));
  const embq_status status =
      embq_map_on(table->map, device) ? EMBQ_OK : embq_map_place(table->map, device, NULL);
  *image = embq_map_on(table->map, device);
  return unlock_mapping(table, status);
}

embq_status embq_table_fingerprint_mapping(const embq_table *table, uint64_t *fingerprint) {
  *fingerprint = 0;
  if (!table->map)
    return EMBQ_OK;
  EMBQ_TRY(lock_mapping(table, EMBQ_TO_READ));
  const embq_status status = embq_map_fetch(table->map);
  if (status == EMBQ_OK)
    *fingerprint = embq_map_fingerprint(table->map);
  return unlock_mapping(table, status);
}

embq_status embq_mapping_memory_size(embq_mapping_kind kind, int64_t capacity, size_t *bytes) {
  EMBQ_REQUIRE(bytes);
  if (!embq_mapping_name(kind))
    return EMBQ_FAIL_ARGUMENT("%d is not an embq_mapping_kind", (int)kind);
  if (embq_kind_has_entries(kind) && (capacity < 0 || capacity > EMBQ_MAX_KEYS))
    return EMBQ_FAIL_ARGUMENT("a mapping has 0 to %d entries, not %" PRId64, EMBQ_MAX_KEYS,
                              capacity);
  *bytes = (size_t)embq_map_blocks(kind, capacity) * sizeof(embq_map_block);
  return EMBQ_OK;
}

typedef struct setting {
  embq_mapping given;
  int64_t *keys;
  int64_t *rows;
  embq_id_map *map;
  embq_change change;
} setting;

static embq_status fetch_entries(embq_view *view, const char *what, bool is_wanted,
                                 int64_t **numbers, void *stream) {
  if (view->dtype == EMBQ_DTYPE_NONE && !view->data)
    return EMBQ_OK;
  if (!is_wanted)
    return EMBQ_FAIL_ARGUMENT("%s are given, but this kind of mapping takes none", what);
  EMBQ_TRY(embq_check_vector(view, what, EMBQ_ANY_INDEX, view));
  if (view->rows > EMBQ_MAX_KEYS)
    return EMBQ_FAIL_ARGUMENT("a mapping has at most %d entries, not %" PRId64, EMBQ_MAX_KEYS,
                              view->rows);
  if (embq_is_meta(view->device))
    return EMBQ_FAIL_ARGUMENT("%s are on meta, which holds no values", what);
  return embq_fetch_indexes(view, numbers, stream);
}

static embq_status make_map(setting *work, const embq_table *table, void *stream) {
  embq_mapping *given = &work->given;
  const int64_t rows = table->storage.rows;
  const bool has_keys = given->kind == EMBQ_MAPPING_KEYS;
  embq_map_outline outline = {.rules = {given->kind, given->unknown, given->unknown_row}};
  EMBQ_TRY(embq_check_map_rules(&outline.rules, rows, EMBQ_ERROR_ARGUMENT));
  if (given->capacity < 0 || given->capacity > (has_keys ? EMBQ_MAX_KEYS : 0))
    return EMBQ_FAIL_ARGUMENT("this mapping cannot have a capacity of %" PRId64, given->capacity);
  EMBQ_TRY(fetch_entries(&given->keys, "keys", has_keys, &work->keys, stream));
  EMBQ_TRY(
      fetch_entries(&given->rows, "rows", embq_kind_has_entries(given->kind), &work->rows, stream));
  if (given->kind == EMBQ_MAPPING_NONE)
    return EMBQ_OK;
  if (given->kind == EMBQ_MAPPING_ARRAY && !work->rows)
    return EMBQ_FAIL_ARGUMENT("an array mapping needs the row of each id");
  const int64_t count = has_keys ? given->keys.rows : given->rows.rows;
  if (has_keys && (work->rows ? given->rows.rows != count : count > rows))
    return EMBQ_FAIL_ARGUMENT("there are %" PRId64 " keys for %" PRId64 " rows", count,
                              work->rows ? given->rows.rows : rows);
  outline.capacity = count;
  if (has_keys)
    EMBQ_TRY(embq_measure_keys(work->rows, count, rows, &outline.capacity));
  outline.capacity = embq_max(outline.capacity, given->capacity);
  EMBQ_TRY(embq_map_create(&work->map, &outline, rows));
  return embq_map_add(work->map, work->keys, work->rows, count, EMBQ_ERROR_ARGUMENT);
}

static embq_status check_memory(const embq_table *table, const void *memory, size_t bytes,
                                int64_t blocks) {
  const embq_device device = embq_table_device(table);
  if (!embq_is_in_one_piece(table) || embq_is_meta(device) || blocks == 0)
    return EMBQ_FAIL_ARGUMENT("only a mapping of a table that lies whole on one device, and not on "
                              "meta, can be lent memory");
  if (bytes < (size_t)blocks * sizeof(embq_map_block))
    return EMBQ_FAIL_ARGUMENT("the mapping's memory has %zu bytes, but it needs %zu", bytes,
                              (size_t)blocks * sizeof(embq_map_block));
  if ((uintptr_t)memory % _Alignof(embq_map_block) != 0)
    return EMBQ_FAIL_ARGUMENT("a mapping's memory must be aligned to %zu bytes",
                              _Alignof(embq_map_block));
  return embq_check_address(memory, "the mapping's memory", device);
}

static embq_status set_mapping(setting *work, embq_table *table, const embq_mapping *mapping,
                               void *stream) {
  EMBQ_REQUIRE(mapping);
  EMBQ_TRY(embq_struct_read(&work->given, sizeof work->given, mapping, "mapping"));
  EMBQ_TRY(embq_check_has_size(table));
  if (table->kind == EMBQ_TABLE_VIEW)
    return EMBQ_FAIL_ARGUMENT("a view has no mapping");
  EMBQ_TRY(make_map(work, table, stream));
  void *memory = work->given.memory;
  if (memory)
    EMBQ_TRY(
        check_memory(table, memory, work->given.memory_bytes, work->map ? work->map->blocks : 0));
  EMBQ_TRY(embq_lock_set_add(&work->change.locks, table, EMBQ_TO_WRITE));
  EMBQ_TRY(embq_change_begin(&work->change));
  embq_id_map *wanted = work->map;
  work->map = NULL;
  EMBQ_TRY(set_map(&work->change, table, wanted, memory));
  return embq_change_commit(&work->change);
}

embq_status embq_table_set_mapping(embq_table *table, const embq_mapping *mapping, void *stream) {
  EMBQ_REQUIRE(table);
  setting work = {0};
  const embq_status status = set_mapping(&work, table, mapping, stream);
  embq_change_end(&work.change);
  embq_map_free(work.map);
  free(work.keys);
  free(work.rows);
  return embq_in_operation(status, "set the mapping of", embq_table_label(table));
}

embq_status embq_table_open_mapping(embq_table *table, embq_mapping_kind kind, void *memory,
                                    size_t bytes) {
  EMBQ_REQUIRE(table);
  EMBQ_REQUIRE(memory);
  embq_map_rules rules = {.kind = kind};
  EMBQ_TRY(embq_check_map_rules(&rules, table->storage.rows, EMBQ_ERROR_ARGUMENT));
  EMBQ_TRY(check_memory(table, memory, bytes, embq_map_blocks(kind, 0)));
  if (table->map || table->lookups > 0)
    return EMBQ_FAIL_ARGUMENT("the table has a mapping or a lookup already");
  embq_id_map *map = NULL;
  const embq_status status =
      embq_map_open(&map, kind, table->storage.rows,
                    (embq_map_copy){embq_table_device(table), memory, true}, (int64_t)bytes);
  if (status == EMBQ_OK)
    table->map = map;
  else
    embq_map_free(map);
  return status;
}

embq_status embq_table_get_mapping(const embq_table *table, embq_mapping_info *info) {
  EMBQ_REQUIRE(table);
  embq_map_outline outline = {0};
  if (table->map) {
    EMBQ_TRY(lock_mapping(table, EMBQ_TO_READ));
    EMBQ_TRY(unlock_mapping(table, embq_map_describe(table->map, &outline)));
  }
  const int64_t blocks = table->map ? table->map->blocks : 0;
  const embq_mapping_info ours = {.kind = outline.rules.kind,
                                  .unknown = outline.rules.unknown,
                                  .unknown_row = outline.rules.unknown_row,
                                  .count = outline.count,
                                  .capacity = outline.capacity,
                                  .memory_bytes = blocks * (int64_t)sizeof(embq_map_block),
                                  .has_entries = blocks > 0};
  return embq_struct_write(info, &ours, sizeof ours, "info");
}

static embq_status check_output(const embq_view *view, const char *what, int64_t count) {
  embq_view checked;
  EMBQ_TRY(embq_check_vector(view, what, 1 << EMBQ_DTYPE_I64, &checked));
  EMBQ_TRY(embq_check_on(view, what, embq_cpu(), "a mapping's output"));
  return view->rows >= count
             ? EMBQ_OK
             : EMBQ_FAIL_ARGUMENT("%s has room for %" PRId64 " entries, but there are %" PRId64,
                                  what, view->rows, count);
}

static embq_status export_entries(const embq_table *table, embq_pairs *entries,
                                  const embq_view *keys, const embq_view *rows) {
  if (!embq_kind_has_entries(kind_of(table->map)))
    return EMBQ_FAIL_ARGUMENT("it has %s, and so neither keys nor an array",
                              embq_describe_mapping(kind_of(table->map)));
  EMBQ_TRY(lock_mapping(table, EMBQ_TO_READ));
  const embq_status status = embq_map_fetch(table->map);
  EMBQ_TRY(unlock_mapping(table, status == EMBQ_OK ? embq_map_list(table->map, entries) : status));
  if (keys)
    EMBQ_TRY(check_output(keys, "keys", entries->count));
  if (rows)
    EMBQ_TRY(check_output(rows, "rows", entries->count));
  for (int64_t index = 0; keys && index < entries->count; index++)
    ((int64_t *)keys->data)[index] = entries->items[index].key;
  for (int64_t index = 0; rows && index < entries->count; index++)
    ((int64_t *)rows->data)[index] = entries->items[index].value;
  return EMBQ_OK;
}

embq_status embq_table_export_mapping(const embq_table *table, const embq_view *keys,
                                      const embq_view *rows, int64_t *count) {
  EMBQ_REQUIRE(table);
  EMBQ_REQUIRE(count);
  embq_pairs entries = {0};
  const embq_status status = export_entries(table, &entries, keys, rows);
  *count = entries.count;
  embq_pairs_free(&entries);
  return embq_in_operation(status, "list the mapping of", embq_table_label(table));
}

static embq_status find_rows(const embq_table *table, const embq_view *ids, int64_t **found,
                             const embq_view *rows, void *stream) {
  embq_view checked;
  EMBQ_TRY(embq_check_vector(ids, "ids", EMBQ_ANY_INDEX, &checked));
  EMBQ_TRY(check_output(rows, "rows", ids->rows));
  EMBQ_TRY(embq_fetch_indexes(&checked, found, stream));
  if (table->map) {
    EMBQ_TRY(lock_mapping(table, EMBQ_TO_READ));
    const embq_status status = embq_map_fetch(table->map);
    EMBQ_TRY(unlock_mapping(table, status == EMBQ_OK ? embq_map_find(table->map, *found, ids->rows)
                                                     : status));
  }
  for (int64_t index = 0; index < ids->rows; index++) {
    const int64_t row = (*found)[index];
    ((int64_t *)rows->data)[index] = row >= 0 && row < table->storage.rows ? row : EMBQ_NO_ROW;
  }
  return EMBQ_OK;
}

embq_status embq_table_find_rows(const embq_table *table, const embq_view *ids,
                                 const embq_view *rows, void *stream) {
  EMBQ_REQUIRE(table);
  int64_t *found = NULL;
  const embq_status status = find_rows(table, ids, &found, rows, stream);
  free(found);
  return embq_in_operation(status, "find rows", NULL);
}
