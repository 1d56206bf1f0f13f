#include "perf/models/placement.h"

#include "host/base/memory.h"

#include <stdlib.h>

/* The gather reads a table's memory, so this much of the private layout is known here: rows have
 * one stride, and what else there is comes before them on a GPU and after them on the CPU. */
static embq_status find_rows(const embq_region *region, const embq_table_options *options,
                             embq_view *stored) {
  size_t bytes[2];
  for (int rows = 0; rows < 2; rows++)
    EMBQ_TRY(embq_table_memory_size(rows, region->columns, options, &bytes[rows], NULL));
  const size_t skipped = options->device.kind == EMBQ_DEVICE_CUDA ? bytes[0] : 0;
  *stored = embq_matrix((char *)options->memory + skipped, EMBQ_DTYPE_U8, region->rows,
                        (int64_t)(bytes[1] - bytes[0]), options->device);
  return EMBQ_OK;
}

static embq_status make_part(perf_placement *placement, const perf_model *model, int64_t index,
                             embq_region region, int32_t owner, embq_table **table) {
  perf_arena *arena = &model->trial->arena;
  const perf_rig *rig = model->trial->rig;
  embq_table_options options = {sizeof options, model->tables[index].format, .device = embq_meta(),
                                .name = model->tables[index].name};
  if (owner >= 0 && owner != rig->rank % placement->group_ranks)
    return perf_arena_keep(
        arena, embq_table_create(table, region.rows, region.columns, &options, NULL), table);
  options.device = rig->device;
  EMBQ_TRY(
      embq_table_memory_size(region.rows, region.columns, &options, &options.memory_bytes, NULL));
  embq_view memory = embq_vector(NULL, EMBQ_DTYPE_U8, (int64_t)options.memory_bytes, rig->device);
  EMBQ_TRY(perf_arena_back(arena, &memory));
  options.memory = memory.data;
  EMBQ_TRY_ALLOC_MORE(placement->parts, placement->part_count + 1, &placement->part_capacity);
  perf_part *part = &placement->parts[placement->part_count++];
  *part =
      (perf_part){index, region.first_row, .served_ranks = owner >= 0 ? placement->group_ranks : 1};
  EMBQ_TRY(find_rows(&region, &options, &part->stored));
  return perf_arena_keep(
      arena, model->make_part(model, index, &region, &options, &part->stored, table), table);
}

static embq_status find_planned(const perf_placement *placement, const embq_plan_table *table,
                                embq_plan_table *planned) {
  const int64_t index = embq_name_index_find(&placement->planned_names, table->name);
  if (index < 0)
    return EMBQ_FAIL_ARGUMENT("the plan has no table '%s'", table->name);
  EMBQ_TRY(embq_plan_get_table(placement->plan, index, planned));
  if (planned->rows != table->rows || planned->dim != table->dim)
    return EMBQ_FAIL_ARGUMENT("table '%s' has another shape in the plan than in the checkpoint",
                              table->name);
  if (planned->hot_share < 1)
    return EMBQ_FAIL_ARGUMENT("the plan keeps table '%s' in host memory, but the yardstick reads "
                              "rows on the device",
                              table->name);
  return EMBQ_OK;
}

static embq_status make_table(perf_placement *placement, const perf_model *model, int64_t index) {
  perf_arena *arena = &model->trial->arena;
  embq_plan_table planned = {sizeof planned, .placement = EMBQ_PLACE_REPLICATE};
  if (placement->plan)
    EMBQ_TRY(find_planned(placement, &model->tables[index], &planned));
  embq_region region = {0, model->tables[index].rows, 0, model->tables[index].dim};
  embq_table **table = &placement->tables[index];
  if (planned.placement == EMBQ_PLACE_REPLICATE || planned.placement == EMBQ_PLACE_TABLE)
    return make_part(placement, model, index, region,
                     planned.placement == EMBQ_PLACE_TABLE ? *planned.ranks : -1, table);
  embq_shard *shards;
  EMBQ_TRY_ALLOC(shards, perf_arena_array(arena, planned.shard_count, sizeof *shards));
  const bool by_row = planned.placement == EMBQ_PLACE_ROW;
  for (int64_t shard = 0; shard < planned.shard_count; shard++) {
    *(by_row ? &region.rows : &region.columns) = planned.sizes[shard];
    shards[shard] = (embq_shard){NULL, region.first_row, region.first_column};
    EMBQ_TRY(
        make_part(placement, model, index, region, planned.ranks[shard], &shards[shard].table));
    *(by_row ? &region.first_row : &region.first_column) += planned.sizes[shard];
  }
  return perf_arena_keep(arena, embq_table_join(table, shards, planned.shard_count, planned.name),
                         table);
}

static embq_status find_plan(perf_placement *placement, const perf_model *model) {
  const perf_trial *trial = model->trial;
  const embq_plan_options options = {sizeof options,
                                     trial->rig->ranks,
                                     .batch = model->samples,
                                     .memory_bytes = trial->timed.rank_memory_bytes,
                                     .flags = model->is_weighted ? EMBQ_PLAN_WEIGHTED : 0,
                                     .device_kind = trial->rig->device.kind};
  if (!model->plan)
    EMBQ_TRY(embq_plan_create(&placement->made_plan, model->tables, model->table_count, &options));
  placement->plan = model->plan ? model->plan : placement->made_plan;
  embq_plan_options chosen = {.struct_size = sizeof chosen};
  EMBQ_TRY(embq_plan_get_options(placement->plan, &chosen));
  placement->group_ranks = chosen.group_ranks;
  for (int64_t index = 0; index < embq_plan_count(placement->plan); index++) {
    embq_plan_table planned = {.struct_size = sizeof planned};
    EMBQ_TRY(embq_plan_get_table(placement->plan, index, &planned));
    EMBQ_TRY(
        embq_name_index_add(&placement->planned_names, planned.name, index, EMBQ_ERROR_ARGUMENT));
  }
  return EMBQ_OK;
}

embq_status perf_place(perf_placement *placement, const perf_model *model) {
  perf_trial *trial = model->trial;
  if (trial->timed.is_sharded)
    EMBQ_TRY(find_plan(placement, model));
  EMBQ_TRY_ALLOC(placement->tables,
                 perf_arena_array(&trial->arena, model->table_count, sizeof(embq_table *)));
  for (int64_t index = 0; index < model->table_count; index++)
    EMBQ_TRY(make_table(placement, model, index));
  return model->fill_tables ? model->fill_tables(model, placement->tables, placement->plan)
                            : EMBQ_OK;
}

void perf_placement_free(perf_placement *placement) {
  embq_plan_free(placement->made_plan);
  embq_name_index_free(&placement->planned_names);
  free(placement->parts);
}
