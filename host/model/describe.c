/* From a model to descriptors, and back. */
#include "host/base/address_index.h"
#include "host/base/memory.h"
#include "host/model/model.h"
#include "host/plan/descriptors.h"
#include "host/table/parts.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct description {
  embq_descriptor *items;
  int64_t count;
  embq_address_index addresses;
} description;

static int64_t index_of(const description *out, const embq_table *table) {
  return embq_address_index_find(&out->addresses, table);
}

static embq_descriptor *append(description *out, const embq_table *table, embq_table_kind kind) {
  out->items[out->count] = (embq_descriptor){.kind = kind,
                                             .format = table->storage.shape.format,
                                             .rows = table->storage.rows,
                                             .dim = table->storage.shape.dim};
  return &out->items[out->count++];
}

/* What the table refers to has been added. */
static embq_status add_once(description *out, const embq_table *table) {
  if (index_of(out, table) >= 0)
    return EMBQ_OK;
  const int64_t index = out->count;
  embq_descriptor *descriptor = append(out, table, table->kind);
  descriptor->device = table->device;
  descriptor->home = table->home;
  descriptor->base = table->base ? index_of(out, table->base) : 0;
  descriptor->first_row = table->region.first_row;
  descriptor->first_column = table->region.first_column;
  if (table->kind == EMBQ_TABLE_SHARDED) {
    embq_shard_descriptor *shards;
    EMBQ_TRY(embq_descriptors_add_shards(out->items, index, table->part_count, &shards));
    for (const embq_part *part = table->parts; part < table->parts + table->part_count; part++)
      *shards++ = (embq_shard_descriptor){index_of(out, part->dense), part->place.first_row,
                                          part->place.first_column};
  }
  return embq_address_index_add(&out->addresses, table, index);
}

static embq_status add_entry(description *out, const embq_model_entry *entry) {
  const embq_table *table = entry->table;
  const embq_table *root = embq_table_root(table);
  if (index_of(out, table) >= 0) {
    append(out, table, EMBQ_TABLE_ALIAS)->base = index_of(out, table);
  } else {
    for (int64_t index = 0; index < root->part_count; index++)
      EMBQ_TRY(add_once(out, root->parts[index].dense));
    EMBQ_TRY(add_once(out, root));
    EMBQ_TRY(add_once(out, table));
  }
  return embq_descriptors_set_name(out->items, out->count - 1, entry->name);
}

static embq_status describe(description *out, const embq_model *model) {
  EMBQ_REQUIRE(model);
  int64_t most = 0;
  for (int64_t index = 0; index < model->count; index++)
    most += embq_table_root(model->entries[index].table)->part_count + 2;
  EMBQ_TRY(embq_descriptors_alloc(most, &out->items));
  for (int64_t index = 0; index < model->count; index++)
    EMBQ_TRY(add_entry(out, &model->entries[index]));
  return EMBQ_OK;
}

embq_status embq_model_describe(const embq_model *model, embq_descriptor **descriptors,
                                int64_t *count) {
  EMBQ_REQUIRE(descriptors);
  *descriptors = NULL;
  EMBQ_REQUIRE(count);
  description out = {0};
  const embq_status status = describe(&out, model);
  embq_address_index_free(&out.addresses);
  *count = status == EMBQ_OK ? out.count : 0;
  if (status == EMBQ_OK)
    *descriptors = out.items;
  else
    embq_descriptors_free(out.items);
  return embq_in_operation(status, "describe", NULL);
}

static embq_status rebuild_dense(embq_table **table, const embq_descriptor *descriptor,
                                 const embq_device *override) {
  embq_table_options options = {.struct_size = sizeof options,
                                .format = descriptor->format,
                                .device = override ? *override : descriptor->device,
                                .name = descriptor->name};
  if (embq_is_meta(options.device))
    options.home = embq_is_meta(descriptor->device) ? descriptor->home : descriptor->device;
  return embq_table_create(table, descriptor->rows, descriptor->dim, &options, EMBQ_OWN_STREAM);
}

static embq_status rebuild_sharded(embq_table **table, const embq_descriptor *descriptor,
                                   embq_table *const *built) {
  embq_shard *shards;
  EMBQ_TRY_ALLOC(shards, embq_alloc_array(descriptor->shard_count, sizeof *shards));
  for (int64_t index = 0; index < descriptor->shard_count; index++) {
    const embq_shard_descriptor *shard = &descriptor->shards[index];
    shards[index] = (embq_shard){built[shard->table], shard->first_row, shard->first_column};
  }
  const embq_status status =
      embq_table_join(table, shards, descriptor->shard_count, descriptor->name);
  free(shards);
  return status;
}

static embq_status rebuild_one(embq_table **table, const embq_descriptor *descriptor,
                               embq_table *const *built, const embq_device *override) {
  const embq_region region = {descriptor->first_row, descriptor->rows, descriptor->first_column,
                              descriptor->dim};
  if (descriptor->kind == EMBQ_TABLE_DENSE)
    EMBQ_TRY(rebuild_dense(table, descriptor, override));
  else if (descriptor->kind == EMBQ_TABLE_SHARDED)
    EMBQ_TRY(rebuild_sharded(table, descriptor, built));
  else if (descriptor->kind == EMBQ_TABLE_VIEW)
    EMBQ_TRY(embq_table_view(table, built[descriptor->base], &region));
  else
    *table = embq_table_retain(built[descriptor->base]);
  if (embq_table_has_shape(*table, descriptor->format, descriptor->rows, descriptor->dim))
    return EMBQ_OK;
  return EMBQ_FAIL_ARGUMENT(
      "it says %s, but what it refers to makes %s",
      embq_shape_to_text(descriptor->format, descriptor->rows, descriptor->dim).text,
      embq_table_to_text(*table).text);
}

static embq_status rebuild(embq_model **model, const embq_descriptor *descriptors, int64_t count,
                           const embq_device *override, embq_table **built) {
  EMBQ_TRY(embq_model_create(model, NULL, 0));
  for (int64_t index = 0; index < count; index++) {
    const embq_descriptor *descriptor = &descriptors[index];
    EMBQ_TRY_AS(rebuild_one(&built[index], descriptor, built, override), "descriptor %" PRId64,
                index);
    if (descriptor->name)
      EMBQ_TRY(embq_model_add(*model, descriptor->name, built[index]));
  }
  return EMBQ_OK;
}

embq_status embq_model_rebuild(embq_model **model, const embq_descriptor *descriptors,
                               int64_t count, const embq_device *device) {
  EMBQ_REQUIRE(model);
  *model = NULL;
  EMBQ_TRY_AS(embq_check_descriptors(descriptors, count), "rebuild");
  embq_table **built;
  EMBQ_TRY_ALLOC(built, embq_alloc_array(count, sizeof(embq_table *)));
  const embq_status status = rebuild(model, descriptors, count, device, built);
  for (int64_t index = 0; index < count; index++)
    embq_table_free(built[index]);
  free(built);
  return embq_in_operation(embq_model_keep_if_ok(model, status), "rebuild", NULL);
}
