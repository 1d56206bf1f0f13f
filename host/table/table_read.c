#include "host/table/table_read.h"

#include "host/base/error.h"
#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/device/views.h"
#include "host/format/portable.h"
#include "host/table/lock_set.h"
#include "host/table/parts.h"
#include "host/table/table_write.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct table_read {
  const embq_storage *table;
  int64_t piece_rows;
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
    const embq_row_view target = embq_view_rows(shape, read->layout, output);
    return backend->rows->unpack(read->table, first_row, &target, scope->stream);
  }
  if (backend->stores_portable_rows) {
    const embq_row_view rows = embq_view_portable(read->table, first_row, output->rows);
    return backend->rows->dequantize(&rows, output, scope->stream);
  }
  if (!read->row_buffer.data)
    EMBQ_TRY(embq_scratch(scope, EMBQ_DTYPE_U8, output->rows, shape.row_bytes, &read->row_buffer));
  read->row_buffer.rows = output->rows;
  const embq_row_view rows = embq_view_rows(shape, EMBQ_LAYOUT_PACKED, &read->row_buffer);
  EMBQ_TRY(backend->rows->unpack(read->table, first_row, &rows, scope->stream));
  return backend->rows->dequantize(&rows, output, scope->stream);
}

static embq_status read_pieces(embq_scope *scope, table_read *read, int64_t first_row,
                               const embq_view *output) {
  const int64_t step = read->piece_rows;
  embq_view buffer = {0};
  if (step > 0 && !embq_same_device(output->device, scope->device))
    EMBQ_TRY(embq_kept_scratch(scope, output->dtype, step, output->columns, &buffer));
  for (int64_t first = 0; first < output->rows; first += step) {
    const embq_view piece = embq_slice_rows(output, first, embq_min(step, output->rows - first));
    buffer.rows = piece.rows;
    EMBQ_TRY(embq_check_interrupt());
    EMBQ_TRY(read_piece(scope, read, first_row + first, buffer.data ? &buffer : &piece));
    if (buffer.data)
      EMBQ_TRY(scope->backend->device->copy(&buffer, &piece, scope->stream));
  }
  return scope->backend->device->stream_wait(scope->stream);
}

static embq_status read_dense(const embq_table *table, table_read read, int64_t first_row,
                              const embq_view *output, void *stream) {
  read.table = &table->storage;
  read.piece_rows = embq_staging_rows(output->rows, read.table->shape.dim);
  if (table->hot) /* its GPU may have little room to spare */
    read.piece_rows = embq_min(read.piece_rows, embq_slot_count(&table->hot->policy));
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, table->device, stream));
  return embq_leave(&scope, read_pieces(&scope, &read, first_row, output));
}

embq_status embq_table_read_rows(const embq_table *table, int64_t first_row,
                                 const embq_view *rows) {
  return read_dense(table, (table_read){.layout = EMBQ_LAYOUT_PACKED}, first_row, rows,
                    EMBQ_OWN_STREAM);
}

static embq_status splice_part(const embq_part *part, const embq_region *region,
                               embq_column_cursor target, embq_view buffer) {
  const embq_column_cursor source = {buffer.data, part->dense->storage.shape, part->first_column};
  const int64_t step = buffer.rows;
  for (int64_t first = 0; first < part->place.rows; first += step) {
    buffer.rows = embq_min(step, part->place.rows - first);
    EMBQ_TRY(embq_table_read_rows(part->dense, part->first_row + first, &buffer));
    const int64_t bad_row = embq_splice_columns(&source, &target, buffer.rows, part->place.columns);
    if (bad_row >= 0)
      return embq_refuse_splice(region->first_row + part->place.first_row + first + bad_row,
                                region->first_column + target.column, EMBQ_ERROR_VALUE);
    target.data += buffer.rows * target.shape.row_bytes;
  }
  return EMBQ_OK;
}

static embq_status read_part(const embq_part *part, const embq_region *region, uint8_t *data) {
  const embq_row_shape stored = part->dense->storage.shape;
  const embq_row_shape wanted = embq_narrow_shape(stored, region->columns);
  const embq_column_cursor target = {data + part->place.first_row * wanted.row_bytes, wanted,
                                     part->place.first_column};
  if (part->place.columns == stored.dim && stored.dim == wanted.dim) {
    const embq_view rows = embq_host_rows(target.data, part->place.rows, wanted);
    return embq_table_read_rows(part->dense, part->first_row, &rows);
  }
  embq_view buffer = embq_host_rows(NULL, embq_staging_rows(part->place.rows, stored.dim), stored);
  EMBQ_TRY_ALLOC(buffer.data, embq_alloc_payload(buffer.rows * stored.row_bytes));
  const embq_status status = splice_part(part, region, target, buffer);
  free(buffer.data);
  return status;
}

embq_status embq_read_region(const embq_table *table, const embq_region *region, uint8_t *data) {
  const embq_part_range near = embq_parts_near(table, region);
  for (const embq_part *whole = near.first; whole < near.end; whole++) {
    embq_part part;
    if (embq_clip_part(whole, region, &part))
      EMBQ_TRY(read_part(&part, region, data));
  }
  return EMBQ_OK;
}

/* Pieces are put together on the host, and pass through a dense table on the output's device. */
typedef struct relay {
  embq_view rows;
  embq_table *dense;
} relay;

static embq_status read_through(relay *through, const embq_table *table, table_read read,
                                const embq_region *region, const embq_view *output, void *stream) {
  const embq_row_shape shape = table->storage.shape;
  const int64_t step = embq_staging_rows(output->rows, shape.dim);
  const embq_table_options options = {.format = shape.format, .device = output->device};
  EMBQ_TRY(embq_new_dense(&through->dense, step, shape.dim, &options, stream));
  through->rows = embq_host_rows(NULL, step, shape);
  EMBQ_TRY_ALLOC(through->rows.data, embq_alloc_payload(step * shape.row_bytes));
  for (int64_t first = 0; first < output->rows; first += step) {
    through->rows.rows = embq_min(step, output->rows - first);
    const embq_region some = embq_some_rows(*region, first, through->rows.rows);
    const embq_view piece = embq_slice_rows(output, first, some.rows);
    EMBQ_TRY(embq_read_region(table, &some, through->rows.data));
    EMBQ_TRY(embq_table_write_rows(through->dense, 0, &through->rows));
    EMBQ_TRY(read_dense(through->dense, read, 0, &piece, stream));
  }
  return EMBQ_OK;
}

static embq_status read_locked(const embq_table *table, table_read read, const embq_region *region,
                               const embq_view *output, void *stream) {
  EMBQ_TRY(embq_check_readable(table, region));
  const embq_device device = embq_table_device(table);
  if (output->rows == 0)
    return EMBQ_OK;
  if (device.kind != EMBQ_DEVICE_UNSET)
    EMBQ_TRY(embq_check_reachable(output, read.decodes ? "values" : "rows", device));
  const embq_part *part = table->parts;
  if (table->part_count == 1 && region->columns == part->dense->storage.shape.dim)
    return read_dense(part->dense, read, part->first_row + region->first_row, output, stream);
  relay through = {0};
  const embq_status status =
      read_through(&through, table, read, region, output,
                   output->device.kind == EMBQ_DEVICE_CPU ? EMBQ_OWN_STREAM : stream);
  embq_table_free(through.dense);
  free(through.rows.data);
  return status;
}

static embq_status read_table(const embq_table *table, table_read read, int64_t first_row,
                              const embq_view *output, void *stream) {
  if (first_row < 0 || first_row > table->storage.rows - output->rows)
    return EMBQ_FAIL_ARGUMENT("%" PRId64 " rows from row %" PRId64
                              " do not lie within the table's %" PRId64,
                              output->rows, first_row, table->storage.rows);
  if (embq_is_meta(output->device))
    return embq_skip_output(output);
  const embq_region region = embq_some_rows(embq_table_extent(table), first_row, output->rows);
  embq_lock_set locks = {0};
  embq_status status = embq_lock_set_add(&locks, table, EMBQ_TO_READ);
  if (status == EMBQ_OK)
    status = embq_lock_set_acquire(&locks);
  if (status == EMBQ_OK) {
    status = read_locked(table, read, &region, output, stream);
    embq_lock_set_release(&locks);
  }
  embq_lock_set_free(&locks);
  return status;
}

embq_status embq_table_export(const embq_table *table, int64_t first_row, embq_layout layout,
                              const embq_view *rows, void *stream) {
  EMBQ_REQUIRE(table);
  EMBQ_TRY(embq_check_has_size(table));
  const table_read read = {.layout = layout};
  embq_view checked;
  embq_status status = embq_check_rows(rows, "rows", table->storage.shape, layout, &checked);
  if (status == EMBQ_OK)
    status = read_table(table, read, first_row, &checked, stream);
  return embq_in_operation(status, "export", table->name);
}

embq_status embq_table_dequantize(const embq_table *table, int64_t first_row,
                                  const embq_view *values, void *stream) {
  EMBQ_REQUIRE(table);
  EMBQ_TRY(embq_check_has_size(table));
  const table_read read = {.decodes = true};
  embq_view checked;
  embq_status status = embq_check_view(values, "values", EMBQ_ANY_FLOAT, &checked);
  if (status == EMBQ_OK)
    status = embq_check_shape(values, "values", values->rows, table->storage.shape.dim);
  if (status == EMBQ_OK)
    status = read_table(table, read, first_row, &checked, stream);
  return embq_in_operation(status, "dequantize", table->name);
}
