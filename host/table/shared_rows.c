/* The buffer has a step of this rank's ranges, and then one for each peer. */
#include "host/table/shared_rows.h"

#include "host/device/views.h"
#include "host/quantize/observer.h"
#include "host/table/table_write.h"

enum { MOST_STEP_ROWS = 1 << 17, LEAST_STEP_ROWS = 64, STEP_RANGES = 1 << 20 };

static int64_t most_step_rows(const embq_band *band, int64_t dim) {
  (void)dim;
  return embq_max(LEAST_STEP_ROWS, embq_min(MOST_STEP_ROWS, STEP_RANGES / band->count));
}

static int64_t buffer_bytes(const embq_band *band, int64_t dim) {
  (void)dim;
  return band->step_rows * band->count * (int64_t)sizeof(embq_observed);
}

static void merge(embq_observed *ranges, const embq_observed *others, int64_t rows) {
  for (int64_t row = 0; row < rows; row++) {
    const embq_range range = embq_extend_range(embq_range_of(ranges[row]), others[row].least);
    ranges[row] = embq_ends_of(embq_extend_range(range, others[row].greatest));
  }
}

static embq_status measure(const embq_band_step *now, const embq_held_piece *piece,
                           embq_observed *ranges) {
  const embq_observer_settings any_finite = {sizeof any_finite, .format = EMBQ_FORMAT_FP32};
  const embq_view values = embq_slice_rows(&piece->values, now->first, now->rows);
  const int64_t first_row = piece->region.first_row + now->first;
  embq_observer *observer;
  EMBQ_TRY(embq_observer_create(&observer, first_row, now->rows, values.device, &any_finite));
  embq_status status = embq_observe(observer, NULL, &values, now->stream);
  if (status == EMBQ_OK)
    status = embq_side_array_fetch(&observer->array, first_row, now->rows, ranges);
  embq_observer_free(observer);
  return status;
}

static embq_status measure_own(const embq_band_step *now) {
  const int64_t bytes = now->rows * (int64_t)sizeof(embq_observed);
  for (int32_t index = 0; index < now->peer_count; index++) {
    now->peers[index].sent = (embq_parcel){0, bytes};
    now->peers[index].received = (embq_parcel){(1 + index) * bytes, bytes};
  }
  embq_observed *ranges = now->buffer;
  embq_observed *target = ranges;
  for (int64_t index = 0; index < now->band->count; index++) {
    if (!now->band->pieces[index].table)
      continue;
    EMBQ_TRY(measure(now, &now->band->pieces[index], target));
    merge(ranges, target, target == ranges ? 0 : now->rows);
    target = ranges + now->rows;
  }
  return EMBQ_OK;
}

static embq_status prefer_observed(const embq_band_step *now, const embq_held_piece *piece) {
  embq_observer *observer = now->options->observer;
  const int64_t first_row = piece->region.first_row + now->first;
  const embq_observed *unused;
  EMBQ_TRY(embq_observer_lock(observer));
  const embq_status status = embq_observed_ranges(
      observer, now->options->format, piece->table->device, first_row, now->rows, &unused);
  embq_observer_unlock(observer);
  EMBQ_TRY(status);
  embq_observed *ranges = now->buffer;
  embq_observed *seen = ranges + now->rows;
  EMBQ_TRY(embq_side_array_fetch(&observer->array, first_row, now->rows, seen));
  for (int64_t row = 0; row < now->rows; row++)
    ranges[row] = embq_is_observed(seen[row]) ? seen[row] : ranges[row];
  return EMBQ_OK;
}

static embq_status write_step(const embq_band_step *now, const embq_held_piece *piece) {
  if (embq_is_meta(piece->table->device))
    return EMBQ_OK;
  if (now->options->observer)
    EMBQ_TRY(prefer_observed(now, piece));
  embq_table_options options = *now->options;
  const embq_observer_settings settings = {sizeof settings, .format = options.format};
  const embq_device device = piece->table->device;
  options.first_row = piece->region.first_row + now->first;
  EMBQ_TRY(
      embq_observer_create(&options.observer, options.first_row, now->rows, device, &settings));
  const embq_view source = embq_ranges_view(now->buffer, now->rows, embq_cpu());
  const embq_view target =
      embq_ranges_view(embq_observer_ranges(options.observer), now->rows, device);
  const embq_view values = embq_slice_rows(&piece->values, now->first, now->rows);
  embq_status status = embq_copy(&source, &target, now->stream);
  if (status == EMBQ_OK)
    status = embq_table_write_values(piece->table, now->first, &values, &options, now->stream);
  embq_observer_free(options.observer);
  piece->table->has_values = now->first + now->rows == piece->region.rows;
  return status;
}

static embq_status write_own(const embq_band_step *now) {
  embq_observed *ranges = now->buffer;
  for (int64_t index = 1; index <= now->peer_count; index++)
    merge(ranges, ranges + index * now->rows, now->rows);
  for (int64_t index = 0; index < now->band->count; index++)
    if (now->band->pieces[index].table)
      EMBQ_TRY(write_step(now, &now->band->pieces[index]));
  return EMBQ_OK;
}

const embq_band_work embq_sharing_ranges = {most_step_rows, buffer_bytes, measure_own, write_own};
