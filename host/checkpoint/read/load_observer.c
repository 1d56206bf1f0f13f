/* An observer is loaded as any side array is, and takes the stored settings too. */
#include "host/checkpoint/read/load.h"
#include "host/checkpoint/read/load_side_array.h"
#include "host/quantize/observer.h"
#include "host/quantize/observer_settings.h"

static embq_status load(embq_observer *observer, const embq_checkpoint *checkpoint,
                        const embq_stored_table *table, const embq_load_options *options) {
  embq_region region;
  embq_observer_settings settings;
  EMBQ_TRY(embq_wanted_region(table, options, &region));
  EMBQ_TRY(embq_observer_settings_from_attributes(table->attributes, &settings));
  if (settings.format != observer->settings.format)
    return EMBQ_FAIL_ARGUMENT("its observer is for %s, but this one is for %s",
                              embq_format_name(settings.format),
                              embq_format_name(observer->settings.format));
  embq_side_array *loaded;
  const embq_status status =
      embq_side_array_load(&loaded, &observer->array, checkpoint, table, &region);
  if (status == EMBQ_OK) {
    embq_side_array_begin_change(&observer->array);
    embq_side_array_swap(&observer->array, loaded);
    observer->settings = settings;
    embq_side_array_end_change(&observer->array);
  }
  embq_side_array_free(loaded);
  return status;
}

embq_status embq_observer_load(embq_observer *observer, const embq_checkpoint *checkpoint,
                               const char *name, const embq_load_options *options) {
  EMBQ_REQUIRE(observer);
  EMBQ_REQUIRE(checkpoint);
  embq_load_options ours;
  const embq_stored_table *table;
  EMBQ_TRY_AS(embq_read_load_options(options, &ours), "load observer");
  EMBQ_TRY_AS(embq_checkpoint_find(checkpoint, name, &table), "load observer");
  if (ours.sharding || ours.plan || ours.flags & ~(uint64_t)EMBQ_LOAD_GROW)
    return EMBQ_FAIL_ARGUMENT("load observer: only options.region and EMBQ_LOAD_GROW apply");
  EMBQ_TRY(embq_observer_lock(observer));
  const embq_status status = load(observer, checkpoint, table, &ours);
  embq_observer_unlock(observer);
  return embq_in_operation(status, "load the observer of", name);
}
