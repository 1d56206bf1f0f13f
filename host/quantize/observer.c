#include "host/quantize/observer.h"

#include "host/base/sized_struct.h"
#include "host/format/traits.h"
#include "host/quantize/observer_settings.h"

static json_t *attributes(const embq_side_array *array) {
  return embq_observer_settings_to_attributes(&((const embq_observer *)array)->settings);
}

static void clean_up(embq_side_array *array) {
  embq_memory_free(((embq_observer *)array)->scratch, array->device);
}

/* As an embq_observed has them. */
static const embq_side_column ends[] = {{"observer.least", INFINITY},
                                        {"observer.greatest", -INFINITY}};

const embq_side_kind embq_observer_kind = {.name = "observer",
                                           .contents = "ranges",
                                           .columns = ends,
                                           .column_count = 2,
                                           .owner_bytes = sizeof(embq_observer),
                                           .attributes = attributes,
                                           .clean_up = clean_up};

embq_status embq_observer_create(embq_observer **observer, int64_t first_row, int64_t rows,
                                 embq_device device, const embq_observer_settings *settings) {
  EMBQ_REQUIRE(observer);
  *observer = NULL;
  embq_observer_settings ours;
  EMBQ_TRY_AS(embq_read_observer_settings(settings, &ours), "create observer");
  embq_side_array *array;
  const embq_status status =
      embq_side_array_create(&array, &embq_observer_kind, first_row, rows, device);
  if (status != EMBQ_OK) {
    embq_side_array_free(array);
    return embq_in_operation(status, "create observer", NULL);
  }
  *observer = (embq_observer *)array;
  (*observer)->settings = ours;
  return EMBQ_OK;
}

void embq_observer_free(embq_observer *observer) {
  embq_side_array_free((embq_side_array *)observer);
}

embq_status embq_observer_lock(embq_observer *observer) {
  return observer ? embq_side_array_lock(&observer->array) : EMBQ_OK;
}

void embq_observer_unlock(embq_observer *observer) {
  if (observer)
    embq_side_array_unlock(&observer->array);
}

embq_status embq_observer_get_info(embq_observer *observer, embq_observer_info *info) {
  EMBQ_REQUIRE(observer);
  EMBQ_TRY(embq_observer_lock(observer));
  const embq_side_array *array = &observer->array;
  const embq_observer_info ours = {0, array->first_row,
                                   embq_side_array_view(array, array->first_row, array->rows)};
  embq_observer_unlock(observer);
  return embq_struct_write(info, &ours, sizeof ours, "info");
}

embq_status embq_observer_get_settings(embq_observer *observer, embq_observer_settings *settings) {
  EMBQ_REQUIRE(observer);
  EMBQ_TRY(embq_observer_lock(observer));
  const embq_observer_settings ours = observer->settings;
  embq_observer_unlock(observer);
  return embq_struct_write(settings, &ours, sizeof ours, "settings");
}

static embq_status check_format(const embq_observer *observer, embq_format format) {
  EMBQ_TRY(embq_check_takes_observer(format));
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
  EMBQ_TRY(embq_observer_lock(observer));
  const embq_status status = check_format(observer, ours.format);
  embq_side_array_begin_change(&observer->array);
  if (status == EMBQ_OK)
    observer->settings = ours;
  embq_side_array_end_change(&observer->array);
  embq_observer_unlock(observer);
  return status;
}

embq_status embq_observer_resize(embq_observer *observer, int64_t rows) {
  EMBQ_REQUIRE(observer);
  return embq_in_operation(embq_side_array_resize(&observer->array, rows), "resize observer", NULL);
}

embq_status embq_observed_ranges(const embq_observer *observer, embq_format format,
                                 embq_device device, int64_t first_row, int64_t rows,
                                 const embq_observed **ranges) {
  *ranges = NULL;
  if (!observer)
    return EMBQ_OK;
  EMBQ_TRY(check_format(observer, format));
  if (!embq_same_device(observer->array.device, device))
    return EMBQ_FAIL_ARGUMENT("the observer is on %s, but the rows are quantized on %s",
                              embq_device_to_name(observer->array.device).text,
                              embq_device_to_name(device).text);
  EMBQ_TRY(embq_side_array_check_rows(&observer->array, first_row, rows));
  if (rows > 0)
    *ranges = embq_side_array_view(&observer->array, first_row, rows).data;
  return EMBQ_OK;
}
