/* New tables are laid out on meta, each shard with its home, and then materialized. */
#include "host/base/memory.h"
#include "host/checkpoint/read/hot_budget.h"
#include "host/checkpoint/read/load.h"
#include "host/checkpoint/read/mapped_files.h"
#include "host/model/placing.h"
#include "host/table/shards.h"

#include <stdlib.h>

typedef struct new_load {
  embq_load_options options;
  embq_device device;
  embq_sharding sharding;
  bool keeps_row_shards; /* since it maps them */
} new_load;

static embq_status read_options(new_load *load, const embq_checkpoint *checkpoint,
                                const embq_load_options *options) {
  EMBQ_REQUIRE(checkpoint);
  EMBQ_TRY(embq_read_load_options(options, &load->options));
  if (load->options.optimizer_count)
    return EMBQ_FAIL_ARGUMENT("options.optimizers are only for embq_model_load_into");
  load->device = load->options.device;
  load->keeps_row_shards = load->options.flags & EMBQ_LOAD_MAP && !load->options.sharding &&
                           load->device.kind == EMBQ_DEVICE_CPU;
  load->sharding = (embq_sharding){.kind = EMBQ_SHARD_TABLE, .count = 1, .devices = &load->device};
  load->options.flags |= EMBQ_LOAD_MATERIALIZE;
  /* The default device is no home, so that a later load may choose one. */
  if (!load->options.sharding && !load->options.plan &&
      (!options || options->struct_size < offsetof(embq_load_options, flags) ||
       options->device.kind == EMBQ_DEVICE_UNSET))
    load->device = embq_meta();
  else
    load->options.device = embq_meta(); /* a shard with no home was asked for on meta */
  return load->options.sharding ? embq_read_placed_sharding(load->options.sharding, &load->sharding)
                                : EMBQ_OK;
}

static embq_status lay_out(embq_table **table, const new_load *load, const char *name,
                           const embq_stored_table *stored, int64_t place) {
  if (load->options.plan) {
    const embq_planned_table *planned;
    EMBQ_TRY(embq_plan_find(load->options.plan, stored->name, stored->aliases, stored->alias_count,
                            &planned));
    EMBQ_TRY(embq_plan_check_shape(planned, stored->format, stored->rows, stored->dim));
    return embq_new_planned(table, load->options.plan, planned, load->options.rank, load->device);
  }
  embq_region region;
  EMBQ_TRY_AS(embq_wanted_region(stored, &load->options, &region), "table '%s'", name);
  if (load->keeps_row_shards)
    EMBQ_TRY(embq_outline_row_shards(table, stored, &region, name));
  if (*table)
    return EMBQ_OK;
  const embq_outline outline = {name, region.rows, region.columns, stored->format, .place = place};
  return embq_new_outlined(table, &outline, &load->sharding);
}

static embq_status load_table(embq_table **table, const embq_checkpoint *checkpoint,
                              const char *name, const embq_load_options *options) {
  new_load load;
  EMBQ_TRY(read_options(&load, checkpoint, options));
  const embq_stored_table *stored;
  EMBQ_TRY(embq_checkpoint_find(checkpoint, name, &stored));
  EMBQ_TRY(lay_out(table, &load, name, stored, 0));
  const embq_model_entry entry = {(char *)name, .table = *table};
  EMBQ_TRY(embq_deal_hot_bytes(&entry, 1, &load.options));
  return embq_load_entries(&entry, 1, checkpoint, &load.options);
}

embq_status embq_table_load(embq_table **table, const embq_checkpoint *checkpoint, const char *name,
                            const embq_load_options *options) {
  EMBQ_REQUIRE(table);
  *table = NULL;
  return embq_in_operation(
      embq_table_keep_if_ok(table, load_table(table, checkpoint, name, options)), "load", NULL);
}

static embq_status add_table(embq_model *model, const new_load *load,
                             const embq_stored_table *stored, int64_t place) {
  embq_table *table = NULL;
  EMBQ_TRY(lay_out(&table, load, stored->name, stored, place));
  embq_status status = embq_model_add(model, stored->name, table);
  for (int64_t alias = 0; alias < stored->alias_count && status == EMBQ_OK; alias++)
    status = embq_model_add(model, stored->aliases[alias], table);
  embq_table_free(table);
  return status;
}

/* The stored tables to make. */
typedef struct selection {
  bool *is_wanted;
  embq_dealt_table *dealt;
} selection;

static embq_status select_tables(selection *chosen, const embq_checkpoint *checkpoint,
                                 const char *const *names, int64_t count) {
  const embq_manifest *manifest = &checkpoint->manifest;
  EMBQ_TRY_ALLOC(chosen->is_wanted, embq_alloc_array(manifest->count, sizeof *chosen->is_wanted));
  EMBQ_TRY_ALLOC(chosen->dealt, embq_alloc_array(manifest->count, sizeof *chosen->dealt));
  for (int64_t index = 0; index < count; index++) {
    const embq_stored_table *stored;
    EMBQ_REQUIRE(names[index]);
    EMBQ_TRY(embq_checkpoint_find(checkpoint, names[index], &stored));
    chosen->is_wanted[stored - manifest->tables] = true;
  }
  for (int64_t index = 0; index < manifest->count; index++) {
    chosen->is_wanted[index] |= !names && !manifest->tables[index].is_remainder;
    chosen->dealt[index].bytes =
        chosen->is_wanted[index] ? embq_stored_bytes(&manifest->tables[index]) : 0;
  }
  return EMBQ_OK;
}

static embq_status add_tables(embq_model *model, const new_load *load,
                              const embq_manifest *manifest, const selection *chosen) {
  EMBQ_TRY(embq_deal_tables(&load->sharding, chosen->dealt, manifest->count));
  for (int64_t index = 0; index < manifest->count; index++)
    if (chosen->is_wanted[index])
      EMBQ_TRY(add_table(model, load, &manifest->tables[index], chosen->dealt[index].place));
  return EMBQ_OK;
}

static embq_status load_model(embq_model **model, const embq_checkpoint *checkpoint,
                              const char *const *names, int64_t count,
                              const embq_load_options *options) {
  new_load load;
  EMBQ_TRY(read_options(&load, checkpoint, options));
  if (load.options.region)
    return EMBQ_FAIL_ARGUMENT("options.region is only for one table");
  EMBQ_TRY(embq_model_create(model, NULL, 0));
  selection chosen = {0};
  embq_status status = select_tables(&chosen, checkpoint, names, count);
  if (status == EMBQ_OK)
    status = add_tables(*model, &load, &checkpoint->manifest, &chosen);
  free(chosen.is_wanted);
  free(chosen.dealt);
  EMBQ_TRY(status);
  EMBQ_TRY(embq_deal_hot_bytes((*model)->entries, (*model)->count, &load.options));
  return embq_load_entries((*model)->entries, (*model)->count, checkpoint, &load.options);
}

embq_status embq_load_named(embq_model **model, const embq_checkpoint *checkpoint,
                            const char *const *names, int64_t count,
                            const embq_load_options *options) {
  *model = NULL;
  const embq_status status = load_model(model, checkpoint, names, count, options);
  return embq_in_operation(embq_model_keep_if_ok(model, status), "load", NULL);
}

embq_status embq_model_load(embq_model **model, const embq_checkpoint *checkpoint,
                            const embq_load_options *options) {
  EMBQ_REQUIRE(model);
  return embq_load_named(model, checkpoint, NULL, 0, options);
}
