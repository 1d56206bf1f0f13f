#include "host/checkpoint/write/saved_entry.h"

#include "host/base/fingerprint.h"
#include "host/base/memory.h"
#include "host/checkpoint/manifest/pending_manifest.h"
#include "host/checkpoint/manifest/stored_optimizer.h"
#include "host/table/parts.h"
#include "host/table/table_read.h"

#include <stdlib.h>

int64_t embq_count_row_tensors(const embq_side_arrays *side_arrays) {
  int64_t count = 0;
  for (int32_t index = 0; index < side_arrays->count; index++)
    count += side_arrays->items[index]->kind->column_count;
  return count;
}

static embq_status add_row_tensor(embq_manifest *pending, int64_t index,
                                  const embq_side_column *column) {
  const embq_stored_table *table = &pending->tables[index];
  const embq_stored_table tensor = {.name = column->name,
                                    .rows = table->rows,
                                    .dim = 1,
                                    .format = EMBQ_FORMAT_FP32,
                                    .is_meta = table->is_meta,
                                    .owner = table->name,
                                    .fill_bits = embq_f32_to_bits(column->fill)};
  EMBQ_TRY(embq_pending_add(pending, &tensor));
  table = &pending->tables[index];
  embq_stored_table *added = &pending->tables[pending->total - 1];
  int64_t bands = 0;
  EMBQ_TRY(embq_pending_replace_shards(added, table->shard_count));
  for (const embq_stored_shard *shard = table->shards; shard < table->shards + table->shard_count;
       shard++) {
    if (shard->region.first_column > 0)
      continue;
    added->shards[bands].region = (embq_region){shard->region.first_row, shard->region.rows, 0, 1};
    added->shards[bands++].file_index = shard->file_index;
  }
  added->shard_count = bands;
  return EMBQ_OK;
}

static embq_status add_attributes(embq_stored_table *table, embq_side_array *array) {
  EMBQ_TRY(embq_side_array_lock(array));
  json_t *attributes = array->kind->attributes(array);
  embq_side_array_unlock(array);
  if (attributes && !table->attributes)
    table->attributes = attributes;
  else if (!attributes || json_object_update_new(table->attributes, attributes) != 0)
    return EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu while writing JSON");
  return EMBQ_OK;
}

embq_status embq_pending_add_side_arrays(embq_manifest *pending, embq_saved_entry *entries,
                                         int64_t index) {
  const embq_side_arrays *set = entries[index].side_arrays;
  if (!set)
    return EMBQ_OK;
  pending->tables[index].first_row_tensor = pending->total;
  const bool has_sums = entries[index].trained && embq_keeps_sums(entries[index].optimizer);
  pending->tables[index].row_tensor_count = embq_count_row_tensors(set) + has_sums;
  if (has_sums) {
    entries[pending->total] = (embq_saved_entry){.optimizer = entries[index].optimizer,
                                                 .trained = entries[index].trained,
                                                 .state = EMBQ_STATE_SUMS};
    EMBQ_TRY(add_row_tensor(pending, index, &(embq_side_column){EMBQ_SUMS_TENSOR, 0}));
  }
  for (int32_t item = 0; item < set->count; item++) {
    embq_side_array *array = set->items[item];
    EMBQ_TRY(add_attributes(&pending->tables[index], array));
    for (int32_t column = 0; column < array->kind->column_count; column++) {
      entries[pending->total] = (embq_saved_entry){.side_array = array, .column = column};
      EMBQ_TRY(add_row_tensor(pending, index, &array->kind->columns[column]));
    }
  }
  return EMBQ_OK;
}

bool embq_saved_entry_holds(const embq_saved_entry *entry, const embq_region *region) {
  if (!entry->table && entry->trained)
    return embq_holds_state(entry->trained, entry->state, region);
  return entry->table ? embq_region_presence(entry->table, region) == EMBQ_ALL_REAL
                      : embq_side_array_has_rows(entry->side_array, region->first_row,
                                                 region->rows) == EMBQ_OK;
}

static embq_status read_column(const embq_saved_entry *entry, const embq_region *region,
                               float *column) {
  const int32_t columns = entry->side_array->kind->column_count;
  float *values;
  EMBQ_TRY_ALLOC(values, embq_alloc_array(region->rows * columns, sizeof *values));
  const embq_status status =
      embq_side_array_fetch(entry->side_array, region->first_row, region->rows, values);
  for (int64_t row = 0; row < region->rows; row++)
    column[row] = values[row * columns + entry->column];
  free(values);
  return status;
}

static embq_status read_state(const embq_saved_entry *entry, const embq_stored_table *stored,
                              const embq_region *region, uint8_t *rows) {
  const int64_t row_bytes = embq_row_bytes(stored->format, region->columns);
  for (int64_t row = 0; entry->state == EMBQ_STATE_REMAINDER && row < region->rows; row++)
    memcpy(rows + row * row_bytes + region->columns, EMBQ_REMAINDER_PARAMS,
           EMBQ_REMAINDER_PARAM_BYTES);
  return embq_read_state(entry->optimizer, entry->trained, entry->state, region, rows, row_bytes);
}

embq_status embq_saved_entry_read(const embq_saved_entry *entry, const embq_stored_table *stored,
                                  const embq_region *region, void *data) {
  const embq_write_job *job = entry->job;
  if (job) {
    const embq_view rows =
        embq_matrix(data, EMBQ_DTYPE_U8, region->rows, embq_stored_row_bytes(stored), embq_cpu());
    return job->produce(job->context, stored - job->pending->tables, region->first_row, &rows);
  }
  return embq_in_stored_table(entry->table     ? embq_read_region(entry->table, region, data)
                              : entry->trained ? read_state(entry, stored, region, data)
                                               : read_column(entry, region, data),
                              stored);
}

void embq_mark_params(uint64_t *mark, const embq_saved_entry *entry, const embq_region *region,
                      const uint8_t *rows) {
  if (!entry->table || region->columns == entry->table->storage.shape.dim)
    return;
  const embq_row_shape *shape = &entry->table->storage.shape;
  const int64_t row_bytes = embq_row_bytes(shape->format, region->columns);
  const size_t param_bytes = 2 * (size_t)shape->param_bytes;
  for (int64_t row = 1; row <= region->rows; row++) {
    int64_t params = 0;
    memcpy(&params, rows + row * row_bytes - param_bytes, param_bytes);
    embq_mix(mark, params);
  }
}
