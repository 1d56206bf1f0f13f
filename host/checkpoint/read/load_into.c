/* Each dense table is claimed by the first name that reaches it, and is filled from there. What
 * other names and views would give it is only compared with that. */
#include "host/base/address_index.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/base/wording.h"
#include "host/checkpoint/read/load.h"
#include "host/checkpoint/read/load_optimizer.h"
#include "host/checkpoint/read/mapped_files.h"
#include "host/checkpoint/read/stored_mapping.h"
#include "host/checkpoint/read/stored_source.h"
#include "host/format/traits.h"
#include "host/plan/plan.h"
#include "host/table/parts.h"
#include "host/table/replace_rows.h"
#include "host/table/table_mapping.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct claim {
  const char *name;
  embq_stored_source *source;
  embq_region region; /* of the source */
} claim;

typedef struct loading {
  const embq_checkpoint *checkpoint;
  const embq_load_options *options;
  embq_stored_source *sources; /* for each stored table that is wanted */
  int64_t source_count;
  embq_address_index wanted_tables;
  claim *claims;
  int64_t claim_count;
  int64_t claim_capacity;
  embq_address_index claimed; /* by the address of the dense table */
  embq_address_index mapped;  /* the stored table whose mapping each table takes */
  embq_replacement replacement;
  bool only_checks;
} loading;

embq_status embq_read_load_options(const embq_load_options *options, embq_load_options *ours) {
  EMBQ_TRY(embq_struct_read(ours, sizeof *ours, options, "options"));
  EMBQ_TRY_FLAGS(ours->flags, 2 * EMBQ_LOAD_ROWS_ONLY - 1);
  if (ours->flags & EMBQ_LOAD_UNVERIFIED && !(ours->flags & EMBQ_LOAD_MAP))
    return EMBQ_FAIL_ARGUMENT("EMBQ_LOAD_UNVERIFIED is only for EMBQ_LOAD_MAP");
  if (ours->flags & EMBQ_LOAD_COPY_ON_WRITE && !(ours->flags & EMBQ_LOAD_MAP))
    return EMBQ_FAIL_ARGUMENT("EMBQ_LOAD_COPY_ON_WRITE is only for EMBQ_LOAD_MAP");
  if (ours->sharding && ours->device.kind != EMBQ_DEVICE_UNSET)
    return EMBQ_FAIL_ARGUMENT("options.device and options.sharding are both set");
  if (ours->plan && (ours->sharding || ours->region))
    return EMBQ_FAIL_ARGUMENT("options.plan does not go with options.sharding or options.region");
  EMBQ_TRY(embq_check_optimizer_list(ours->optimizers, ours->optimizer_count));
  if (ours->plan)
    EMBQ_TRY(embq_plan_check_rank(ours->plan, ours->rank));
  else if (ours->rank)
    return EMBQ_FAIL_ARGUMENT("there is a rank, but no plan");
  ours->device = embq_device_or(ours->device, embq_cpu());
  const embq_backend *backend;
  EMBQ_TRY(embq_find_backend(ours->device, &backend));
  return embq_check_fill(ours->fill);
}

embq_status embq_wanted_region(const embq_stored_table *stored, const embq_load_options *options,
                               embq_region *region) {
  *region = options->region ? *options->region : embq_whole(stored->rows, stored->dim);
  if (embq_check_region(region, embq_most_rows(stored), stored->dim) != EMBQ_OK ||
      !(options->flags & EMBQ_LOAD_GROW))
    EMBQ_TRY(embq_check_region(region, stored->rows, stored->dim));
  return embq_check_columns(stored->format, region->columns, stored->dim);
}

/* Makes the region as large as the table, if that was asked for. */
static embq_status fit_region(const embq_table *table, embq_format format, uint64_t flags,
                              embq_region *region) {
  const int64_t rows = table->storage.rows;
  if (!embq_table_has_size(table))
    return EMBQ_OK;
  const bool only_rows_differ = embq_table_has_shape(table, format, rows, region->columns);
  const uint64_t needed = rows > region->rows   ? EMBQ_LOAD_GROW
                          : rows < region->rows ? EMBQ_LOAD_TRUNCATE
                                                : 0;
  if (!only_rows_differ || (needed & ~flags))
    return EMBQ_FAIL_ARGUMENT(
        "the checkpoint has %s, but the table is %s%s",
        embq_shape_to_text(format, region->rows, region->columns).text,
        embq_table_to_text(table).text,
        !only_rows_differ ? ""
        : needed == EMBQ_LOAD_GROW
            ? embq_worded("; EMBQ_LOAD_GROW would add rows", "; --grow would add rows",
                          "; grow=True would add rows")
            : embq_worded("; EMBQ_LOAD_TRUNCATE would drop rows", "; --truncate would drop rows",
                          "; truncate=True would drop rows"));
  region->rows = rows;
  return EMBQ_OK;
}

/* Where a dense table goes if the checkpoint has rows for it. */
static embq_device destination(const loading *load, const embq_table *dense) {
  if (!embq_is_meta(dense->device) || !(load->options->flags & EMBQ_LOAD_MATERIALIZE))
    return dense->device;
  return embq_device_or(dense->home, load->options->device);
}

static embq_status grow_if_needed(const loading *load, const claim *wanted) {
  const bool passes_end =
      wanted->region.rows > 0 && embq_end_row(&wanted->region) > wanted->source->table->rows;
  return passes_end ? embq_stored_source_grow(wanted->source, load->options->fill) : EMBQ_OK;
}

static embq_status add_claim(loading *load, embq_table *dense, const claim *wanted) {
  EMBQ_TRY_ALLOC_MORE(load->claims, load->claim_count + 1, &load->claim_capacity);
  load->claims[load->claim_count] = *wanted;
  EMBQ_TRY(embq_address_index_add(&load->claimed, dense, load->claim_count++));
  if (load->only_checks)
    return EMBQ_OK;
  const embq_stored_table *stored = wanted->source->table;
  if (!embq_is_meta(dense->device))
    EMBQ_TRY_AS(embq_check_stored_rows(stored), "it cannot be loaded onto %s",
                embq_device_to_name(dense->device).text);
  const embq_device device = stored->is_meta ? embq_meta() : destination(load, dense);
  EMBQ_TRY(embq_device_check(device));
  if (!embq_is_meta(device) && load->options->flags & EMBQ_LOAD_MAP && wanted->region.rows > 0)
    return embq_map_table(dense, device, load->checkpoint, stored, &wanted->region,
                          load->options->flags);
  if (!embq_is_meta(device))
    EMBQ_TRY(grow_if_needed(load, wanted));
  const embq_transfer transfer = embq_stored_transfer(wanted->source, &wanted->region, dense);
  return embq_replacement_add(&load->replacement, &transfer, device);
}

static embq_status check_agreement(const loading *load, const embq_part *part, const claim *first,
                                   const claim *wanted) {
  embq_region given = embq_shift(first->region, part->first_row, part->first_column);
  if (embq_table_has_size(part->dense)) {
    given.rows = part->place.rows;
    given.columns = part->place.columns;
  }
  const embq_stored_table *a = first->source->table;
  const embq_stored_table *b = wanted->source->table;
  if (a->format != b->format || given.rows != wanted->region.rows ||
      given.columns != wanted->region.columns)
    return EMBQ_FAIL_ARGUMENT(
        "it is tied to '%s', but the checkpoint has %s for that and %s for it", first->name,
        embq_shape_to_text(a->format, a->rows, a->dim).text,
        embq_shape_to_text(b->format, b->rows, b->dim).text);
  if ((a == b && embq_same_region(&given, &wanted->region)) || (a->is_meta && b->is_meta) ||
      embq_is_meta(destination(load, part->dense)))
    return EMBQ_OK;
  int64_t row = 0;
  if (!a->is_meta && !b->is_meta) {
    EMBQ_TRY(grow_if_needed(load, wanted));
    EMBQ_TRY(embq_compare_stored(first->source, &given, wanted->source, &wanted->region, &row));
  }
  if (row >= 0)
    return EMBQ_FAIL(EMBQ_ERROR_VALUE,
                     "it is tied to '%s', but the checkpoint gives them different values in row "
                     "%" PRId64,
                     first->name, part->place.first_row + row);
  return EMBQ_OK;
}

static embq_status find_source(loading *load, const embq_stored_table *stored,
                               embq_stored_source **source) {
  int64_t index = embq_address_index_find(&load->wanted_tables, stored);
  if (index < 0) {
    index = load->source_count++;
    load->sources[index] = (embq_stored_source){.checkpoint = load->checkpoint, .table = stored};
    EMBQ_TRY(embq_address_index_add(&load->wanted_tables, stored, index));
  }
  *source = &load->sources[index];
  return EMBQ_OK;
}

/* A rank needs a mapping's entries even for a table of which it holds no row. */
static bool wants_entries(const loading *load, const embq_table *table) {
  bool wants = table->is_planned || (table->map && table->map->blocks > 0) ||
               (table->kind == EMBQ_TABLE_SHARDED && !load->options->sharding);
  for (int64_t index = 0; index < table->part_count; index++)
    wants |= !embq_is_meta(destination(load, table->parts[index].dense));
  return wants;
}

static embq_status load_mapping(loading *load, embq_table *table, const embq_stored_table *stored,
                                const embq_region *region) {
  const embq_stored_table *tables = load->checkpoint->manifest.tables;
  const embq_stored_mapping *mapping = &stored->mapping;
  const int64_t earlier = embq_address_index_find(&load->mapped, table);
  if (earlier >= 0) {
    const embq_stored_table *first = &tables[earlier];
    const bool is_same = embq_same_rules(&first->mapping.outline.rules, &mapping->outline.rules) &&
                         first->mapping.tensors.hash == mapping->tensors.hash &&
                         !first->changed_keys && !stored->changed_keys;
    return first == stored || is_same
               ? EMBQ_OK
               : EMBQ_FAIL(EMBQ_ERROR_VALUE,
                           "it is tied to '%s', but the checkpoint gives them different mappings",
                           first->name);
  }
  EMBQ_TRY(embq_address_index_add(&load->mapped, table, stored - tables));
  if (load->only_checks)
    return EMBQ_OK;
  if (load->options->region && (region->first_row > 0 || region->rows < stored->rows))
    return embq_check_needs_no_mapping(table, "a part of a stored table");
  if (mapping->outline.rules.kind == EMBQ_MAPPING_NONE)
    return embq_check_needs_no_mapping(table, "the stored table");
  embq_id_map *map;
  const embq_status status = embq_read_mapping(&map, load->checkpoint, stored, region->rows,
                                               wants_entries(load, table), NULL);
  if (status == EMBQ_OK)
    return embq_replacement_add_map(&load->replacement, table, map);
  embq_map_free(map);
  return status;
}

static embq_status load_entry(loading *load, const embq_model_entry *entry,
                              const embq_stored_table *stored) {
  const embq_table *table = entry->table;
  embq_stored_source *source;
  EMBQ_TRY(find_source(load, stored, &source));
  embq_region region;
  EMBQ_TRY(embq_wanted_region(stored, load->options, &region));
  if (embq_end_row(&region) < stored->rows && table->storage.rows > region.rows)
    return EMBQ_FAIL_ARGUMENT("options.region has %" PRId64 " rows, but the table is %s, and only "
                              "a region that reaches the last stored row can grow",
                              region.rows, embq_table_to_text(table).text);
  EMBQ_TRY(fit_region(table, stored->format, load->options->flags, &region));
  for (const embq_part *part = table->parts; part < table->parts + table->part_count; part++) {
    const claim wanted = {entry->name, source,
                          embq_table_has_size(table)
                              ? embq_shift(part->place, region.first_row, region.first_column)
                              : region};
    const int64_t first = embq_address_index_find(&load->claimed, part->dense);
    if (first >= 0) {
      EMBQ_TRY(check_agreement(load, part, &load->claims[first], &wanted));
    } else {
      EMBQ_TRY(embq_check_writable(table->base ? table : part->dense));
      EMBQ_TRY(add_claim(load, part->dense, &wanted));
    }
  }
  return table->kind == EMBQ_TABLE_VIEW || load->options->flags & EMBQ_LOAD_ROWS_ONLY
             ? EMBQ_OK
             : load_mapping(load, entry->table, stored, &region);
}

static bool is_all_claimed(const loading *load, const embq_table *table) {
  for (int64_t index = 0; index < table->part_count; index++)
    if (embq_address_index_find(&load->claimed, table->parts[index].dense) < 0)
      return false;
  return true;
}

static embq_status load_all(loading *load, const embq_model_entry *entries, int64_t count) {
  const embq_manifest *manifest = &load->checkpoint->manifest;
  EMBQ_TRY_ALLOC(load->sources, embq_alloc_array(count, sizeof *load->sources));
  for (int views = 0; views <= 1; views++) {
    for (const embq_model_entry *entry = entries; entry < entries + count; entry++) {
      const int64_t index = embq_name_index_find(&manifest->names, entry->name);
      if (index >= 0 && (entry->table->kind == EMBQ_TABLE_VIEW) == views)
        EMBQ_TRY_AS(load_entry(load, entry, &manifest->tables[index]), "table '%s'", entry->name);
    }
  }
  for (const embq_model_entry *entry = entries; entry < entries + count; entry++) {
    const embq_stored_table *absent;
    if (!is_all_claimed(load, entry->table))
      EMBQ_TRY(embq_checkpoint_find(load->checkpoint, entry->name, &absent));
  }
  return load->only_checks ? EMBQ_OK : embq_replacement_run(&load->replacement);
}

static embq_status load_and_free(loading load, const embq_model_entry *entries, int64_t count) {
  if (count == 0)
    return EMBQ_OK;
  const embq_status status = load_all(&load, entries, count);
  embq_replacement_free(&load.replacement);
  for (int64_t index = 0; index < load.source_count; index++)
    free(load.sources[index].new_row);
  free(load.sources);
  free(load.claims);
  embq_address_index_free(&load.wanted_tables);
  embq_address_index_free(&load.claimed);
  embq_address_index_free(&load.mapped);
  return status;
}

embq_status embq_load_entries(const embq_model_entry *entries, int64_t count,
                              const embq_checkpoint *checkpoint, const embq_load_options *options) {
  const loading load = {checkpoint, options,
                        .replacement = {.in_place = options->flags & EMBQ_LOAD_IN_PLACE,
                                        .bind = options->flags & EMBQ_LOAD_BIND,
                                        .is_load = true}};
  return load_and_free(load, entries, count);
}

embq_status embq_check_ties(const embq_model *model, const embq_checkpoint *checkpoint,
                            bool rows_only) {
  const embq_load_options options = {.flags = rows_only ? EMBQ_LOAD_ROWS_ONLY : 0};
  return load_and_free((loading){checkpoint, &options, .only_checks = true}, model->entries,
                       model->count);
}

static embq_status read_optimizers(const embq_model *model, const embq_checkpoint *checkpoint,
                                   const embq_load_options *options, bool stores) {
  for (int64_t index = 0; index < options->optimizer_count; index++)
    EMBQ_TRY(
        embq_read_optimizer(options->optimizers[index], checkpoint, model, options->flags, stores));
  return EMBQ_OK;
}

/* `model` is NULL for one table. */
static embq_status load_into(const embq_model_entry *entries, int64_t count,
                             const embq_model *model, const embq_checkpoint *checkpoint,
                             const embq_load_options *options) {
  EMBQ_REQUIRE(checkpoint);
  embq_load_options ours;
  EMBQ_TRY(embq_read_load_options(options, &ours));
  if (ours.sharding || ours.plan || ours.hot_bytes || ours.flags & EMBQ_LOAD_MAP)
    return EMBQ_FAIL_ARGUMENT("%s is only for new tables", ours.sharding    ? "options.sharding"
                                                           : ours.plan      ? "options.plan"
                                                           : ours.hot_bytes ? "options.hot_bytes"
                                                                            : "EMBQ_LOAD_MAP");
  if (ours.region && model)
    return EMBQ_FAIL_ARGUMENT("options.region is only for one table");
  if (ours.optimizer_count && !model)
    return EMBQ_FAIL_ARGUMENT("options.optimizers are only for embq_model_load_into");
  EMBQ_TRY(read_optimizers(model, checkpoint, &ours, false));
  EMBQ_TRY(embq_load_entries(entries, count, checkpoint, &ours));
  return read_optimizers(model, checkpoint, &ours, true);
}

embq_status embq_table_load_into(embq_table *table, const embq_checkpoint *checkpoint,
                                 const char *name, const embq_load_options *options) {
  EMBQ_REQUIRE(table);
  EMBQ_REQUIRE(name);
  const embq_model_entry entry = {(char *)name, .table = table};
  return embq_in_operation(load_into(&entry, 1, NULL, checkpoint, options), "load", NULL);
}

embq_status embq_model_load_into(embq_model *model, const embq_checkpoint *checkpoint,
                                 const embq_load_options *options) {
  EMBQ_REQUIRE(model);
  return embq_in_operation(load_into(model->entries, model->count, model, checkpoint, options),
                           "load", NULL);
}
