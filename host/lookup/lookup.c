/* Preparing a lookup: checking its features, and listing its stages. */
#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/base/wording.h"
#include "host/comm/communicator.h"
#include "host/lookup/planes.h"
#include "host/lookup/resolve_stage.h"
#include "host/lookup/sharded_lookup.h"

#include <inttypes.h>
#include <stdlib.h>

static bool is_in_cpu_row_shards(const embq_table *table) {
  for (int64_t index = 0; index < table->part_count; index++)
    if (table->parts[index].place.rows > 0 &&
        (table->parts[index].place.columns != table->storage.shape.dim ||
         table->parts[index].dense->device.kind != EMBQ_DEVICE_CPU))
      return false;
  return table->kind == EMBQ_TABLE_SHARDED;
}

/* That of a table which check_table has passed. */
static embq_device device_of(const embq_table *table) {
  return embq_is_in_one_piece(table) ? table->parts->dense->device : embq_cpu();
}

static embq_status list_row_shards(embq_feature_spec *feature, const embq_table *table) {
  EMBQ_TRY_ALLOC(feature->shards, embq_alloc_array(table->part_count, sizeof *feature->shards));
  for (const embq_part *part = table->parts; part < table->parts + table->part_count; part++) {
    uint8_t *memory = part->dense->storage.memory;
    if (part->place.rows == 0)
      continue;
    if (feature->shard_count == 0 || (uintptr_t)memory < (uintptr_t)feature->table.memory)
      feature->table.memory = memory;
    feature->shards[feature->shard_count++] = (embq_row_shard){part->place.first_row, memory};
  }
  return EMBQ_OK;
}

static embq_status check_table(const embq_table *table) {
  if (!embq_is_in_one_piece(table) && !is_in_cpu_row_shards(table))
    return EMBQ_FAIL_ARGUMENT("it is %s, and a lookup with no communicator takes a dense table or "
                              "row shards on cpu; %s makes one",
                              table->kind == EMBQ_TABLE_VIEW ? "a view" : "sharded",
                              embq_worded("embq_table_to", "'embq reshard'", "Table.to"));
  if (embq_is_meta(device_of(table)))
    return EMBQ_FAIL_ARGUMENT("it is on meta, which holds no values to look up");
  return embq_check_has_size(table);
}

/* A sharded lookup holds its tables to the plan instead. */
static embq_status check_feature(const embq_lookup *lookup, const embq_feature *feature,
                                 bool is_sharded) {
  if (!feature->table)
    return EMBQ_FAIL_ARGUMENT("its table is NULL");
  if (!is_sharded)
    EMBQ_TRY(embq_in_operation(check_table(feature->table), "table", feature->table->name));
  if ((unsigned)feature->pooling > EMBQ_POOLING_NONE)
    return EMBQ_FAIL_ARGUMENT("%d is not an embq_pooling", (int)feature->pooling);
  if (!(feature->ids_per_bag >= 0 && feature->ids_per_bag <= EMBQ_MAX_BATCH_LENGTH))
    return EMBQ_FAIL_ARGUMENT("ids_per_bag is %g", feature->ids_per_bag);
  if (feature->padding_id != 0 && !feature->has_padding_id)
    return EMBQ_FAIL_ARGUMENT("padding_id is set, but has_padding_id is not");
  if (lookup->spec.feature_count == 0)
    return EMBQ_OK;
  if (!is_sharded && !embq_same_device(device_of(feature->table), lookup->rules.device))
    return EMBQ_FAIL_ARGUMENT("its table is on %s, but that of feature 0 is on %s",
                              embq_device_to_name(device_of(feature->table)).text,
                              embq_device_to_name(lookup->rules.device).text);
  if ((feature->pooling != EMBQ_POOLING_NONE) != lookup->spec.pooled)
    return EMBQ_FAIL_ARGUMENT("features with and without pooling cannot share a lookup");
  if (!lookup->spec.pooled && feature->table->storage.shape.dim != lookup->spec.output_columns)
    return EMBQ_FAIL_ARGUMENT("its dim is %d, but with no pooling all must have dim %" PRId64,
                              feature->table->storage.shape.dim, lookup->spec.output_columns);
  return EMBQ_OK;
}

static embq_status add_feature(embq_lookup *lookup, const void *theirs, size_t stride,
                               bool is_sharded) {
  embq_feature feature;
  EMBQ_TRY(embq_struct_read(&feature, sizeof feature, theirs, "embq_feature"));
  if (feature.struct_size != stride)
    return EMBQ_FAIL_ARGUMENT("its struct_size is %zu, but that of feature 0 is %zu",
                              feature.struct_size, stride);
  EMBQ_TRY(check_feature(lookup, &feature, is_sharded));
  embq_lookup_spec *spec = &lookup->spec;
  const int64_t index = spec->feature_count++;
  spec->pooled = feature.pooling != EMBQ_POOLING_NONE;
  spec->features[index] = (embq_feature_spec){
      .table = feature.table->storage,
      .pooling = feature.pooling,
      .has_padding_id = feature.has_padding_id,
      .padding_id = feature.padding_id,
      .ids_per_bag = feature.ids_per_bag,
      .place = {(int32_t)index, INT32_MAX,
                .first_column = spec->pooled ? (uint32_t)spec->output_columns : 0},
      .index = (int32_t)index};
  spec->output_columns =
      spec->features[index].place.first_column + feature.table->storage.shape.dim;
  lookup->features[index] = feature;
  embq_table_retain(feature.table)->lookups++;
  if (lookup->rules.weightless_feature < 0 &&
      (feature.pooling == EMBQ_POOLING_MAX || !spec->pooled))
    lookup->rules.weightless_feature = index;
  if (is_sharded)
    return EMBQ_OK;
  lookup->rules.device = device_of(feature.table);
  if (embq_is_in_one_piece(feature.table))
    spec->features[index].table = feature.table->parts->dense->storage;
  else
    EMBQ_TRY(list_row_shards(&spec->features[index], feature.table));
  return embq_lock_set_add(&lookup->locks, feature.table, EMBQ_TO_READ);
}

/* A rank may hold no shard. */
static embq_status check_has_pages(const embq_lookup *lookup, bool is_sharded) {
  bool is_mapped = is_sharded && lookup->rules.device.kind == EMBQ_DEVICE_CPU;
  for (int64_t index = 0; index < lookup->locks.count; index++)
    is_mapped |= lookup->locks.items[index].dense->storage.memory_kind == EMBQ_MEMORY_MAPPED;
  return is_mapped
             ? EMBQ_OK
             : EMBQ_FAIL_ARGUMENT(
                   "%s", embq_worded("EMBQ_LOOKUP_PREFETCH_PAGES needs a table from EMBQ_LOAD_MAP",
                                     "--prefetch needs --map",
                                     "prefetch=True needs a table that was loaded with mmap=True"));
}

static embq_status add_features(embq_lookup *lookup, const embq_feature *features, int64_t count,
                                const embq_lookup_options *options) {
  EMBQ_TRY_FLAGS(options->flags,
                 EMBQ_LOOKUP_TOLERATE_BAD_IDS | EMBQ_LOOKUP_WEIGHTED | EMBQ_LOOKUP_PREFETCH_PAGES);
  if (count < 1 || count > EMBQ_MAX_FEATURES)
    return EMBQ_FAIL_ARGUMENT("a lookup has 1 to %d features, not %" PRId64, EMBQ_MAX_FEATURES,
                              count);
  EMBQ_REQUIRE(features);
  lookup->spec.tolerate_bad_ids = options->flags & EMBQ_LOOKUP_TOLERATE_BAD_IDS;
  lookup->rules =
      (embq_batch_rules){.spec = &lookup->spec, .output_name = "output", .weightless_feature = -1};
  if (options->communicator)
    lookup->rules.device = options->communicator->transport.device;
  EMBQ_TRY_ALLOC(lookup->spec.features, embq_alloc_array(count, sizeof(embq_feature_spec)));
  EMBQ_TRY_ALLOC(lookup->features, embq_alloc_array(count, sizeof *lookup->features));
  /* The caller's embq_feature may be older or newer than ours. */
  const size_t stride = features->struct_size;
  for (int64_t index = 0; index < count; index++)
    EMBQ_TRY_AS(add_feature(lookup, (const char *)features + (size_t)index * stride, stride,
                            options->communicator),
                "feature %" PRId64, index);
  lookup->spec.prefetches_pages = options->flags & EMBQ_LOOKUP_PREFETCH_PAGES;
  if (lookup->spec.prefetches_pages)
    EMBQ_TRY(check_has_pages(lookup, options->communicator));
  return embq_prepare_resolving(lookup, options->plan);
}

static embq_status prepare(embq_lookup **made, const embq_feature *features, int64_t count,
                           const embq_lookup_options *options) {
  embq_lookup_options ours;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, options, "options"));
  embq_lookup *lookup = *made = embq_alloc_array(1, sizeof *lookup);
  const embq_status status =
      lookup ? add_features(lookup, features, count, &ours) : EMBQ_ERROR_MEMORY;
  if (ours.communicator)
    return embq_sharded_create(lookup, &ours, status);
  if (ours.plan)
    return EMBQ_FAIL_ARGUMENT("there is a plan, but no communicator");
  EMBQ_TRY(status);
  embq_lock_set_sort(&lookup->locks);
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, lookup->rules.device, EMBQ_OWN_STREAM));
  embq_add_stage(lookup, &embq_values_stage, NULL);
  embq_add_stage(lookup, &embq_uneven_stage, NULL);
  embq_add_resolve_stage(lookup);
  embq_add_stage(lookup, &embq_pool_stage, NULL);
  const embq_status added = embq_finish_resolve_stage(lookup, &lookup->spec, &scope);
  return embq_leave(
      &scope, added == EMBQ_OK ? embq_create_backend_state(lookup, &lookup->spec, &scope) : added);
}

embq_status embq_lookup_create(embq_lookup **lookup, const embq_feature *features, int64_t count,
                               const embq_lookup_options *options) {
  EMBQ_REQUIRE(lookup);
  *lookup = NULL;
  const embq_status status = prepare(lookup, features, count, options);
  if (status != EMBQ_OK) {
    embq_lookup_free(*lookup);
    *lookup = NULL;
  }
  return embq_in_operation(status, "create lookup", NULL);
}

static bool free_on_device(const embq_lookup *lookup, const embq_scope *scope) {
  for (const embq_stage *stage = lookup->stages; stage->kind; stage++)
    if (stage->kind->free && !stage->kind->free(stage, scope))
      return false;
  if (lookup->state)
    scope->backend->lookup->free(lookup->state);
  return true;
}

void embq_lookup_free(embq_lookup *lookup) {
  if (!lookup || atomic_fetch_sub(&lookup->borrowers, 1) > 0)
    return;
  embq_scope scope;
  if (lookup->stages->kind &&
      embq_enter(&scope, lookup->rules.device, EMBQ_OWN_STREAM) == EMBQ_OK) {
    const bool is_stuck = !free_on_device(lookup, &scope);
    (void)embq_leave(&scope, EMBQ_OK);
    if (is_stuck)
      return;
  }
  for (int64_t index = 0; index < lookup->spec.feature_count; index++) {
    lookup->features[index].table->lookups--;
    embq_table_free(lookup->features[index].table);
    free(lookup->spec.features[index].shards);
  }
  embq_lock_set_free(&lookup->locks);
  embq_plan_free(lookup->plan);
  free(lookup->features);
  free(lookup->resolved);
  free(lookup->spec.features);
  free(lookup);
}
