/* Filling a table at random, on its devices and a piece at a time. */
#include "host/base/interrupt.h"
#include "host/base/sized_struct.h"
#include "host/device/views.h"
#include "host/quantize/rows.h"
#include "host/table/parts.h"
#include "host/table/replace_rows.h"

typedef struct filling {
  embq_table *table;
  embq_random_options options;
  embq_lock_set locks;
} filling;

/* No row's range is wider than that of one with both ends. */
static embq_status check_ends(const filling *work) {
  const embq_random_options *options = &work->options;
  if (!(options->low <= options->high) || !embq_is_finite(options->high - options->low))
    return EMBQ_FAIL_ARGUMENT("values cannot be drawn from %g to %g", options->low, options->high);
  const float ends[2] = {options->low, options->high};
  uint64_t row[4];
  const embq_format format = work->table->storage.shape.format;
  const embq_view values = embq_matrix(ends, EMBQ_DTYPE_F32, 1, 2, embq_cpu());
  const embq_view rows = embq_matrix(row, EMBQ_DTYPE_U8, 1, embq_row_bytes(format, 2), embq_cpu());
  const embq_quantize_options quantizing = {sizeof quantizing, .format = format};
  const embq_status status = embq_quantize_rows(&values, &rows, &quantizing, NULL);
  return status == EMBQ_ERROR_VALUE
             ? EMBQ_FAIL(status, "%s cannot hold values from %g to %g", embq_format_name(format),
                         options->low, options->high)
             : status;
}

static embq_status fill_piece(const embq_scope *scope, const embq_draw_job *job,
                              const embq_storage *storage, int64_t first_row, embq_view packed) {
  const bool is_staged = !scope->backend->stores_portable_rows;
  packed.rows = job->values.rows;
  const embq_row_view target = is_staged
                                   ? embq_view_rows(storage->shape, EMBQ_LAYOUT_PACKED, &packed)
                                   : embq_view_portable(storage, first_row, packed.rows);
  int64_t bad_row;
  EMBQ_TRY(embq_check_interrupt());
  EMBQ_TRY(scope->backend->step->draw(job, scope->stream));
  EMBQ_TRY(scope->backend->rows->quantize(&job->values,
                                          storage->shape.dim < job->dim ? job->ranges : NULL,
                                          &target, &bad_row, scope->stream));
  if (bad_row != EMBQ_NO_BAD_ROW)
    return EMBQ_FAIL(EMBQ_ERROR_VALUE, "%s cannot hold some of the values from %g to %g",
                     embq_format_name(storage->shape.format), job->least, job->greatest);
  return is_staged
             ? scope->backend->rows->prepack_checked(&target, storage, first_row, scope->stream)
             : EMBQ_OK;
}

static embq_status fill_rows(embq_scope *scope, const filling *work, const embq_part *part) {
  const embq_storage *storage = &part->dense->storage;
  const int32_t dim = work->table->storage.shape.dim;
  const int64_t step = embq_staging_rows(storage->rows, dim);
  embq_view values;
  embq_view ranges;
  embq_view packed = {0};
  EMBQ_TRY(embq_scratch(scope, EMBQ_DTYPE_F32, step, storage->shape.dim, &values));
  EMBQ_TRY(embq_scratch(scope, EMBQ_DTYPE_F32, step, 2, &ranges));
  if (!scope->backend->stores_portable_rows)
    EMBQ_TRY(embq_scratch(scope, EMBQ_DTYPE_U8, step, storage->shape.row_bytes, &packed));
  for (int64_t first = 0; first < storage->rows; first += step) {
    const embq_draw_job job = {embq_slice_rows(&values, 0, embq_min(step, storage->rows - first)),
                               ranges.data,
                               embq_step_key(work->options.seed, EMBQ_FILL_STEP),
                               part->place.first_row + first,
                               (int32_t)part->place.first_column,
                               dim,
                               work->options.low,
                               work->options.high};
    EMBQ_TRY(fill_piece(scope, &job, storage, first, packed));
  }
  return scope->backend->device->stream_wait(scope->stream);
}

static bool is_real(const embq_part *part) {
  return !embq_is_meta(part->dense->device);
}

static embq_status take_values_away(const embq_table *table) {
  const embq_part *end = table->parts + table->part_count;
  for (const embq_part *part = table->parts; part < end; part++) {
    if (!is_real(part) && part->dense->home.kind != EMBQ_DEVICE_UNSET)
      EMBQ_TRY(embq_table_go_home(part->dense));
    EMBQ_TRY(embq_wait_for_lookups(part->dense));
  }
  for (const embq_part *part = table->parts; part < end; part++)
    part->dense->has_values = is_real(part) && part->place.rows == 0;
  return EMBQ_OK;
}

static embq_status fill(filling *work) {
  const embq_table *table = work->table;
  EMBQ_TRY(embq_lock_set_stop_lookups(&work->locks));
  const embq_status status = take_values_away(table);
  embq_lock_set_resume_lookups(&work->locks);
  EMBQ_TRY(status);
  for (const embq_part *part = table->parts; part < table->parts + table->part_count; part++) {
    if (!is_real(part) || part->place.rows == 0)
      continue;
    embq_scope scope;
    EMBQ_TRY(embq_enter(&scope, part->dense->device, EMBQ_OWN_STREAM));
    EMBQ_TRY(embq_leave(&scope, fill_rows(&scope, work, part)));
    EMBQ_TRY(embq_reload_hot_rows(part->dense));
    part->dense->has_values = true;
  }
  return EMBQ_OK;
}

static embq_status check_and_fill(filling *work, const embq_random_options *options) {
  EMBQ_TRY(embq_struct_read(&work->options, sizeof work->options, options, "options"));
  EMBQ_TRY(embq_check_has_size(work->table));
  EMBQ_TRY(embq_check_writable(work->table));
  EMBQ_TRY(check_ends(work));
  EMBQ_TRY(embq_lock_set_add(&work->locks, work->table, EMBQ_TO_WRITE));
  EMBQ_TRY(embq_lock_set_acquire(&work->locks));
  const embq_status status = fill(work);
  embq_lock_set_release(&work->locks);
  return status;
}

embq_status embq_table_fill_random(embq_table *table, const embq_random_options *options) {
  EMBQ_REQUIRE(table);
  filling work = {.table = table};
  const embq_status status = check_and_fill(&work, options);
  embq_lock_set_free(&work.locks);
  return embq_in_operation(status, "fill", table->name);
}
