#include "host/device/side_array.h"

#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/threads/forks.h"

#include <inttypes.h>
#include <stdlib.h>

#define MOST_ROWS (INT64_MAX / 64)

static embq_view matrix_of(const embq_side_kind *kind, const void *values, int64_t rows,
                           embq_device device) {
  const int64_t columns = kind->column_count;
  return (embq_view){(void *)values, rows,  columns, columns * (int64_t)sizeof(float),
                     EMBQ_DTYPE_F32, device};
}

embq_status embq_side_array_lock(embq_side_array *array) {
  return embq_lock_acquire(&array->lock, EMBQ_TO_WRITE, array->kind->name, "");
}

void embq_side_array_unlock(embq_side_array *array) {
  embq_lock_release(&array->lock);
}

/* A change on a GPU waits for its stream, and no child could use the result. */
void embq_side_array_begin_change(const embq_side_array *array) {
  if (array->device.kind != EMBQ_DEVICE_CUDA)
    embq_begin_change();
}

void embq_side_array_end_change(const embq_side_array *array) {
  if (array->device.kind != EMBQ_DEVICE_CUDA)
    embq_end_change();
}

embq_view embq_side_array_view(const embq_side_array *array, int64_t first_row, int64_t rows) {
  const int64_t skipped = (first_row - array->first_row) * array->kind->column_count;
  return matrix_of(array->kind, array->values ? array->values + skipped : NULL, rows,
                   array->device);
}

embq_status embq_side_array_store(embq_side_array *array, int64_t first_row, int64_t rows,
                                  const float *values) {
  EMBQ_TRY(embq_check_interrupt());
  const embq_view source = matrix_of(array->kind, values, rows, embq_cpu());
  const embq_view target = embq_side_array_view(array, first_row, rows);
  return embq_copy(&source, &target, EMBQ_OWN_STREAM);
}

static embq_status fill_rows(embq_side_array *array) {
  enum { PIECE_ROWS = 1 << 16 };
  const embq_side_kind *kind = array->kind;
  const int64_t step = embq_min(array->rows, PIECE_ROWS);
  float *piece;
  EMBQ_TRY_ALLOC(piece, embq_alloc_array(step * kind->column_count, sizeof *piece));
  for (int64_t index = 0; index < step * kind->column_count; index++)
    piece[index] = kind->columns[index % kind->column_count].fill;
  embq_status status = EMBQ_OK;
  for (int64_t done = 0; done < array->rows && status == EMBQ_OK; done += step)
    status = embq_side_array_store(array, array->first_row + done,
                                   embq_min(step, array->rows - done), piece);
  free(piece);
  return status;
}

embq_status embq_side_array_create(embq_side_array **array, const embq_side_kind *kind,
                                   int64_t first_row, int64_t rows, embq_device device) {
  *array = NULL;
  if (first_row < 0 || first_row > MOST_ROWS || rows < 0 || rows > MOST_ROWS)
    return EMBQ_FAIL_ARGUMENT("it cannot have %" PRId64 " rows from row %" PRId64, rows, first_row);
  EMBQ_TRY(embq_device_check(device));
  EMBQ_TRY_ALLOC(*array, embq_alloc_array(1, kind->owner_bytes));
  **array = (embq_side_array){1, kind, device, .first_row = first_row, .rows = rows};
  void *memory;
  EMBQ_TRY(embq_memory_alloc(&memory, device,
                             (size_t)rows * (size_t)kind->column_count * sizeof(float)));
  (*array)->values = memory;
  return memory ? fill_rows(*array) : EMBQ_OK;
}

embq_side_array *embq_side_array_retain(embq_side_array *array) {
  if (array)
    atomic_fetch_add(&array->references, 1);
  return array;
}

void embq_side_array_free(embq_side_array *array) {
  if (!array || atomic_fetch_sub(&array->references, 1) > 1)
    return;
  embq_memory_free(array->values, array->device);
  if (array->kind->clean_up)
    array->kind->clean_up(array);
  free(array);
}

embq_status embq_side_array_check_rows(const embq_side_array *array, int64_t first_row,
                                       int64_t rows) {
  const embq_side_kind *kind = array->kind;
  if (rows > 0 && embq_is_meta(array->device))
    return EMBQ_FAIL_ARGUMENT("the %s is on meta, which holds no %s", kind->name, kind->contents);
  if (rows > 0 &&
      (first_row < array->first_row || first_row - array->first_row > array->rows - rows))
    return EMBQ_FAIL_ARGUMENT("the %s has %" PRId64 " rows from row %" PRId64
                              ", and lacks some of the %" PRId64 " from row %" PRId64,
                              kind->name, array->rows, array->first_row, rows, first_row);
  return EMBQ_OK;
}

embq_status embq_side_array_has_rows(embq_side_array *array, int64_t first_row, int64_t rows) {
  EMBQ_TRY(embq_side_array_lock(array));
  const embq_status status = embq_side_array_check_rows(array, first_row, rows);
  embq_side_array_unlock(array);
  return status;
}

embq_status embq_side_array_fetch(embq_side_array *array, int64_t first_row, int64_t rows,
                                  void *values) {
  EMBQ_TRY(embq_side_array_lock(array));
  embq_status status = embq_side_array_check_rows(array, first_row, rows);
  if (status == EMBQ_OK && rows > 0) {
    const embq_view source = embq_side_array_view(array, first_row, rows);
    const embq_view target = matrix_of(array->kind, values, rows, embq_cpu());
    status = embq_copy(&source, &target, EMBQ_OWN_STREAM);
  }
  embq_side_array_unlock(array);
  return status;
}

void embq_side_array_swap(embq_side_array *a, embq_side_array *b) {
  const int64_t first_row = a->first_row;
  const int64_t rows = a->rows;
  float *values = a->values;
  a->first_row = b->first_row;
  a->rows = b->rows;
  a->values = b->values;
  b->first_row = first_row;
  b->rows = rows;
  b->values = values;
}

static embq_status resize(embq_side_array *array, int64_t rows, embq_side_array **spare) {
  EMBQ_TRY(embq_side_array_create(spare, array->kind, array->first_row, rows, array->device));
  const int64_t kept = embq_min(rows, array->rows);
  const embq_view source = embq_side_array_view(array, array->first_row, kept);
  const embq_view target = embq_side_array_view(*spare, array->first_row, kept);
  EMBQ_TRY(embq_copy(&source, &target, EMBQ_OWN_STREAM));
  embq_side_array_begin_change(array);
  embq_side_array_swap(array, *spare);
  embq_side_array_end_change(array);
  return EMBQ_OK;
}

embq_status embq_side_array_resize(embq_side_array *array, int64_t rows) {
  embq_side_array *spare = NULL;
  EMBQ_TRY(embq_side_array_lock(array));
  const embq_status status = rows == array->rows ? EMBQ_OK : resize(array, rows, &spare);
  embq_side_array_unlock(array);
  embq_side_array_free(spare);
  return status;
}

embq_status embq_side_arrays_set(embq_side_arrays *set, const embq_side_kind *kind,
                                 embq_side_array *array) {
  embq_side_arrays others = {0};
  for (int32_t index = 0; index < set->count; index++)
    if (set->items[index]->kind != kind)
      others.items[others.count++] = set->items[index];
  if (array && others.count == EMBQ_MAX_SIDE_ARRAYS)
    return EMBQ_FAIL_ARGUMENT("a table has at most %d side arrays", EMBQ_MAX_SIDE_ARRAYS);
  if (array)
    others.items[others.count++] = array;
  embq_side_arrays old = *set;
  *set = embq_side_arrays_share(&others);
  embq_side_arrays_free(&old);
  return EMBQ_OK;
}

embq_side_array *embq_side_arrays_find(const embq_side_arrays *set, const embq_side_kind *kind) {
  for (int32_t index = 0; index < set->count; index++)
    if (set->items[index]->kind == kind)
      return set->items[index];
  return NULL;
}

embq_side_arrays embq_side_arrays_share(const embq_side_arrays *set) {
  for (int32_t index = 0; index < set->count; index++)
    (void)embq_side_array_retain(set->items[index]);
  return *set;
}

void embq_side_arrays_free(embq_side_arrays *set) {
  while (set->count > 0)
    embq_side_array_free(set->items[--set->count]);
}
