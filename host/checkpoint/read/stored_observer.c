#include "host/checkpoint/read/stored_observer.h"

#include "host/base/counters.h"
#include "host/base/memory.h"
#include "host/base/text.h"
#include "host/checkpoint/manifest/blocks.h"
#include "host/checkpoint/manifest/pending_manifest.h"
#include "host/checkpoint/read/load.h"
#include "host/quantize/observer.h"

#include <stdlib.h>

enum { LEAST, GREATEST, ENDS, PIECE_ROWS = 1 << 20 };

static const char *const tensor_names[ENDS] = {"observer.least", "observer.greatest"};
static const char *const scheme_names[] = {"current", "moving_average", NULL};

static embq_status add_row_tensor(embq_manifest *pending, int64_t index, int end) {
  const embq_stored_table *table = &pending->tables[index];
  const embq_stored_table tensor = {.name = tensor_names[end],
                                    .rows = table->rows,
                                    .dim = 1,
                                    .format = EMBQ_FORMAT_FP32,
                                    .is_meta = table->is_meta,
                                    .owner = table->name,
                                    .fill_bits =
                                        embq_f32_to_bits(end == LEAST ? INFINITY : -INFINITY)};
  EMBQ_TRY(embq_pending_add(pending, &tensor));
  table = &pending->tables[index];
  embq_stored_table *added = &pending->tables[pending->total - 1];
  int64_t bands = 0;
  EMBQ_TRY(embq_pending_replace_shards(added, table->shard_count));
  for (const embq_stored_shard *shard = table->shards; shard < table->shards + table->shard_count;
       shard++) {
    if (shard->region.first_column > 0)
      continue;
    added->shards[bands].region = (embq_region){shard->region.first_row, shard->region.rows, 0, 1};
    added->shards[bands++].file_index = shard->file_index;
  }
  added->shard_count = bands;
  return EMBQ_OK;
}

embq_status embq_pending_add_observer(embq_manifest *pending, int64_t index,
                                      embq_observer *observer) {
  embq_observer_settings settings = {.struct_size = sizeof settings};
  EMBQ_TRY(embq_observer_get_settings(observer, &settings));
  embq_stored_table *table = &pending->tables[index];
  table->attributes =
      json_pack("{s:s, s:s, s:f, s:b, s:b}", "observer.format", embq_format_name(settings.format),
                "observer.scheme", scheme_names[settings.scheme], "observer.averaging",
                (double)settings.averaging, "observer.is_frozen", settings.is_frozen,
                "observer.is_off", settings.is_off);
  if (!table->attributes)
    return EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu while writing JSON");
  table->first_row_tensor = pending->total;
  table->row_tensor_count = ENDS;
  EMBQ_TRY(add_row_tensor(pending, index, LEAST));
  return add_row_tensor(pending, index, GREATEST);
}

embq_status embq_check_observer_has(embq_observer *observer, const embq_region *region) {
  embq_observer_lock(observer);
  const embq_status status = embq_check_observed_rows(observer, region->first_row, region->rows);
  embq_observer_unlock(observer);
  return status;
}

embq_status embq_read_observer_rows(embq_observer *observer, const embq_stored_table *tensor,
                                    int64_t first_row, const embq_view *rows) {
  embq_observed *ranges;
  EMBQ_TRY_ALLOC(ranges, embq_alloc_array(rows->rows, sizeof *ranges));
  const embq_status status = embq_fetch_ranges(observer, first_row, rows->rows, ranges);
  const bool is_least = strcmp(tensor->name, tensor_names[LEAST]) == 0;
  for (int64_t row = 0; row < rows->rows; row++)
    ((float *)rows->data)[row] = is_least ? ranges[row].least : ranges[row].greatest;
  free(ranges);
  return embq_in_stored_table(status, tensor);
}

bool embq_stored_observer_format(const embq_stored_table *table, embq_format *format) {
  const char *name = json_string_value(json_object_get(table->attributes, "observer.format"));
  return name && embq_format_parse(name, format) == EMBQ_OK;
}

typedef struct loading {
  const embq_checkpoint *checkpoint;
  const embq_stored_table *tensors[ENDS];
  embq_observer_settings settings;
  embq_observer *spare;
  float *ends;
  embq_observed *ranges;
} loading;

static embq_status read_settings(loading *load, const embq_stored_table *table) {
  embq_observer_settings settings = {.struct_size = sizeof settings};
  if (!json_object_get(table->attributes, "observer.format"))
    return EMBQ_FAIL_ARGUMENT("it was saved without an observer");
  const char *scheme = json_string_value(json_object_get(table->attributes, "observer.scheme"));
  const double averaging =
      json_number_value(json_object_get(table->attributes, "observer.averaging"));
  const json_t *is_frozen = json_object_get(table->attributes, "observer.is_frozen");
  const json_t *is_off = json_object_get(table->attributes, "observer.is_off");
  int choice = 0;
  if (!embq_stored_observer_format(table, &settings.format) || !scheme ||
      embq_parse_choice(scheme, scheme_names, &choice) != EMBQ_OK ||
      !(averaging > 0 && averaging <= 1) || !json_is_boolean(is_frozen) || !json_is_boolean(is_off))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "its observer's settings are damaged, or of a later embq");
  settings.scheme = (embq_scheme)choice;
  settings.averaging = (float)averaging;
  settings.is_frozen = json_is_true(is_frozen);
  settings.is_off = json_is_true(is_off);
  return embq_read_observer_settings(&settings, &load->settings);
}

static embq_status find_tensors(loading *load, const embq_stored_table *table) {
  const embq_stored_table *tensors = &load->checkpoint->manifest.tables[table->first_row_tensor];
  for (int end = LEAST; end < ENDS; end++) {
    for (int64_t index = 0; index < table->row_tensor_count; index++)
      if (strcmp(tensors[index].name, tensor_names[end]) == 0 && tensors[index].dim == 1)
        load->tensors[end] = &tensors[index];
    if (!load->tensors[end])
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "it lacks the row tensor '%s'", tensor_names[end]);
  }
  return EMBQ_OK;
}

static embq_status read_ranges(loading *load, int64_t first_row, int64_t count) {
  EMBQ_TRY_ALLOC(load->ends, embq_alloc_array(embq_min(count, PIECE_ROWS), sizeof *load->ends));
  EMBQ_TRY_ALLOC(load->ranges, embq_alloc_array(embq_min(count, PIECE_ROWS), sizeof *load->ranges));
  for (int64_t done = 0; done < count; done += PIECE_ROWS) {
    const int64_t rows = embq_min(PIECE_ROWS, count - done);
    for (int end = LEAST; end < ENDS; end++) {
      EMBQ_TRY(embq_checkpoint_read_rows(load->checkpoint, load->tensors[end], first_row + done,
                                         rows, load->ends));
      for (int64_t row = 0; row < rows; row++)
        *(end == LEAST ? &load->ranges[row].least : &load->ranges[row].greatest) = load->ends[row];
    }
    const embq_view source = embq_ranges_view(load->ranges, rows, embq_cpu());
    const embq_view target =
        embq_ranges_view(load->spare->ranges + done, rows, load->spare->device);
    EMBQ_TRY(embq_copy(&source, &target, EMBQ_OWN_STREAM));
  }
  return EMBQ_OK;
}

static embq_status load_from(loading *load, embq_observer *observer, const embq_stored_table *table,
                             const embq_load_options *options) {
  embq_region region;
  EMBQ_TRY(embq_wanted_region(table, options, &region));
  EMBQ_TRY(read_settings(load, table));
  EMBQ_TRY(find_tensors(load, table));
  if (load->settings.format != observer->settings.format)
    return EMBQ_FAIL_ARGUMENT("its observer is for %s, but this one is for %s",
                              embq_format_name(load->settings.format),
                              embq_format_name(observer->settings.format));
  const int64_t stored = embq_max(0, embq_min(region.rows, table->rows - region.first_row));
  if (!embq_is_meta(observer->device))
    EMBQ_TRY(embq_check_stored_rows(table));
  EMBQ_TRY(
      embq_observer_create(&load->spare, region.first_row, region.rows, observer->device, NULL));
  if (embq_is_meta(observer->device))
    embq_count(EMBQ_BYTES_SKIPPED, stored * (int64_t)sizeof(embq_observed));
  else
    EMBQ_TRY(read_ranges(load, region.first_row, stored));
  embq_observer_swap_ranges(observer, load->spare);
  observer->settings = load->settings;
  return EMBQ_OK;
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
  loading load = {.checkpoint = checkpoint};
  embq_observer_lock(observer);
  const embq_status status = load_from(&load, observer, table, &ours);
  embq_observer_unlock(observer);
  embq_observer_free(load.spare);
  free(load.ends);
  free(load.ranges);
  return embq_in_operation(status, "load the observer of", name);
}
