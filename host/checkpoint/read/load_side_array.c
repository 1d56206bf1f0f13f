#include "host/checkpoint/read/load_side_array.h"

#include "host/base/counters.h"
#include "host/base/memory.h"

#include <stdlib.h>

enum { PIECE_ROWS = 1 << 20 };

typedef struct loading {
  const embq_checkpoint *checkpoint;
  const embq_stored_table *table;
  embq_side_array *spare;
  float *column;
  float *values;
} loading;

embq_status embq_find_row_tensor(const embq_checkpoint *checkpoint, const embq_stored_table *table,
                                 const char *name, const embq_stored_table **found) {
  const embq_stored_table *tensors = &checkpoint->manifest.tables[table->first_row_tensor];
  for (*found = tensors; *found < tensors + table->row_tensor_count; ++*found)
    if (strcmp((*found)->name, name) == 0 && (*found)->dim == 1)
      return EMBQ_OK;
  return EMBQ_FAIL(EMBQ_ERROR_FILE, "it lacks the row tensor '%s'", name);
}

static embq_status read_rows(loading *load, int64_t first_row, int64_t count) {
  const embq_side_kind *kind = load->spare->kind;
  const int64_t step = embq_min(count, PIECE_ROWS);
  EMBQ_TRY_ALLOC(load->column, embq_alloc_array(step, sizeof(float)));
  EMBQ_TRY_ALLOC(load->values, embq_alloc_array(step * kind->column_count, sizeof(float)));
  for (int64_t done = 0; done < count; done += step) {
    const int64_t rows = embq_min(step, count - done);
    for (int32_t column = 0; column < kind->column_count; column++) {
      const embq_stored_table *tensor;
      EMBQ_TRY(
          embq_find_row_tensor(load->checkpoint, load->table, kind->columns[column].name, &tensor));
      EMBQ_TRY(embq_checkpoint_read_rows(load->checkpoint, tensor, first_row + done, rows,
                                         load->column));
      for (int64_t row = 0; row < rows; row++)
        load->values[row * kind->column_count + column] = load->column[row];
    }
    EMBQ_TRY(embq_side_array_store(load->spare, first_row + done, rows, load->values));
  }
  return EMBQ_OK;
}

static embq_status fill_spare(loading *load, const embq_side_array *array,
                              const embq_region *region) {
  const embq_side_kind *kind = array->kind;
  const embq_stored_table *tensor;
  for (int32_t column = 0; column < kind->column_count; column++)
    EMBQ_TRY(
        embq_find_row_tensor(load->checkpoint, load->table, kind->columns[column].name, &tensor));
  const int64_t stored = embq_max(0, embq_min(region->rows, load->table->rows - region->first_row));
  if (!embq_is_meta(array->device))
    EMBQ_TRY(embq_check_stored_rows(load->table));
  EMBQ_TRY(
      embq_side_array_create(&load->spare, kind, region->first_row, region->rows, array->device));
  if (!embq_is_meta(array->device))
    return read_rows(load, region->first_row, stored);
  embq_count(EMBQ_BYTES_SKIPPED, stored * kind->column_count * (int64_t)sizeof(float));
  return EMBQ_OK;
}

embq_status embq_side_array_load(embq_side_array **loaded, const embq_side_array *like,
                                 const embq_checkpoint *checkpoint, const embq_stored_table *table,
                                 const embq_region *region) {
  loading load = {checkpoint, .table = table};
  const embq_status status = fill_spare(&load, like, region);
  *loaded = load.spare;
  free(load.column);
  free(load.values);
  return status;
}
