/* Observers: their settings and their memory. */
#include "host/quantize/observer.h"

#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/base/sizes.h"

#include <inttypes.h>
#include <stdlib.h>

#define DEFAULT_AVERAGING 0.01F
#define MOST_ROWS (INT64_MAX / 64)

embq_status embq_read_observer_settings(const embq_observer_settings *theirs,
                                        embq_observer_settings *ours) {
  EMBQ_TRY(embq_struct_read(ours, sizeof *ours, theirs, "settings"));
  embq_row_shape shape;
  EMBQ_TRY(embq_make_row_shape(ours->format, 1, &shape));
  if ((unsigned)ours->scheme > EMBQ_SCHEME_MOVING_AVERAGE)
    return EMBQ_FAIL_ARGUMENT("%d is not an embq_scheme", (int)ours->scheme);
  if (!(ours->averaging >= 0 && ours->averaging <= 1))
    return EMBQ_FAIL_ARGUMENT("averaging is %g, outside 0 to 1", ours->averaging);
  ours->averaging = ours->averaging > 0 ? ours->averaging : DEFAULT_AVERAGING;
  return EMBQ_OK;
}

static embq_status mark_unobserved(const embq_observer *observer) {
  enum { PIECE_ROWS = 1 << 16 };
  const int64_t step = embq_min(observer->rows, PIECE_ROWS);
  embq_observed *piece;
  EMBQ_TRY_ALLOC(piece, embq_alloc_array(step, sizeof *piece));
  for (int64_t row = 0; row < step; row++)
    piece[row] = (embq_observed){INFINITY, -INFINITY};
  embq_status status = EMBQ_OK;
  for (int64_t first = 0; first < observer->rows && status == EMBQ_OK; first += step) {
    const int64_t rows = embq_min(step, observer->rows - first);
    const embq_view source = embq_ranges_view(piece, rows, embq_cpu());
    const embq_view target = embq_ranges_view(observer->ranges + first, rows, observer->device);
    status = embq_copy(&source, &target, EMBQ_OWN_STREAM);
  }
  free(piece);
  return status;
}

static embq_status create(embq_observer **made, int64_t first_row, int64_t rows, embq_device device,
                          const embq_observer_settings *settings) {
  if (first_row < 0 || first_row > MOST_ROWS || rows < 0 || rows > MOST_ROWS)
    return EMBQ_FAIL_ARGUMENT("it cannot have %" PRId64 " rows from row %" PRId64, rows, first_row);
  EMBQ_TRY(embq_device_check(device));
  embq_observer *observer;
  EMBQ_TRY_ALLOC(observer, *made = embq_alloc_array(1, sizeof *observer));
  *observer =
      (embq_observer){1, device, PTHREAD_MUTEX_INITIALIZER, .first_row = first_row, .rows = rows};
  EMBQ_TRY(embq_read_observer_settings(settings, &observer->settings));
  void *memory;
  EMBQ_TRY(embq_memory_alloc(&memory, device, (size_t)rows * sizeof(embq_observed)));
  observer->ranges = memory;
  return memory ? mark_unobserved(observer) : EMBQ_OK;
}

embq_status embq_observer_create(embq_observer **observer, int64_t first_row, int64_t rows,
                                 embq_device device, const embq_observer_settings *settings) {
  EMBQ_REQUIRE(observer);
  *observer = NULL;
  const embq_status status = create(observer, first_row, rows, device, settings);
  if (status != EMBQ_OK) {
    embq_observer_free(*observer);
    *observer = NULL;
  }
  return embq_in_operation(status, "create observer", NULL);
}

embq_observer *embq_observer_retain(embq_observer *observer) {
  if (observer)
    atomic_fetch_add(&observer->references, 1);
  return observer;
}

void embq_observer_free(embq_observer *observer) {
  if (!observer || atomic_fetch_sub(&observer->references, 1) > 1)
    return;
  embq_memory_free(observer->ranges, observer->device);
  embq_memory_free(observer->scratch, observer->device);
  free(observer);
}

void embq_observer_lock(embq_observer *observer) {
  if (observer)
    pthread_mutex_lock(&observer->lock);
}

void embq_observer_unlock(embq_observer *observer) {
  if (observer)
    pthread_mutex_unlock(&observer->lock);
}

embq_status embq_observer_get_info(embq_observer *observer, embq_observer_info *info) {
  EMBQ_REQUIRE(observer);
  embq_observer_lock(observer);
  const embq_observer_info ours = {
      0, observer->first_row, embq_ranges_view(observer->ranges, observer->rows, observer->device)};
  embq_observer_unlock(observer);
  return embq_struct_write(info, &ours, sizeof ours, "info");
}

embq_status embq_observer_get_settings(embq_observer *observer, embq_observer_settings *settings) {
  EMBQ_REQUIRE(observer);
  embq_observer_lock(observer);
  const embq_observer_settings ours = observer->settings;
  embq_observer_unlock(observer);
  return embq_struct_write(settings, &ours, sizeof ours, "settings");
}

static embq_status check_format(const embq_observer *observer, embq_format format) {
  if (format != observer->settings.format)
    return EMBQ_FAIL_ARGUMENT("the observer is for %s, not %s",
                              embq_format_name(observer->settings.format),
                              embq_format_name(format));
  return EMBQ_OK;
}

embq_status embq_observer_set_settings(embq_observer *observer,
                                       const embq_observer_settings *settings) {
  EMBQ_REQUIRE(observer);
  embq_observer_settings ours;
  EMBQ_TRY(embq_read_observer_settings(settings, &ours));
  embq_observer_lock(observer);
  const embq_status status = check_format(observer, ours.format);
  if (status == EMBQ_OK)
    observer->settings = ours;
  embq_observer_unlock(observer);
  return status;
}

void embq_observer_swap_ranges(embq_observer *a, embq_observer *b) {
  const int64_t first_row = a->first_row;
  const int64_t rows = a->rows;
  embq_observed *ranges = a->ranges;
  a->first_row = b->first_row;
  a->rows = b->rows;
  a->ranges = b->ranges;
  b->first_row = first_row;
  b->rows = rows;
  b->ranges = ranges;
}

static embq_status resize(embq_observer *observer, int64_t rows, embq_observer **spare) {
  EMBQ_TRY(create(spare, observer->first_row, rows, observer->device, NULL));
  const int64_t kept = embq_min(rows, observer->rows);
  const embq_view source = embq_ranges_view(observer->ranges, kept, observer->device);
  const embq_view target = embq_ranges_view((*spare)->ranges, kept, observer->device);
  EMBQ_TRY(embq_copy(&source, &target, EMBQ_OWN_STREAM));
  embq_observer_swap_ranges(observer, *spare);
  return EMBQ_OK;
}

embq_status embq_observer_resize(embq_observer *observer, int64_t rows) {
  EMBQ_REQUIRE(observer);
  embq_observer *spare = NULL;
  embq_observer_lock(observer);
  const embq_status status = rows == observer->rows ? EMBQ_OK : resize(observer, rows, &spare);
  embq_observer_unlock(observer);
  embq_observer_free(spare);
  return embq_in_operation(status, "resize observer", NULL);
}

embq_status embq_check_observed_rows(const embq_observer *observer, int64_t first_row,
                                     int64_t rows) {
  if (rows > 0 && embq_is_meta(observer->device))
    return EMBQ_FAIL_ARGUMENT("the observer is on meta, which holds no ranges");
  if (rows > 0 &&
      (first_row < observer->first_row || first_row - observer->first_row > observer->rows - rows))
    return EMBQ_FAIL_ARGUMENT("the observer has %" PRId64 " rows from row %" PRId64
                              ", and lacks some of the %" PRId64 " from row %" PRId64,
                              observer->rows, observer->first_row, rows, first_row);
  return EMBQ_OK;
}

embq_status embq_observed_ranges(const embq_observer *observer, embq_format format,
                                 embq_device device, int64_t first_row, int64_t rows,
                                 const embq_observed **ranges) {
  *ranges = NULL;
  if (!observer)
    return EMBQ_OK;
  EMBQ_TRY(check_format(observer, format));
  if (!embq_same_device(observer->device, device))
    return EMBQ_FAIL_ARGUMENT("the observer is on %s, but the rows are quantized on %s",
                              embq_device_to_name(observer->device).text,
                              embq_device_to_name(device).text);
  EMBQ_TRY(embq_check_observed_rows(observer, first_row, rows));
  if (rows > 0)
    *ranges = observer->ranges + (first_row - observer->first_row);
  return EMBQ_OK;
}

embq_status embq_fetch_ranges(embq_observer *observer, int64_t first_row, int64_t rows,
                              embq_observed *ranges) {
  embq_observer_lock(observer);
  embq_status status = embq_check_observed_rows(observer, first_row, rows);
  if (status == EMBQ_OK && rows > 0) {
    const embq_view source = embq_ranges_view(observer->ranges + (first_row - observer->first_row),
                                              rows, observer->device);
    const embq_view target = embq_ranges_view(ranges, rows, embq_cpu());
    status = embq_copy(&source, &target, EMBQ_OWN_STREAM);
  }
  embq_observer_unlock(observer);
  return status;
}
