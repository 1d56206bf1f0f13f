/* A table's memory and lifetime. */
#include "host/runtime/table.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/runtime/views.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

static embq_status measure(int64_t rows, int64_t dim, const embq_table_options *options,
                           embq_row_shape *shape, int64_t *bytes) {
  const embq_backend *backend;
  EMBQ_TRY(embq_find_backend(options->device, &backend));
  EMBQ_TRY(embq_make_row_shape(options->format, dim, shape));
  int64_t stride;
  int64_t fixed;
  backend->table_size(*shape, &stride, &fixed);
  if (rows < 0 || !embq_checked_mul(rows, stride, bytes) || !embq_checked_add(*bytes, fixed, bytes))
    return EMBQ_FAIL_ARGUMENT("a table cannot have %" PRId64 " rows", rows);
  return EMBQ_OK;
}

static embq_status check_lent_memory(const embq_table_options *options, int64_t bytes) {
  if (options->memory_bytes < (uint64_t)bytes)
    return EMBQ_FAIL_ARGUMENT("memory_bytes is %zu, but the table needs %" PRId64,
                              options->memory_bytes, bytes);
  if ((uintptr_t)options->memory % EMBQ_TABLE_ALIGNMENT != 0)
    return EMBQ_FAIL_ARGUMENT("memory must be aligned to %d bytes", EMBQ_TABLE_ALIGNMENT);
  return EMBQ_OK;
}

/* A handle over the lent memory, or over none yet. */
static embq_status new_handle(embq_table **table, int64_t rows, int64_t dim,
                              const embq_table_options *options) {
  embq_row_shape shape;
  int64_t bytes;
  EMBQ_TRY(measure(rows, dim, options, &shape, &bytes));
  EMBQ_TRY(embq_device_check(options->device));
  if (options->memory)
    EMBQ_TRY(check_lent_memory(options, bytes));
  embq_table *handle;
  EMBQ_TRY_ALLOC(handle, embq_alloc_array(1, sizeof *handle));
  *handle = (embq_table){.references = 1,
                         .name = embq_copy_text(options->name ? options->name : ""),
                         .device = options->device,
                         .storage = {options->memory, rows, shape},
                         .memory_bytes = bytes,
                         .owns_memory = !options->memory};
  if (!handle->name) {
    free(handle);
    return EMBQ_ERROR_MEMORY;
  }
  *table = handle;
  return EMBQ_OK;
}

static embq_status set_up_memory(const embq_scope *scope, embq_table *table) {
  if (table->owns_memory) {
    void *memory;
    EMBQ_TRY(scope->backend->alloc(table->memory_bytes, &memory));
    table->storage.memory = memory;
  }
  EMBQ_TRY(scope->backend->table_init(&table->storage, scope->stream));
  return scope->backend->stream_wait(scope->stream);
}

embq_status embq_table_create(embq_table **table, int64_t rows, int64_t dim,
                              const embq_table_options *options, void *stream) {
  embq_table *created;
  EMBQ_TRY(new_handle(&created, rows, dim, options));
  embq_scope scope;
  embq_status status = embq_enter(&scope, options->device, stream);
  if (status == EMBQ_OK)
    status = embq_leave(&scope, set_up_memory(&scope, created));
  if (status == EMBQ_OK)
    *table = created;
  else
    embq_table_free(created);
  return status;
}

static embq_status read_placed_options(const embq_table_options *options,
                                       embq_table_options *ours) {
  EMBQ_TRY(embq_struct_read(ours, sizeof *ours, options, "options"));
  if (ours->device.kind == EMBQ_DEVICE_UNSET)
    return EMBQ_FAIL_ARGUMENT("options.device must be set, as there is no source to take it from");
  return EMBQ_OK;
}

embq_status embq_table_open(embq_table **table, int64_t rows, int64_t dim,
                            const embq_table_options *options) {
  EMBQ_REQUIRE(table);
  *table = NULL;
  embq_table_options ours;
  EMBQ_TRY_AS(read_placed_options(options, &ours), "open");
  const embq_status status = ours.memory ? new_handle(table, rows, dim, &ours)
                                         : EMBQ_FAIL_ARGUMENT("options.memory is NULL");
  return embq_in_operation(status, "open", ours.name);
}

embq_status embq_table_memory_size(int64_t rows, int64_t dim, const embq_table_options *options,
                                   size_t *bytes, size_t *alignment) {
  EMBQ_REQUIRE(bytes);
  embq_table_options ours;
  embq_row_shape shape;
  int64_t needed;
  EMBQ_TRY_AS(read_placed_options(options, &ours), "memory size");
  EMBQ_TRY_AS(measure(rows, dim, &ours, &shape, &needed), "memory size");
  *bytes = (size_t)needed;
  if (alignment)
    *alignment = EMBQ_TABLE_ALIGNMENT;
  return EMBQ_OK;
}

embq_table *embq_table_retain(embq_table *table) {
  atomic_fetch_add(&table->references, 1);
  return table;
}

void embq_table_free(embq_table *table) {
  if (!table || atomic_fetch_sub(&table->references, 1) > 1)
    return;
  if (table->owns_memory)
    embq_memory_free(table->storage.memory, table->device);
  free(table->name);
  free(table);
}

embq_status embq_table_get_info(const embq_table *table, embq_table_info *info) {
  EMBQ_REQUIRE(table);
  const embq_table_info ours = {.name = table->name,
                                .rows = table->storage.rows,
                                .dim = table->storage.shape.dim,
                                .row_bytes = table->storage.shape.row_bytes,
                                .memory_bytes = table->memory_bytes,
                                .device = table->device,
                                .format = table->storage.shape.format};
  return embq_struct_write(info, &ours, sizeof ours, "info");
}

embq_status embq_check_rows(const embq_view *rows, const char *what, embq_row_shape shape,
                            embq_layout layout, embq_view *checked) {
  if (layout != EMBQ_LAYOUT_PACKED && layout != EMBQ_LAYOUT_TBE)
    return EMBQ_FAIL_ARGUMENT("layout %d is neither PACKED nor TBE", (int)layout);
  EMBQ_TRY(embq_check_layout(shape.format, layout));
  EMBQ_TRY(embq_check_view(rows, what, EMBQ_ONLY_U8, checked));
  const int64_t padded = embq_round_up(shape.row_bytes, EMBQ_TBE_ALIGNMENT);
  if (rows->columns == shape.row_bytes || (layout == EMBQ_LAYOUT_TBE && rows->columns == padded))
    return EMBQ_OK;
  return EMBQ_FAIL_ARGUMENT("%s has rows of %" PRId64 " bytes, but %s at dim %d takes %d%s", what,
                            rows->columns, embq_format_name(shape.format), shape.dim,
                            shape.row_bytes,
                            layout == EMBQ_LAYOUT_TBE ? ", or that rounded up to 16" : "");
}

embq_status embq_check_reachable(const embq_view *view, const char *what, embq_device device) {
  return view->device.kind == EMBQ_DEVICE_CPU ? EMBQ_OK
                                              : embq_check_on(view, what, device, "the table");
}
