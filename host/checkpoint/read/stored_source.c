#include "host/checkpoint/read/stored_source.h"

#include "host/base/float_mode.h"
#include "host/base/memory.h"
#include "host/checkpoint/manifest/blocks.h"
#include "host/checkpoint/manifest/stored_optimizer.h"
#include "host/format/optimizing.h"
#include "host/format/portable.h"

#include <stdlib.h>

embq_status embq_check_fill(embq_fill fill) {
  return (unsigned)fill <= EMBQ_FILL_MEAN ? EMBQ_OK
                                          : EMBQ_FAIL_ARGUMENT("%d is not an embq_fill", (int)fill);
}

typedef struct averaging {
  uint8_t *rows;
  int64_t rows_capacity;
  float *values; /* a few decoded rows, and in the end the new one */
  int64_t value_rows;
  double *sums;
} averaging;

/* In row order, so that the mean does not depend on the shards or the threads. */
static embq_status add_rows(const averaging *work, const embq_stored_table *table, int64_t count) {
  const int64_t row_bytes = embq_stored_row_bytes(table);
  for (int64_t first = 0; first < count; first += work->value_rows) {
    const int64_t some = embq_min(work->value_rows, count - first);
    const embq_view rows =
        embq_matrix(work->rows + first * row_bytes, EMBQ_DTYPE_U8, some, row_bytes, embq_cpu());
    const embq_view values =
        embq_matrix(work->values, EMBQ_DTYPE_F32, some, table->dim, embq_cpu());
    EMBQ_TRY(embq_dequantize(&rows, table->format, &values, NULL));
    for (int64_t row = 0; row < some; row++)
      for (int64_t column = 0; column < table->dim; column++)
        work->sums[column] += work->values[row * table->dim + column];
  }
  return EMBQ_OK;
}

static embq_status find_mean(averaging *work, const embq_stored_source *source) {
  const embq_stored_table *table = source->table;
  if (table->rows == 0)
    return embq_in_stored_table(EMBQ_FAIL_ARGUMENT("it has no rows to take the mean of"), table);
  EMBQ_TRY_ALLOC(work->sums, embq_alloc_array(table->dim, sizeof *work->sums));
  for (int64_t first = 0, end; first < table->rows; first = end) {
    end = embq_min(embq_piece_end(table, first, embq_piece_rows(table)), table->rows);
    EMBQ_TRY_ALLOC_MORE(work->rows, (end - first) * embq_stored_row_bytes(table),
                        &work->rows_capacity);
    EMBQ_TRY(embq_checkpoint_read_rows(source->checkpoint, table, first, end - first, work->rows));
    EMBQ_TRY(add_rows(work, table, end - first));
  }
  for (int64_t column = 0; column < table->dim; column++)
    work->values[column] = (float)(work->sums[column] / (double)table->rows);
  return EMBQ_OK;
}

static embq_status quantize_new_row(averaging *work, const embq_stored_source *source,
                                    embq_fill fill) {
  const embq_stored_table *table = source->table;
  work->value_rows = EMBQ_MAX_DIM / table->dim;
  EMBQ_TRY_ALLOC(work->values, embq_alloc_array(EMBQ_MAX_DIM, sizeof *work->values));
  if (fill == EMBQ_FILL_MEAN)
    EMBQ_TRY(find_mean(work, source));
  const embq_view values = embq_matrix(work->values, EMBQ_DTYPE_F32, 1, table->dim, embq_cpu());
  const embq_view row =
      embq_matrix(source->new_row, EMBQ_DTYPE_U8, 1, embq_stored_row_bytes(table), embq_cpu());
  const embq_quantize_options options = {sizeof options, table->format, .name = table->name,
                                         .first_row = table->rows};
  EMBQ_TRY_AS(embq_quantize(&values, &row, &options, NULL), "filling new rows with %s",
              fill == EMBQ_FILL_MEAN ? "the mean" : "zeros");
  return EMBQ_OK;
}

embq_status embq_stored_source_grow(embq_stored_source *source, embq_fill fill) {
  const embq_stored_table *table = source->table;
  if (source->new_row || table->is_meta)
    return EMBQ_OK;
  EMBQ_TRY_ALLOC(source->new_row, embq_alloc_array(embq_stored_row_bytes(table), 1));
  if (table->owner) {
    for (int64_t column = 0; column < table->dim; column++)
      memcpy(source->new_row + column * sizeof(float), &table->fill_bits, sizeof(float));
    return EMBQ_OK;
  }
  if (table->is_remainder) {
    memset(source->new_row, EMBQ_REMAINDER_ZERO, (size_t)table->dim);
    memcpy(source->new_row + table->dim, EMBQ_REMAINDER_PARAMS, EMBQ_REMAINDER_PARAM_BYTES);
    return EMBQ_OK;
  }
  averaging work = {0};
  const embq_float_mode mode = embq_float_mode_enter();
  const embq_status status = quantize_new_row(&work, source, fill);
  embq_float_mode_leave(mode);
  free(work.rows);
  free(work.values);
  free(work.sums);
  return status;
}

embq_status embq_stored_source_read(const embq_stored_source *source, const embq_region *region,
                                    uint8_t *data) {
  const embq_stored_table *table = source->table;
  const int64_t stored = embq_max(0, embq_min(region->rows, table->rows - region->first_row));
  const embq_region old_rows = embq_some_rows(*region, 0, stored);
  EMBQ_TRY(embq_checkpoint_read(source->checkpoint, table, &old_rows, data));
  embq_column_cursor new_row = {source->new_row, .column = region->first_column};
  EMBQ_TRY(embq_make_row_shape(table->format, table->dim, &new_row.shape));
  embq_column_cursor target = {.shape = embq_narrow_shape(new_row.shape, region->columns)};
  for (int64_t row = stored; row < region->rows; row++) {
    target.data = data + row * target.shape.row_bytes;
    (void)embq_splice_columns(&new_row, &target, 1, region->columns);
  }
  return EMBQ_OK;
}

static embq_status read_source(const void *source, const embq_region *region, uint8_t *data) {
  return embq_stored_source_read(source, region, data);
}

static int64_t piece_end(const void *source, int64_t first_row, int64_t rows) {
  return embq_piece_end(((const embq_stored_source *)source)->table, first_row, rows);
}

embq_transfer embq_stored_transfer(const embq_stored_source *source, const embq_region *region,
                                   embq_table *target) {
  return (embq_transfer){{read_source, piece_end, source}, *region, source->table->format, target};
}

embq_status embq_compare_stored(const embq_stored_source *a, const embq_region *region_a,
                                const embq_stored_source *b, const embq_region *region_b,
                                int64_t *row) {
  const int64_t row_bytes = embq_row_bytes(a->table->format, region_a->columns);
  const int64_t step = embq_min(region_a->rows, 16 * EMBQ_MIB / row_bytes);
  uint8_t *rows_a;
  EMBQ_TRY_ALLOC(rows_a, embq_alloc_payload(2 * step * row_bytes));
  uint8_t *rows_b = rows_a + step * row_bytes;
  embq_status status = EMBQ_OK;
  *row = -1;
  for (int64_t first = 0; first < region_a->rows && status == EMBQ_OK && *row < 0; first += step) {
    const embq_region some_a =
        embq_some_rows(*region_a, first, embq_min(step, region_a->rows - first));
    const embq_region some_b = embq_some_rows(*region_b, first, some_a.rows);
    status = embq_stored_source_read(a, &some_a, rows_a);
    if (status == EMBQ_OK)
      status = embq_stored_source_read(b, &some_b, rows_b);
    for (int64_t at = 0; at < some_a.rows && status == EMBQ_OK && *row < 0; at++)
      if (memcmp(rows_a + at * row_bytes, rows_b + at * row_bytes, (size_t)row_bytes) != 0)
        *row = first + at;
  }
  free(rows_a);
  return status;
}
