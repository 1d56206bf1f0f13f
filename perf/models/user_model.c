/* Some of a user's features, and their tables, as one lookup. */
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/cli/console.h"
#include "host/cli/planning.h"
#include "perf/models/model.h"
#include "perf/models/user_files.h"

#include <inttypes.h>
#include <math.h>

/* Each is read from the file with its whole block. */
enum { CHECKED_IDS = 2048 };

static const embq_checkpoint *checkpoint_of(const perf_model *model) {
  return model->trial->rig->user->requests.checkpoint;
}

static perf_user_feature *given_feature(const perf_model *model, int64_t feature) {
  return &model->trial->rig->user->features[model->trial->timed.first_feature + feature];
}

static embq_status make_part(const perf_model *model, int64_t table, const embq_region *region,
                             const embq_table_options *options, const embq_view *stored,
                             embq_table **part) {
  (void)model, (void)table, (void)stored;
  return embq_table_create(part, region->rows, region->columns, options, NULL);
}

/* Bad ids and unknown keys that are errors get no row here, and fail the lookup. */
static embq_status find_rows(const perf_model *model, int64_t index, const embq_table *table) {
  perf_user_feature *given = given_feature(model, index);
  const perf_feature *feature = &model->features[index];
  const embq_view *all = &given->parts[CLI_INDICES];
  int64_t **rows = (int64_t **)model->source + index;
  EMBQ_TRY_ALLOC(*rows, perf_arena_array(&model->trial->arena, feature->id_count, sizeof **rows));
  if (feature->id_count == 0)
    return EMBQ_OK;
  const embq_view ids =
      embq_vector((char *)all->data + perf_first_id(given) * embq_dtype_bytes(all->dtype),
                  all->dtype, feature->id_count, embq_cpu());
  const embq_view found = embq_vector(*rows, EMBQ_DTYPE_I64, feature->id_count, embq_cpu());
  embq_mapping_info mapping = {.struct_size = sizeof mapping};
  EMBQ_TRY(embq_table_get_mapping(table, &mapping));
  EMBQ_TRY(embq_table_find_rows(table, &ids, &found, NULL));
  int64_t unknown = 0;
  for (int64_t at = 0; at < feature->id_count; at++) {
    const bool pads =
        feature->lookup.has_padding_id && cli_offset_at(&ids, at) == feature->lookup.padding_id;
    unknown += !pads && (*rows)[at] < 0;
    if (pads)
      (*rows)[at] = -1;
    else if ((*rows)[at] < 0 && mapping.unknown == EMBQ_UNKNOWN_ROW)
      (*rows)[at] = mapping.unknown_row;
  }
  if (mapping.kind == EMBQ_MAPPING_KEYS && 2 * unknown > feature->id_count &&
      model->trial->rig->rank == 0 && !given->has_warned) {
    cli_say("warning: '%s' lacks %" PRId64 " of its feature's %" PRId64 " keys, so few rows are "
            "read; check the order of the features, and the batch's age",
            given->table->name, unknown, feature->id_count);
    given->has_warned = true;
  }
  return EMBQ_OK;
}

/* A whole table is loaded at once, for its keys belong to no one shard. A rank needs them even for
 * a table that another holds, and only a new table loaded with the plan gets them then. */
static embq_status fill_table(const perf_model *model, const char *name, const embq_plan *plan,
                              embq_table **table) {
  const perf_rig *rig = model->trial->rig;
  embq_table_info info = {.struct_size = sizeof info};
  EMBQ_TRY(embq_table_get_info(*table, &info));
  if (info.device.kind != EMBQ_DEVICE_META)
    return embq_table_load_into(*table, checkpoint_of(model), name, NULL);
  const embq_load_options options = {sizeof options, rig->device, .plan = plan, .rank = rig->rank};
  return perf_arena_keep(&model->trial->arena,
                         embq_table_load(table, checkpoint_of(model), name, &options), table);
}

static embq_status fill_tables(const perf_model *model, embq_table **tables,
                               const embq_plan *plan) {
  for (int64_t index = 0; index < model->table_count; index++)
    EMBQ_TRY(fill_table(model, model->tables[index].name, plan, &tables[index]));
  for (int64_t index = 0; index < model->feature_count; index++)
    EMBQ_TRY(find_rows(model, index, tables[model->features[index].table]));
  return EMBQ_OK;
}

static void fill_bags(const perf_model *model, int32_t rank, int64_t batch, int64_t feature,
                      const perf_bags *bags) {
  (void)rank, (void)batch;
  const perf_user_feature *given = given_feature(model, feature);
  const embq_view *offsets = &given->parts[CLI_OFFSETS];
  const float *weights = given->parts[CLI_WEIGHTS].data;
  const int64_t *rows = ((int64_t **)model->source)[feature];
  const int64_t first = perf_first_id(given);
  for (int64_t bag = 0; bag <= model->samples; bag++)
    bags->offsets[bag] = cli_offset_at(offsets, embq_min(bag, offsets->rows - 1)) - first;
  for (int64_t at = 0; at < model->features[feature].id_count; at++) {
    bags->ids[at] = cli_offset_at(&given->parts[CLI_INDICES], first + at);
    bags->rows[at] = rows[at];
    bags->weights[at] = weights ? weights[first + at] : 1;
  }
}

static embq_status read_row(const perf_model *model, int64_t table, int64_t id, float *values) {
  const embq_plan_table *shape = &model->tables[table];
  const embq_region region = {id, 1, 0, shape->dim};
  const embq_load_options options = {sizeof options, .flags = EMBQ_LOAD_ROWS_ONLY,
                                     .region = &region};
  embq_table *row;
  EMBQ_TRY(embq_table_load(&row, checkpoint_of(model), shape->name, &options));
  const embq_view view = embq_matrix(values, EMBQ_DTYPE_F32, 1, shape->dim, embq_cpu());
  const embq_status status = embq_table_dequantize(row, 0, &view, NULL);
  embq_table_free(row);
  return status;
}

/* `places` has, for each stored table, one more than its index in the model, or 0. */
static void add_feature(perf_model *model, int64_t index, int64_t *places) {
  const perf_user_feature *given = given_feature(model, index);
  int64_t *place = &places[given->table - checkpoint_of(model)->manifest.tables];
  if (*place == 0) {
    model->tables[model->table_count] =
        cli_table_to_plan(given->table, model->trial->timed.placement);
    *place = ++model->table_count;
  }
  const perf_feature feature = {*place - 1, perf_count_ids(given), given->lookup};
  embq_plan_table *table = &model->tables[feature.table];
  table->features++;
  table->ids_per_bag = fmax(table->ids_per_bag, perf_ids_per_bag(model, &feature));
  table->id_capacity = embq_max(table->id_capacity, given->lookup.id_capacity);
  model->features[index] = feature;
  model->is_weighted |= given->parts[CLI_WEIGHTS].dtype != EMBQ_DTYPE_NONE;
  if (given->parts[CLI_INDICES].dtype == EMBQ_DTYPE_I64)
    model->id_dtype = EMBQ_DTYPE_I64;
}

embq_status perf_model_of_user(perf_model *model, perf_trial *trial) {
  const perf_user *user = trial->rig->user;
  const int64_t count = trial->timed.end_feature - trial->timed.first_feature;
  *model = (perf_model){trial,
                        .feature_count = count,
                        .plan = user->plan,
                        .samples = user->samples,
                        .id_dtype = EMBQ_DTYPE_I32,
                        .batch_count = 1,
                        .checked_ids = embq_ceil_div(CHECKED_IDS, count),
                        .make_part = make_part,
                        .fill_tables = fill_tables,
                        .fill_bags = fill_bags,
                        .read_row = read_row};
  perf_arena *arena = &trial->arena;
  int64_t *places;
  EMBQ_TRY_ALLOC(places,
                 perf_arena_array(arena, checkpoint_of(model)->manifest.count, sizeof *places));
  EMBQ_TRY_ALLOC(model->source, perf_arena_array(arena, count, sizeof(int64_t *))); /* their rows */
  EMBQ_TRY_ALLOC(model->tables, perf_arena_array(arena, count, sizeof *model->tables));
  EMBQ_TRY_ALLOC(model->features, perf_arena_array(arena, count, sizeof *model->features));
  for (int64_t index = 0; index < count; index++)
    add_feature(model, index, places);
  return EMBQ_OK;
}
