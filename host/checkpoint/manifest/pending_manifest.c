#include "host/checkpoint/manifest/pending_manifest.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/format/traits.h"
#include "host/keys/map_changes.h"
#include "host/plan/plan.h"
#include "host/plan/sharding.h"

#include <inttypes.h>
#include <stdlib.h>

embq_status embq_pending_replace_shards(embq_stored_table *table, int64_t count) {
  free(table->shards);
  table->shard_count = 0;
  EMBQ_TRY_ALLOC(table->shards, embq_alloc_array(count, sizeof *table->shards));
  for (; table->shard_count < count; table->shard_count++)
    table->shards[table->shard_count].file_index = table->shard_count;
  return EMBQ_OK;
}

embq_status embq_pending_add_alias(embq_stored_table *table, const char *alias) {
  int64_t capacity = table->alias_count;
  EMBQ_TRY_ALLOC_MORE(table->aliases, table->alias_count + 1, &capacity);
  table->aliases[table->alias_count++] = alias;
  return EMBQ_OK;
}

embq_status embq_pending_add(embq_manifest *pending, const embq_stored_table *table) {
  EMBQ_TRY_ALLOC_MORE(pending->tables, pending->total + 1, &pending->capacity);
  embq_stored_table *copy = &pending->tables[pending->total++];
  pending->count += !table->owner;
  *copy = *table;
  copy->aliases = NULL;
  copy->changed_bands = NULL;
  copy->changed_keys = NULL;
  copy->mapping.tensors = (embq_stored_tensors){0};
  copy->shards = NULL;
  copy->alias_count = copy->shard_count = 0;
  EMBQ_TRY_ALLOC(copy->aliases, embq_alloc_array(table->alias_count, sizeof(const char *)));
  for (; copy->alias_count < table->alias_count; copy->alias_count++)
    copy->aliases[copy->alias_count] = table->aliases[copy->alias_count];
  if (table->is_meta)
    return embq_pending_replace_shards(copy, 0);
  EMBQ_TRY(embq_pending_replace_shards(copy, embq_max(table->shard_count, 1)));
  copy->shards->region = embq_whole(table->rows, table->dim);
  for (int64_t index = 0; index < table->shard_count; index++)
    copy->shards[index].region = table->shards[index].region;
  if (table->shard_count == 1)
    copy->shards->file_index = table->shards->file_index;
  return EMBQ_OK;
}

embq_status embq_outline_pending_mapping(embq_stored_table *table) {
  embq_map_outline *outline = &table->mapping.outline;
  EMBQ_TRY(embq_map_describe(table->mapping.map, outline));
  outline->capacity =
      embq_min(embq_min(outline->capacity, outline->count + table->rows), EMBQ_MAX_KEYS);
  if (outline->rules.kind != EMBQ_MAPPING_KEYS || table->mapping.map->blocks == 0)
    return EMBQ_OK;
  /* An index's room is rounded up to whole buckets. Only more than that was reserved on purpose. */
  int64_t needed;
  EMBQ_TRY(embq_count_key_capacity(table->mapping.map, &needed));
  if (embq_buckets_for(outline->capacity) <= embq_buckets_for(needed))
    outline->capacity = needed;
  return EMBQ_OK;
}

embq_status embq_pending_copy(embq_manifest *pending, const embq_manifest *source) {
  for (int64_t index = 0; index < source->total; index++)
    EMBQ_TRY(embq_pending_add(pending, &source->tables[index]));
  return EMBQ_OK;
}

bool embq_pending_join_columns(embq_stored_table *table) {
  const int64_t count = table->shard_count;
  table->shard_count = 0;
  for (const embq_stored_shard *shard = table->shards; shard < table->shards + count; shard++)
    if (shard->region.first_column == 0)
      table->shards[table->shard_count++].region =
          (embq_region){shard->region.first_row, shard->region.rows, 0, table->dim};
  return table->shard_count < count;
}

static embq_status cut(embq_stored_table *table, const embq_sharding *sharding, int64_t place) {
  EMBQ_TRY(embq_pending_replace_shards(table, embq_shard_count(sharding, table->dim)));
  for (int64_t index = 0; index < table->shard_count; index++) {
    table->shards[index].region = embq_shard_region(sharding, table->rows, table->dim, index);
    table->shards[index].file_index = place + index;
    EMBQ_TRY_AS(embq_check_columns(table->format, table->shards[index].region.columns, table->dim),
                "table '%s'", table->name);
  }
  return EMBQ_OK;
}

static embq_status cut_all(embq_manifest *pending, const embq_sharding *sharding,
                           embq_dealt_table *dealt) {
  for (int64_t index = 0; index < pending->count; index++)
    dealt[index].bytes =
        pending->tables[index].is_meta ? 0 : embq_stored_bytes(&pending->tables[index]);
  EMBQ_TRY(embq_deal_tables(sharding, dealt, pending->count));
  /* A row tensor's columns are not the table's, so it follows only a cut of the rows. */
  const embq_sharding whole = {.kind = EMBQ_SHARD_TABLE, .count = 1};
  for (int64_t index = 0; index < pending->count; index++) {
    embq_stored_table *table = &pending->tables[index];
    if (table->is_meta)
      continue;
    EMBQ_TRY(cut(table, sharding, dealt[index].place));
    for (int64_t tensor = 0; tensor < table->row_tensor_count; tensor++)
      EMBQ_TRY(cut(&pending->tables[table->first_row_tensor + tensor],
                   sharding->kind == EMBQ_SHARD_ROW ? sharding : &whole, dealt[index].place));
  }
  return EMBQ_OK;
}

static embq_status apply_sharding(embq_manifest *pending, const embq_sharding *sharding) {
  embq_sharding ours;
  EMBQ_TRY(embq_read_sharding(sharding, &ours));
  embq_dealt_table *dealt;
  EMBQ_TRY_ALLOC(dealt, embq_alloc_array(pending->count, sizeof *dealt));
  const embq_status status = cut_all(pending, &ours, dealt);
  free(dealt);
  return status;
}

/* A shard goes in its rank's file, or a later one if that has a shard of the table already. */
static embq_status cut_as_planned(embq_stored_table *table, const embq_planned_table *planned,
                                  int32_t ranks) {
  const bool is_whole = table->owner && planned->placement == EMBQ_PLACE_COLUMN;
  EMBQ_TRY(embq_pending_replace_shards(table, is_whole ? 1 : planned->shard_count));
  int64_t *files;
  EMBQ_TRY_ALLOC(files, embq_alloc_array(ranks, sizeof *files));
  for (int64_t index = 0; index < table->shard_count; index++) {
    embq_stored_shard *shard = &table->shards[index];
    const int64_t rank = embq_max(planned->ranks[index], 0);
    shard->region = planned->regions[index];
    shard->region.columns = table->owner ? table->dim : shard->region.columns;
    shard->file_index = rank + ranks * files[rank]++;
  }
  free(files);
  return EMBQ_OK;
}

static embq_status resize(embq_stored_table *table, int64_t rows) {
  if (rows < 0 || rows > embq_most_rows(table))
    return EMBQ_FAIL_ARGUMENT("a table cannot have %" PRId64 " rows", rows);
  const int64_t old_rows = table->rows;
  table->rows = rows;
  if (table->is_meta || rows == old_rows)
    return EMBQ_OK;
  int64_t kept = 0;
  for (int64_t index = 0; index < table->shard_count; index++) {
    embq_stored_shard shard = table->shards[index];
    const int64_t end = embq_end_row(&shard.region);
    if (shard.region.rows == 0 || shard.region.first_row >= rows)
      continue;
    shard.region.rows = (end == old_rows ? rows : embq_min(end, rows)) - shard.region.first_row;
    table->shards[kept++] = shard;
  }
  if (kept == 0)
    table->shards[kept++].region = embq_whole(rows, table->dim);
  table->shard_count = kept;
  return EMBQ_OK;
}

/* It is cut as its table is, as far as its rows go. */
static embq_status cut_remainder(embq_stored_table *remainder, const embq_planned_table *planned,
                                 int32_t ranks) {
  const int64_t rows = remainder->rows;
  EMBQ_TRY(cut_as_planned(remainder, planned, ranks));
  remainder->rows = planned->rows;
  return resize(remainder, rows);
}

static embq_status apply_plan(embq_manifest *pending, const embq_plan *plan) {
  for (embq_stored_table *table = pending->tables; table < pending->tables + pending->count;
       table++) {
    if (table->is_remainder)
      continue;
    const embq_planned_table *planned;
    EMBQ_TRY(embq_plan_find(plan, table->name, table->aliases, table->alias_count, &planned));
    EMBQ_TRY(embq_plan_check_shape(planned, table->format, table->rows, table->dim));
    if (table->is_meta)
      continue;
    EMBQ_TRY(cut_as_planned(table, planned, plan->options.group_ranks));
    embq_stored_table *remainder = embq_remainder_in(pending, table);
    if (remainder && !remainder->is_meta)
      EMBQ_TRY(cut_remainder(remainder, planned, plan->options.group_ranks));
    for (int64_t tensor = 0; tensor < table->row_tensor_count; tensor++)
      EMBQ_TRY(cut_as_planned(&pending->tables[table->first_row_tensor + tensor], planned,
                              plan->options.group_ranks));
  }
  return EMBQ_OK;
}

embq_status embq_pending_lay_out(embq_manifest *pending, const embq_save_options *options) {
  if (options->plan)
    return apply_plan(pending, options->plan);
  return options->sharding ? apply_sharding(pending, options->sharding) : EMBQ_OK;
}

embq_status embq_pending_resize(embq_manifest *pending, int64_t index, int64_t rows) {
  embq_stored_table *table = &pending->tables[index];
  for (int64_t tensor = 0; tensor < table->row_tensor_count; tensor++)
    EMBQ_TRY(resize(&pending->tables[table->first_row_tensor + tensor], rows));
  embq_stored_table *remainder = embq_remainder_in(pending, table);
  if (remainder)
    EMBQ_TRY(
        resize(remainder, remainder->rows == table->rows ? rows : embq_min(remainder->rows, rows)));
  return resize(table, rows);
}

static void drop_rows(embq_stored_table *table) {
  table->is_meta = true;
  table->shard_count = 0;
}

void embq_pending_drop_rows(embq_manifest *pending, int64_t index) {
  embq_stored_table *table = &pending->tables[index];
  drop_rows(table);
  for (int64_t tensor = 0; tensor < table->row_tensor_count; tensor++)
    drop_rows(&pending->tables[table->first_row_tensor + tensor]);
}
