/* A table's memory and lifetime. */
#include "host/table/table.h"
#include "host/base/wording.h"

#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/device/views.h"
#include "host/format/traits.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Gives 0 if its rows lie on the device. */
static embq_status count_hot_sets(int64_t rows, embq_row_shape shape,
                                  const embq_table_options *options, int64_t *sets) {
  const embq_backend *backend;
  EMBQ_TRY(embq_find_backend(options->device, &backend));
  *sets = 0;
  if (options->hot_bytes < 0)
    return EMBQ_FAIL_ARGUMENT("hot_bytes is %" PRId64, options->hot_bytes);
  if (options->hot_bytes == 0 || embq_is_meta(options->device))
    return EMBQ_OK;
  if (!backend->keeps_hot_rows)
    return embq_refuse_hot_rows();
  return embq_count_hot_sets(options->hot_bytes, backend->device->layout(shape), rows, sets);
}

embq_status embq_refuse_hot_rows(void) {
  return EMBQ_FAIL_ARGUMENT(
      "hot rows are for a GPU; on cpu, leave them out, and %s serves tables that exceed memory",
      embq_worded("EMBQ_LOAD_MAP", "--map", "loading with mmap=True"));
}

static embq_status measure(int64_t rows, int64_t dim, const embq_table_options *options,
                           embq_row_shape *shape, int64_t *bytes) {
  const embq_backend *backend;
  EMBQ_TRY(embq_find_backend(options->device, &backend));
  EMBQ_TRY(embq_make_row_shape(options->format, dim, shape));
  const embq_device_layout layout = backend->device->layout(*shape);
  if (rows < 0 || !embq_checked_mul(rows, shape->row_bytes, bytes) ||
      !embq_checked_layout_bytes(layout, rows, bytes))
    return EMBQ_FAIL_ARGUMENT("a table cannot have %" PRId64 " rows", rows);
  int64_t sets;
  EMBQ_TRY(count_hot_sets(rows, *shape, options, &sets));
  *bytes = sets > 0 ? embq_hot_bytes(sets, layout.row_stride_bytes) : *bytes;
  return EMBQ_OK;
}

static embq_status check_lent_memory(const embq_table_options *options, int64_t bytes) {
  if (embq_is_meta(options->device))
    return EMBQ_FAIL_ARGUMENT("memory is lent, but a table on meta takes none");
  if (options->memory_bytes < (uint64_t)bytes)
    return EMBQ_FAIL_ARGUMENT("the memory has %zu bytes, but the table needs %" PRId64,
                              options->memory_bytes, bytes);
  const embq_backend *backend;
  EMBQ_TRY(embq_find_backend(options->device, &backend));
  if ((uintptr_t)options->memory % backend->least_alignment != 0)
    return EMBQ_FAIL_ARGUMENT("memory must be aligned to %d bytes", backend->least_alignment);
  return embq_check_address(options->memory, "memory", options->device);
}

/* A home need not be present, since a model may be planned on a host that lacks its GPUs. */
static embq_status check_home(const embq_table_options *options) {
  if (options->home.kind == EMBQ_DEVICE_UNSET)
    return EMBQ_OK;
  if (!embq_is_meta(options->device) || embq_is_meta(options->home))
    return EMBQ_FAIL_ARGUMENT("a home is a real device for a table on meta, not %s for one on %s",
                              embq_device_to_name(options->home).text,
                              embq_device_to_name(options->device).text);
  const embq_backend *backend;
  EMBQ_TRY_AS(embq_find_backend(options->home, &backend), "home");
  return EMBQ_OK;
}

embq_status embq_new_table(embq_table **table, embq_table_kind kind, int64_t rows,
                           embq_row_shape shape, const char *name) {
  embq_table *handle;
  EMBQ_TRY_ALLOC(handle, embq_alloc_array(1, sizeof *handle));
  *handle =
      (embq_table){.references = 1,
                   .name = embq_copy_text(name ? name : ""),
                   .kind = kind,
                   .storage = {.rows = rows, .shape = shape, .memory_kind = EMBQ_MEMORY_NONE}};
  if (!handle->name) {
    free(handle);
    return EMBQ_ERROR_MEMORY;
  }
  *table = handle;
  return EMBQ_OK;
}

/* A dense table over the lent memory, or over none yet. */
static embq_status new_handle(embq_table **table, int64_t rows, embq_row_shape shape, int64_t bytes,
                              const embq_table_options *options) {
  EMBQ_TRY(embq_device_check(options->device));
  EMBQ_TRY(check_home(options));
  if (options->memory)
    EMBQ_TRY(check_lent_memory(options, bytes));
  EMBQ_TRY(embq_new_table(table, EMBQ_TABLE_DENSE, rows, shape, options->name));
  embq_table *dense = *table;
  dense->only_part = (embq_part){.place = embq_table_extent(dense), .dense = dense};
  dense->parts = &dense->only_part;
  dense->part_count = 1;
  dense->storage.memory = options->memory;
  dense->device = options->device;
  dense->home = options->home;
  dense->memory_bytes = bytes;
  dense->hot_bytes = options->hot_bytes;
  dense->storage.memory_kind = options->memory ? EMBQ_MEMORY_LENT : EMBQ_MEMORY_NONE;
  return EMBQ_OK;
}

static embq_status new_sized_handle(embq_table **table, int64_t rows, int64_t dim,
                                    const embq_table_options *options) {
  embq_row_shape shape;
  int64_t bytes;
  EMBQ_TRY(measure(rows, dim, options, &shape, &bytes));
  return new_handle(table, rows, shape, bytes, options);
}

static embq_status set_up_memory(const embq_scope *scope, embq_table *table,
                                 const embq_table_options *options) {
  int64_t sets;
  EMBQ_TRY(count_hot_sets(table->storage.rows, table->storage.shape, options, &sets));
  if (sets > 0) {
    EMBQ_TRY(embq_hot_set_create(&table->hot, &table->storage, sets, options->memory, scope));
  } else if (table->storage.memory_kind == EMBQ_MEMORY_NONE) {
    void *memory;
    EMBQ_TRY(scope->backend->device->alloc(table->memory_bytes, &memory));
    table->storage.memory = memory;
    table->storage.memory_kind = EMBQ_MEMORY_DEVICE;
  }
  EMBQ_TRY(scope->backend->rows->table_init(&table->storage, scope->stream));
  return scope->backend->device->stream_wait(scope->stream);
}

embq_status embq_new_dense(embq_table **table, int64_t rows, int64_t dim,
                           const embq_table_options *options, void *stream) {
  EMBQ_TRY(new_sized_handle(table, rows, dim, options));
  if (embq_is_meta(options->device))
    return EMBQ_OK;
  (*table)->has_values = rows == 0;
  embq_scope scope;
  embq_status status = embq_enter(&scope, options->device, stream);
  if (status == EMBQ_OK)
    status = embq_leave(&scope, set_up_memory(&scope, *table, options));
  return embq_table_keep_if_ok(table, status);
}

/* Zero bytes are rows of zeros in every layout. */
static embq_status clear_rows_from(const embq_scope *scope, const embq_storage *storage,
                                   int64_t first) {
  const embq_device_ops *device = scope->backend->device;
  const embq_device_layout layout = device->layout(storage->shape);
  uint8_t *start = storage->memory + layout.leading_bytes + first * layout.row_stride_bytes;
  const int64_t bytes = (storage->rows - first) * layout.row_stride_bytes;
  if (storage->memory_kind == EMBQ_MEMORY_PINNED)
    memset(start, 0, (size_t)bytes);
  else
    EMBQ_TRY(device->fill(start, 0, bytes, scope->stream));
  return device->stream_wait(scope->stream);
}

embq_status embq_new_with_capacity(embq_table **table, int64_t rows, int64_t dim,
                                   const embq_table_options *options, void *stream) {
  const int64_t capacity = options->capacity ? options->capacity : rows;
  if (capacity < rows)
    return EMBQ_FAIL_ARGUMENT("the capacity is %" PRId64 " rows, but there are %" PRId64 " already",
                              capacity, rows);
  EMBQ_TRY(embq_new_dense(table, capacity, dim, options, stream));
  if (capacity == rows || embq_is_meta(options->device))
    return EMBQ_OK;
  embq_scope scope;
  embq_status status = embq_enter(&scope, options->device, stream);
  if (status == EMBQ_OK)
    status = embq_leave(&scope, clear_rows_from(&scope, &(*table)->storage, rows));
  return embq_table_keep_if_ok(table, status);
}

void embq_table_adopt(embq_table *table, embq_table *donor) {
  table->storage = donor->storage;
  table->only_part.place = donor->only_part.place;
  table->device = donor->device;
  if (!embq_is_meta(table->device))
    table->home = (embq_device){0};
  table->memory_bytes = donor->memory_bytes;
  table->has_values = donor->has_values;
  table->hot = donor->hot;
  donor->hot = NULL;
  donor->storage.memory = NULL;
  donor->storage.memory_kind = EMBQ_MEMORY_NONE;
}

void embq_table_adopt_pages(embq_table *table, embq_mapped_pages pages, uint8_t *rows) {
  table->storage.memory = rows;
  table->device = embq_cpu();
  table->home = (embq_device){0};
  table->memory_bytes = (int64_t)pages.bytes;
  table->storage.memory_kind = EMBQ_MEMORY_MAPPED;
  table->pages = pages;
  table->has_values = true;
}

embq_status embq_table_go_home(embq_table *table) {
  const embq_table_options options = {
      .format = table->storage.shape.format, .device = table->home, .hot_bytes = table->hot_bytes};
  embq_table *donor;
  EMBQ_TRY(embq_new_dense(&donor, table->storage.rows, table->storage.shape.dim, &options,
                          EMBQ_OWN_STREAM));
  embq_table_adopt(table, donor);
  embq_table_free(donor);
  return EMBQ_OK;
}

embq_status embq_read_placed_options(const embq_table_options *options, embq_table_options *ours) {
  EMBQ_TRY(embq_struct_read(ours, sizeof *ours, options, "options"));
  if (ours->device.kind == EMBQ_DEVICE_UNSET)
    return EMBQ_FAIL_ARGUMENT("%s must be set",
                              embq_worded("options.device", "--device", "device"));
  return EMBQ_OK;
}

static embq_status new_unsized(embq_table **table, const embq_table_options *options) {
  if (options->memory)
    return EMBQ_FAIL_ARGUMENT("memory is lent, but a table with no size takes none");
  embq_row_shape shape;
  EMBQ_TRY(embq_make_row_shape(options->format, 1, &shape));
  return new_handle(table, 0, (embq_row_shape){.format = shape.format}, 0, options);
}

embq_status embq_table_create(embq_table **table, int64_t rows, int64_t dim,
                              const embq_table_options *options, void *stream) {
  EMBQ_REQUIRE(table);
  *table = NULL;
  embq_table_options ours;
  EMBQ_TRY_AS(embq_read_placed_options(options, &ours), "create");
  return embq_in_operation(
      rows == 0 && dim == 0
          ? new_unsized(table, &ours)
          : embq_new_dense(table, rows, dim, &ours, embq_stream_to_make(&ours, stream)),
      "create", ours.name);
}

embq_status embq_table_open(embq_table **table, int64_t rows, int64_t dim,
                            const embq_table_options *options) {
  EMBQ_REQUIRE(table);
  *table = NULL;
  embq_table_options ours;
  EMBQ_TRY_AS(embq_read_placed_options(options, &ours), "open");
  const embq_status status =
      !ours.memory     ? EMBQ_FAIL_ARGUMENT("options.memory is NULL")
      : ours.hot_bytes ? EMBQ_FAIL_ARGUMENT("the memory of hot rows does not hold their table")
                       : new_sized_handle(table, rows, dim, &ours);
  if (status == EMBQ_OK)
    (*table)->has_values = (*table)->is_opened = true;
  return embq_in_operation(status, "open", ours.name);
}

embq_status embq_table_memory_size(int64_t rows, int64_t dim, const embq_table_options *options,
                                   size_t *bytes, size_t *alignment) {
  EMBQ_REQUIRE(bytes);
  embq_table_options ours;
  embq_row_shape shape;
  int64_t needed;
  EMBQ_TRY_AS(embq_read_placed_options(options, &ours), "memory size");
  EMBQ_TRY_AS(measure(rows, dim, &ours, &shape, &needed), "memory size");
  *bytes = (size_t)needed;
  if (alignment)
    *alignment = EMBQ_TABLE_ALIGNMENT;
  return EMBQ_OK;
}

int32_t embq_table_layout_id(embq_device device) {
  const embq_backend *backend;
  return embq_find_backend(device, &backend) == EMBQ_OK ? backend->layout_id : 0;
}

embq_table *embq_table_retain(embq_table *table) {
  if (table)
    atomic_fetch_add(&table->references, 1);
  return table;
}

static void release_memory(const embq_table *table) {
  embq_hot_set_free(table->hot, table->device);
  switch (table->storage.memory_kind) {
  case EMBQ_MEMORY_DEVICE:
    embq_memory_free(table->storage.memory, table->device);
    break;
  case EMBQ_MEMORY_MAPPED:
    (void)munmap(table->pages.start, table->pages.bytes);
    break;
  case EMBQ_MEMORY_NONE:
  case EMBQ_MEMORY_LENT:
  case EMBQ_MEMORY_PINNED:
    break;
  }
}

void embq_table_free(embq_table *table) { // NOLINT(misc-no-recursion): view, sharded, dense
  if (!table || atomic_fetch_sub(&table->references, 1) > 1)
    return;
  for (int64_t index = 0; table->kind == EMBQ_TABLE_SHARDED && index < table->part_count; index++)
    embq_table_free(table->parts[index].dense);
  embq_table_free(table->base);
  if (table->kind != EMBQ_TABLE_DENSE)
    free(table->parts);
  release_memory(table);
  embq_map_free(table->map);
  embq_scratch_pool_free(&table->scratch);
  free(table->name);
  free(table);
}

embq_status embq_table_keep_if_ok(embq_table **table, embq_status status) {
  if (status != EMBQ_OK) {
    embq_table_free(*table);
    *table = NULL;
  }
  return status;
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
