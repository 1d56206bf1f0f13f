#include "perf/models/batches.h"

#include "host/base/memory.h"
#include "host/base/sizes.h"

#include <stdlib.h>

static void store_index(const embq_view *matrix, int64_t row, int64_t column, int64_t value) {
  const int64_t at = row * matrix->columns + column;
  if (matrix->dtype == EMBQ_DTYPE_I64)
    ((int64_t *)matrix->data)[at] = value;
  else
    ((int32_t *)matrix->data)[at] = (int32_t)value;
}

static void fill_batch(const perf_batches *batches, const perf_model *model, int64_t batch) {
  const perf_bags *bags = &batches->bags;
  float *weights = batches->weights.data;
  for (int64_t feature = 0, first = 0; feature < model->feature_count; feature++) {
    const int64_t count = model->features[feature].id_count;
    model->fill_bags(model, model->trial->rig->rank, batch, feature, bags);
    for (int64_t bag = 0; bag <= model->samples; bag++)
      store_index(&batches->offsets, batch, feature * model->samples + bag,
                  first + bags->offsets[bag]);
    for (int64_t at = 0; at < count; at++)
      store_index(&batches->ids, batch, first + at, bags->ids[at]);
    if (weights)
      memcpy(weights + batch * batches->ids.columns + first, bags->weights,
             (size_t)count * sizeof *weights);
    first += count;
  }
}

static embq_status make_lookups(perf_batches *batches, const perf_model *model, int64_t ids) {
  perf_arena *arena = &model->trial->arena;
  const int64_t count = model->batch_count;
  const int64_t bags = model->feature_count * model->samples;
  batches->ids = embq_matrix(NULL, model->id_dtype, count, ids, embq_cpu());
  batches->offsets = embq_matrix(NULL, model->id_dtype, count, bags + 1, embq_cpu());
  if (model->is_weighted)
    batches->weights = embq_matrix(NULL, EMBQ_DTYPE_F32, count, ids, embq_cpu());
  embq_view *const views[] = {&batches->ids, &batches->offsets, &batches->weights};
  for (int part = 0; part < 2 + model->is_weighted; part++)
    EMBQ_TRY(perf_arena_back(arena, views[part]));
  for (int64_t batch = 0; batch < count; batch++)
    fill_batch(batches, model, batch);
  for (int part = 0; part < EMBQ_COUNT_OF(views); part++)
    EMBQ_TRY(perf_arena_place(arena, model->trial->rig->device, views[part]));
  return EMBQ_OK;
}

typedef struct id_list {
  uint32_t *ids;
  int64_t count;
  int64_t capacity;
} id_list;

/* Lists the rows of a part that one batch reads: this rank's, or for a shard its group's. */
static embq_status list_rows(id_list *list, const perf_model *model, const perf_part *part,
                             int64_t batch, const perf_bags *bags) {
  const perf_rig *rig = model->trial->rig;
  if (part->stored.rows > UINT32_MAX)
    return EMBQ_FAIL_ARGUMENT("the gather takes tables and shards of under 2^32 rows");
  for (int64_t feature = 0; feature < model->feature_count; feature++) {
    const int64_t count = model->features[feature].id_count;
    for (int32_t rank = 0; rank < rig->ranks; rank++) {
      if (model->features[feature].table != part->table ||
          rank / part->served_ranks != rig->rank / part->served_ranks)
        continue;
      EMBQ_TRY_ALLOC_MORE(list->ids, list->count + count + 1, &list->capacity);
      model->fill_bags(model, rank, batch, feature, bags);
      for (int64_t at = 0; at < count; at++) {
        const uint64_t row = (uint64_t)bags->rows[at] - (uint64_t)part->first_row;
        if (row < (uint64_t)part->stored.rows)
          list->ids[list->count++] = (uint32_t)row;
      }
    }
  }
  return EMBQ_OK;
}

static embq_status make_gathers(perf_batches *batches, const perf_model *model,
                                const perf_placement *placement, id_list *list) {
  perf_arena *arena = &model->trial->arena;
  const embq_device device = model->trial->rig->device;
  const int64_t parts = placement->part_count;
  perf_segment *segments;
  EMBQ_TRY_ALLOC(segments, perf_arena_array(arena, model->batch_count * parts, sizeof *segments));
  EMBQ_TRY_ALLOC(batches->gathers,
                 perf_arena_array(arena, model->batch_count, sizeof(perf_gather)));
  for (int64_t batch = 0; batch < model->batch_count; batch++) {
    int64_t *blocks = &batches->gathers[batch].block_count;
    for (int64_t index = 0; index < parts; index++) {
      const perf_part *part = &placement->parts[index];
      const int64_t first = list->count;
      EMBQ_TRY(list_rows(list, model, part, batch, &batches->bags));
      perf_segment *segment = &segments[batch * parts + index];
      *segment = (perf_segment){part->stored.data, part->stored.columns, first, list->count - first,
                                *blocks};
      batches->gathered_bytes += batch == 0 ? segment->id_count * segment->stride_bytes : 0;
      *blocks += device.kind == EMBQ_DEVICE_CUDA ? perf_gather_blocks(segment) : 0;
    }
  }
  const embq_view listed = embq_vector(list->ids, EMBQ_DTYPE_I32, list->count, embq_cpu());
  embq_view ids = embq_vector(NULL, EMBQ_DTYPE_I32, list->count, device);
  embq_view placed = embq_matrix(segments, EMBQ_DTYPE_U8, model->batch_count * parts,
                                 sizeof *segments, embq_cpu());
  EMBQ_TRY(perf_arena_back(arena, &ids));
  EMBQ_TRY(embq_copy(&listed, &ids, NULL));
  EMBQ_TRY(perf_arena_place(arena, device, &placed));
  for (int64_t batch = 0; batch < model->batch_count && parts > 0; batch++)
    batches->gathers[batch] =
        (perf_gather){(const perf_segment *)placed.data + batch * parts, parts, ids.data,
                      .block_count = batches->gathers[batch].block_count};
  return EMBQ_OK;
}

embq_status perf_batches_make(perf_batches *batches, const perf_model *model,
                              const perf_placement *placement) {
  perf_arena *arena = &model->trial->arena;
  int64_t ids = 0;
  for (int64_t feature = 0; feature < model->feature_count; feature++)
    ids += model->features[feature].id_count;
  perf_bags *bags = &batches->bags;
  EMBQ_TRY_ALLOC(bags->ids, perf_arena_array(arena, ids, sizeof *bags->ids));
  EMBQ_TRY_ALLOC(bags->rows, perf_arena_array(arena, ids, sizeof *bags->rows));
  EMBQ_TRY_ALLOC(bags->offsets, perf_arena_array(arena, model->samples + 1, sizeof *bags->offsets));
  EMBQ_TRY_ALLOC(bags->weights, perf_arena_array(arena, ids, sizeof *bags->weights));
  EMBQ_TRY(make_lookups(batches, model, ids));
  id_list list = {0};
  const embq_status status = make_gathers(batches, model, placement, &list);
  free(list.ids);
  return status;
}

static embq_view row_as_vector(const embq_view *matrix, int64_t row, int64_t element_bytes) {
  return embq_vector((char *)matrix->data + row * matrix->columns * element_bytes, matrix->dtype,
                     matrix->columns, matrix->device);
}

void perf_batches_select(const perf_batches *batches, int64_t index, embq_batch *batch) {
  const int64_t index_bytes = batches->ids.dtype == EMBQ_DTYPE_I64 ? 8 : 4;
  batch->indices = row_as_vector(&batches->ids, index, index_bytes);
  batch->offsets = row_as_vector(&batches->offsets, index, index_bytes);
  if (batches->weights.data)
    batch->weights = row_as_vector(&batches->weights, index, sizeof(float));
}
