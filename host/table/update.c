/* Updating rows of a live table. All that can fail is done first: the rows are quantized, and each
 * shard's share is put on its device. Only then do lookups stop, while the rows are stored. */
#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/device/views.h"
#include "host/format/portable.h"
#include "host/quantize/fake_quantize.h"
#include "host/quantize/rows.h"
#include "host/table/lock_set.h"
#include "host/table/parts.h"
#include "host/table/replace_rows.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_BORROWERS = 16 };

typedef struct placed_id {
  int64_t id;
  int64_t position;
} placed_id;

/* What one shard is given, on its device. */
typedef struct share {
  embq_view rows;
  embq_view targets; /* the shard's row for each, or -1 */
  bool borrows_rows;
} share;

typedef struct updating {
  embq_table *table;
  embq_method method;
  embq_observer *observer;
  embq_view ids;
  embq_view values;
  void *stream;
  placed_id *winners; /* the last of each id, in order of id */
  placed_id *sorting;
  int64_t winner_count;
  embq_view rows;     /* where the values lie */
  uint8_t *host_rows; /* the same on the host, once a shard needs them there */
  uint8_t *piece;
  int64_t *targets;
  share *shares; /* for each part */
  embq_lock_set locks;
} updating;

/* A radix sort, which keeps equal ids in order and, unlike qsort, can be interrupted. */
static embq_status sort_by_id(updating *work, int64_t count) {
  enum { BITS = 8, DIGITS = 1 << BITS, BETWEEN_QUESTIONS = 1 << 20 };
  EMBQ_TRY_ALLOC(work->sorting, embq_alloc_array(count, sizeof *work->sorting));
  for (int shift = 0; shift < 64 && work->table->storage.rows >> shift > 0; shift += BITS) {
    placed_id *from = work->winners;
    int64_t starts[DIGITS + 1] = {0};
    for (int64_t index = 0; index < count; index++)
      starts[(from[index].id >> shift) % DIGITS + 1]++;
    for (int digit = 1; digit < DIGITS; digit++)
      starts[digit] += starts[digit - 1];
    for (int64_t index = 0; index < count; index++) {
      if ((index + 1) % BETWEEN_QUESTIONS == 0)
        EMBQ_TRY(embq_check_interrupt());
      work->sorting[starts[(from[index].id >> shift) % DIGITS]++] = from[index];
    }
    work->winners = work->sorting;
    work->sorting = from;
  }
  return EMBQ_OK;
}

static embq_status pick_winners(updating *work) {
  const int64_t count = work->ids.rows;
  EMBQ_TRY_ALLOC(work->winners, embq_alloc_array(count, sizeof *work->winners));
  EMBQ_TRY_ALLOC(work->targets, embq_alloc_array(count, sizeof *work->targets));
  const embq_view fetched = embq_vector(work->targets, work->ids.dtype, count, embq_cpu());
  EMBQ_TRY(embq_copy(&work->ids, &fetched, work->stream));
  for (int64_t position = 0; position < count; position++) {
    int64_t id = 0;
    int32_t narrow = 0;
    const size_t bytes = (size_t)embq_dtype_bytes(fetched.dtype);
    memcpy(bytes == sizeof id ? (void *)&id : &narrow,
           (char *)fetched.data + (size_t)position * bytes, bytes);
    id += narrow;
    if (id < 0 || id >= work->table->storage.rows)
      return EMBQ_FAIL(EMBQ_ERROR_INDEX,
                       "id %" PRId64 " at ids[%" PRId64 "] is outside the table's %" PRId64 " rows",
                       id, position, work->table->storage.rows);
    work->winners[position] = (placed_id){id, position};
  }
  EMBQ_TRY(sort_by_id(work, count));
  for (int64_t index = 0; index < count; index++)
    if (index + 1 == count || work->winners[index + 1].id != work->winners[index].id)
      work->winners[work->winner_count++] = work->winners[index];
  return EMBQ_OK;
}

static embq_status allocate(embq_view *view, embq_dtype dtype, int64_t rows, int64_t columns,
                            embq_device device) {
  *view = (embq_view){NULL, rows, columns, columns * embq_dtype_bytes(dtype), dtype, device};
  return embq_memory_alloc(&view->data, device, (size_t)(rows * view->row_stride_bytes));
}

static embq_status upload(embq_view *view, const void *data, embq_dtype dtype, int64_t rows,
                          int64_t columns, embq_device device) {
  const embq_view source = embq_matrix(data, dtype, rows, columns, embq_cpu());
  EMBQ_TRY(allocate(view, dtype, rows, columns, device));
  return embq_copy(&source, view, EMBQ_OWN_STREAM);
}

static embq_status quantize(updating *work) {
  const embq_row_shape shape = work->table->storage.shape;
  const embq_device device = work->values.device;
  const embq_observed *unused;
  EMBQ_TRY(embq_observed_ranges(work->observer, shape.format, device, 0, 0, &unused));
  EMBQ_TRY(allocate(&work->rows, EMBQ_DTYPE_U8, work->values.rows, shape.row_bytes, device));
  const embq_row_view row_view = embq_view_rows(shape, EMBQ_LAYOUT_PACKED, &work->rows);
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, device, work->stream));
  return embq_leave(&scope, embq_quantize_named_rows(&scope, work->method, work->observer,
                                                     &work->values, &work->ids, &row_view));
}

/* The first winner whose id is at least `row`. */
static const placed_id *first_from(const updating *work, int64_t row) {
  int64_t low = 0;
  for (int64_t high = work->winner_count; low < high;) {
    const int64_t middle = low + (high - low) / 2;
    if (work->winners[middle].id < row)
      low = middle + 1;
    else
      high = middle;
  }
  return &work->winners[low];
}

static embq_status fetch_rows(updating *work) {
  if (work->host_rows)
    return EMBQ_OK;
  const int64_t bytes = work->rows.rows * work->rows.columns;
  EMBQ_TRY_ALLOC(work->host_rows, embq_alloc_payload(2 * bytes));
  work->piece = work->host_rows + bytes;
  const embq_view fetched =
      embq_host_rows(work->host_rows, work->rows.rows, work->table->storage.shape);
  return embq_copy(&work->rows, &fetched, work->stream);
}

/* Whole rows that are on the shard's device already stay where they are. */
static embq_status prepare_share(updating *work, const embq_part *part, share *own) {
  const embq_region *place = &part->place;
  const embq_table *dense = part->dense;
  const placed_id *first = first_from(work, place->first_row);
  const placed_id *end = first_from(work, embq_end_row(place));
  if (first == end || embq_is_meta(dense->device))
    return EMBQ_OK;
  if (!dense->has_values)
    return embq_check_readable(work->table, place);
  const embq_row_shape shape = work->table->storage.shape;
  /* A borrower has a target for every row, so all of many shards must not borrow. */
  own->borrows_rows = place->columns == shape.dim &&
                      embq_same_device(dense->device, work->rows.device) &&
                      (end - first) * MOST_BORROWERS >= work->winner_count;
  if (own->borrows_rows) {
    own->rows = work->rows;
    memset(work->targets, 0xff, (size_t)work->rows.rows * sizeof *work->targets);
    for (const placed_id *winner = first; winner < end; winner++)
      work->targets[winner->position] = winner->id - place->first_row;
  } else {
    EMBQ_TRY(fetch_rows(work));
    const embq_row_shape narrow = dense->storage.shape;
    for (const placed_id *winner = first; winner < end; winner++) {
      const embq_column_cursor whole = {work->host_rows + winner->position * shape.row_bytes, shape,
                                        place->first_column};
      const embq_column_cursor slice = {work->piece + (winner - first) * narrow.row_bytes, narrow,
                                        0};
      (void)embq_splice_columns(&whole, &slice, 1, narrow.dim);
      work->targets[winner - first] = winner->id - place->first_row;
    }
    EMBQ_TRY(upload(&own->rows, work->piece, EMBQ_DTYPE_U8, end - first, narrow.row_bytes,
                    dense->device));
  }
  return upload(&own->targets, work->targets, EMBQ_DTYPE_I64, own->rows.rows, 1, dense->device);
}

static embq_status store_share(const embq_table *dense, const share *own) {
  if (!own->targets.data)
    return EMBQ_OK;
  EMBQ_TRY(embq_wait_for_lookups(dense));
  const embq_row_view row_view =
      embq_view_rows(dense->storage.shape, EMBQ_LAYOUT_PACKED, &own->rows);
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, dense->device, EMBQ_OWN_STREAM));
  const embq_status status =
      scope.backend->rows->scatter(&row_view, &dense->storage, own->targets.data, scope.stream);
  return embq_leave(&scope,
                    status == EMBQ_OK ? scope.backend->device->stream_wait(scope.stream) : status);
}

static embq_status apply(updating *work) {
  const embq_table *table = work->table;
  for (int64_t index = 0; index < table->part_count; index++) {
    EMBQ_TRY(embq_check_interrupt());
    EMBQ_TRY(prepare_share(work, &table->parts[index], &work->shares[index]));
  }
  EMBQ_TRY(embq_lock_set_stop_lookups(&work->locks));
  embq_status status = EMBQ_OK;
  for (int64_t index = 0; index < table->part_count && status == EMBQ_OK; index++)
    status = store_share(table->parts[index].dense, &work->shares[index]);
  embq_lock_set_resume_lookups(&work->locks);
  return status;
}

static embq_status update(updating *work, const embq_view *ids, const embq_view *values,
                          const embq_update_options *options) {
  embq_table *table = work->table;
  embq_update_options ours;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, options, "options"));
  EMBQ_TRY(embq_check_method(ours.method, ours.observer, 0));
  work->method = ours.method;
  EMBQ_TRY(embq_check_has_size(table));
  EMBQ_TRY(embq_check_writable(table));
  EMBQ_TRY(embq_check_vector(ids, "ids", EMBQ_ANY_INDEX, &work->ids));
  EMBQ_TRY(embq_check_view(values, "values", EMBQ_ANY_FLOAT, &work->values));
  EMBQ_TRY(embq_check_shape(values, "values", ids->rows, table->storage.shape.dim));
  EMBQ_TRY(embq_check_on(ids, "ids", values->device, "values"));
  if (ids->rows == 0 || embq_is_meta(embq_table_device(table)))
    return EMBQ_OK;
  if (embq_is_meta(values->device))
    return EMBQ_FAIL_ARGUMENT("values is on meta, which holds none");
  EMBQ_TRY(pick_winners(work));
  EMBQ_TRY(embq_observer_lock(work->observer = ours.observer));
  embq_status status = quantize(work);
  embq_observer_unlock(work->observer);
  EMBQ_TRY(status);
  EMBQ_TRY_ALLOC(work->shares, embq_alloc_array(table->part_count, sizeof *work->shares));
  EMBQ_TRY(embq_lock_set_add(&work->locks, table, EMBQ_TO_WRITE));
  EMBQ_TRY(embq_lock_set_acquire(&work->locks));
  status = apply(work);
  embq_lock_set_release(&work->locks);
  return status;
}

embq_status embq_table_update(embq_table *table, const embq_view *ids, const embq_view *values,
                              const embq_update_options *options, void *stream) {
  EMBQ_REQUIRE(table);
  updating work = {table, .stream = stream};
  const embq_status status = update(&work, ids, values, options);
  for (const share *own = work.shares; own && own < work.shares + table->part_count; own++) {
    embq_memory_free(own->targets.data, own->targets.device);
    if (!own->borrows_rows)
      embq_memory_free(own->rows.data, own->rows.device);
  }
  embq_memory_free(work.rows.data, work.rows.device);
  embq_lock_set_free(&work.locks);
  free(work.shares);
  free(work.host_rows);
  free(work.targets);
  free(work.winners);
  free(work.sorting);
  return embq_in_operation(status, "update", table->name);
}
