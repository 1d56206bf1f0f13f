/* Reading tables back, as quantized rows or as values. */
#include "host/base/error.h"
#include "host/runtime/table.h"
#include "host/runtime/views.h"

#include <inttypes.h>

typedef struct table_read {
  const embq_storage *table;
  bool decodes;
  embq_layout layout;
  embq_view row_buffer; /* portable rows on their way to being decoded */
} table_read;

/* `output` lies on the device. */
static embq_status read_piece(embq_scope *scope, table_read *read, int64_t first_row,
                              const embq_view *output) {
  const embq_backend *backend = scope->backend;
  const embq_row_shape shape = read->table->shape;
  if (!read->decodes) {
    const embq_row_map target = embq_map_rows(shape, read->layout, output);
    return backend->unpack(read->table, first_row, &target, scope->stream);
  }
  if (backend->stores_portable_rows) {
    const embq_row_map rows = embq_map_portable(read->table, first_row, output->rows);
    return backend->dequantize(&rows, output, scope->stream);
  }
  if (!read->row_buffer.data)
    EMBQ_TRY(embq_scratch(scope, EMBQ_DTYPE_U8, output->rows, shape.row_bytes, &read->row_buffer));
  read->row_buffer.rows = output->rows;
  const embq_row_map rows = embq_map_rows(shape, EMBQ_LAYOUT_PACKED, &read->row_buffer);
  EMBQ_TRY(backend->unpack(read->table, first_row, &rows, scope->stream));
  return backend->dequantize(&rows, output, scope->stream);
}

static embq_status read_pieces(embq_scope *scope, table_read *read, int64_t first_row,
                               const embq_view *output) {
  const int64_t step = embq_staging_rows(output->rows, read->table->shape.dim);
  embq_view buffer = {0};
  if (step > 0 && !embq_same_device(output->device, scope->device))
    EMBQ_TRY(embq_scratch(scope, output->dtype, step, output->columns, &buffer));
  for (int64_t first = 0; first < output->rows; first += step) {
    const embq_view piece = embq_slice_rows(output, first, embq_min(step, output->rows - first));
    buffer.rows = piece.rows;
    EMBQ_TRY(read_piece(scope, read, first_row + first, buffer.data ? &buffer : &piece));
    if (buffer.data)
      EMBQ_TRY(scope->backend->copy(&buffer, &piece, scope->stream));
  }
  return scope->backend->stream_wait(scope->stream);
}

static embq_status read_table(const embq_table *table, table_read *read, int64_t first_row,
                              const embq_view *output, void *stream) {
  EMBQ_TRY(embq_check_reachable(output, read->decodes ? "values" : "rows", table->device));
  if (first_row < 0 || first_row > table->storage.rows - output->rows)
    return EMBQ_FAIL_ARGUMENT("%" PRId64 " rows from row %" PRId64
                              " do not lie within the table's %" PRId64,
                              output->rows, first_row, table->storage.rows);
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, table->device, stream));
  return embq_leave(&scope, read_pieces(&scope, read, first_row, output));
}

embq_status embq_table_export(const embq_table *table, int64_t first_row, embq_layout layout,
                              const embq_view *rows, void *stream) {
  EMBQ_REQUIRE(table);
  table_read read = {.table = &table->storage, .layout = layout};
  embq_view checked;
  embq_status status = embq_check_rows(rows, "rows", table->storage.shape, layout, &checked);
  if (status == EMBQ_OK)
    status = read_table(table, &read, first_row, &checked, stream);
  return embq_in_operation(status, "export", table->name);
}

embq_status embq_table_dequantize(const embq_table *table, int64_t first_row,
                                  const embq_view *values, void *stream) {
  EMBQ_REQUIRE(table);
  table_read read = {.table = &table->storage, .decodes = true};
  embq_view checked;
  embq_status status = embq_check_view(values, "values", EMBQ_ANY_FLOAT, &checked);
  if (status == EMBQ_OK)
    status = embq_check_shape(values, "values", values->rows, table->storage.shape.dim);
  if (status == EMBQ_OK)
    status = read_table(table, &read, first_row, &checked, stream);
  return embq_in_operation(status, "dequantize", table->name);
}
