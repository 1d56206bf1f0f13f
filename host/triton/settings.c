#include "host/triton/settings.h"

#include "host/plugin/failure.h"
#include "host/plugin/names.h"
#include "host/triton/placement.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const char *parameter(const json_t *config, const char *key) {
  const json_t *found = json_object_get(json_object_get(config, "parameters"), key);
  return json_string_value(json_object_get(found, "string_value"));
}

static embq_status check_keys(const json_t *config) {
  static const char *const texts[] = {"checkpoint", "features", "devices", "shard", "plan"};
  const char *key;
  json_t *value;
  json_object_foreach(json_object_get(config, "parameters"), key, value) {
    bool is_known = strncmp(key, "TRITON_", strlen("TRITON_")) == 0;
    for (size_t index = 0; index < sizeof texts / sizeof *texts; index++)
      is_known |= strcmp(key, texts[index]) == 0;
    for (int index = 0; index < TRITON_NUMBERS; index++)
      is_known |= strcmp(key, triton_numbers[index].key) == 0;
    if (!is_known)
      return FAIL_ARGUMENT("embq has no parameter '%s'", key);
  }
  return EMBQ_OK;
}

static embq_status read_number(const json_t *config, const triton_number *number, int64_t *value) {
  const char *text = parameter(config, number->key);
  char *end = NULL;
  *value = text ? strtoll(text, &end, 10) : number->usual;
  if (text && (end == text || *end || *value < number->least || *value > number->most))
    return FAIL_ARGUMENT("the parameter %s is '%s', and must be a whole number from %" PRId64
                         " to %" PRId64,
                         number->key, text, number->least, number->most);
  return EMBQ_OK;
}

static embq_status add_device(triton_settings *settings, const char *name) {
  embq_device *device = &settings->devices[settings->ranks++];
  TRY_EMBQ(embq_device_parse(name, device));
  if (device->kind != settings->devices->kind || device->kind == EMBQ_DEVICE_META)
    return FAIL_ARGUMENT("they must be all cpu, or all GPUs");
  for (const embq_device *other = settings->devices; other < device; other++)
    if (device->kind == EMBQ_DEVICE_CUDA && other->index == device->index)
      return FAIL_ARGUMENT("it has cuda:%d twice, and NCCL needs a GPU for each rank",
                           device->index);
  return plugin_adopt_error(embq_device_check(*device));
}

static embq_status read_devices(triton_settings *settings, const char *given) {
  TRY_CALLOC(settings->devices, strlen(given) + 1);
  char *text = strdup(given);
  embq_status status = text ? EMBQ_OK : FAIL_MEMORY();
  for (char *rest = text; rest && status == EMBQ_OK;)
    status = add_device(settings, strsep(&rest, ","));
  free(text);
  return status;
}

static embq_status read_features(triton_settings *settings, const char *text,
                                 const embq_checkpoint *checkpoint) {
  json_error_t error;
  json_t *document = text ? json_loads(text, JSON_REJECT_DUPLICATES, &error) : NULL;
  json_t *list = NULL;
  embq_status status;
  if (text &&
      (!document || json_unpack_ex(document, &error, JSON_STRICT, "{so}", "features", &list) != 0))
    status = FAIL_ARGUMENT("the parameter features must be JSON such as {\"features\": [...]}: %s",
                           error.text);
  else
    status = triton_features_read(&settings->features, list, checkpoint,
                                  settings->numbers[TRITON_MAX_IDS], settings->ranks);
  json_decref(document);
  return status;
}

/* An ensemble trusts these widths, and the checkpoint may have changed since they were written. */
static embq_status check_outputs(const triton_features *features, const json_t *outputs) {
  for (size_t index = 0; index < json_array_size(outputs); index++) {
    const json_t *output = json_array_get(outputs, index);
    const char *name = json_string_value(json_object_get(output, "name"));
    if (!name || strcmp(name, TRITON_VERSION) == 0)
      continue;
    const json_t *first = json_object_get(features->outputs, name);
    if (!first)
      return FAIL_ARGUMENT("no feature gives the output '%s'", name);
    const int64_t columns = triton_output_columns(features, json_integer_value(first));
    const int64_t stated = json_integer_value(json_array_get(json_object_get(output, "dims"), 1));
    if (stated != columns && stated != -1)
      return FAIL_ARGUMENT("the output '%s' must have the dims [-1, %" PRId64
                           "] for this checkpoint; export the model again",
                           name, columns);
  }
  return EMBQ_OK;
}

static embq_status read_plan(triton_settings *settings, const json_t *config,
                             const embq_checkpoint *checkpoint) {
  const char *json = parameter(config, "plan");
  const char *kind = parameter(config, "shard");
  if (json && kind)
    return FAIL_ARGUMENT("the parameters shard and plan do not go together");
  const int placement = kind ? triton_find_choice(kind, plugin_placement_names) : EMBQ_PLACE_AUTO;
  if (placement < 0)
    return FAIL_ARGUMENT(
        "the parameter shard is '%s', and must be auto, replicate, table, row or column", kind);
  const triton_cluster cluster = {settings->devices, settings->ranks,
                                  settings->numbers[TRITON_MAX_SAMPLES],
                                  settings->numbers[TRITON_HOT_BYTES] > 0};
  if (json)
    TRY_AS(triton_read_plan(&settings->plan, json, &cluster), "the parameter plan");
  else if (settings->ranks > 1)
    TRY(triton_make_plan(&settings->plan, &settings->features, checkpoint,
                         (embq_placement)placement, &cluster));
  return EMBQ_OK;
}

static embq_status fit_to_checkpoint(triton_settings *settings, const json_t *config,
                                     const embq_checkpoint *checkpoint) {
  TRY(read_features(settings, parameter(config, "features"), checkpoint));
  TRY(check_outputs(&settings->features, json_object_get(config, "output")));
  return read_plan(settings, config, checkpoint);
}

embq_status triton_settings_read(triton_settings *settings, const json_t *config,
                                 const char *folder) {
  TRY(check_keys(config));
  for (int index = 0; index < TRITON_NUMBERS; index++)
    TRY(read_number(config, &triton_numbers[index], &settings->numbers[index]));
  const int64_t batch = json_integer_value(json_object_get(config, "max_batch_size"));
  settings->max_requests = batch > 1 ? batch : 1;
  const char *devices = parameter(config, "devices");
  const bool is_chosen = devices && strcmp(devices, "auto") != 0;
  TRY_AS(read_devices(settings, is_chosen                       ? devices
                                : settings->numbers[TRITON_MAP] ? "cpu"
                                                                : "auto"),
         "the parameter devices");
  const char *path = parameter(config, "checkpoint");
  if (!path)
    return FAIL_ARGUMENT("the parameter checkpoint is missing");
  char *joined;
  if (asprintf(&joined, "%s%s%s", *path == '/' ? "" : folder, *path == '/' ? "" : "/", path) < 0)
    return FAIL_MEMORY();
  settings->checkpoint = joined;
  embq_checkpoint *checkpoint;
  TRY_EMBQ(embq_checkpoint_open(&checkpoint, settings->checkpoint));
  const embq_status status = fit_to_checkpoint(settings, config, checkpoint);
  embq_checkpoint_free(checkpoint);
  return status;
}

void triton_settings_free(triton_settings *settings) {
  free(settings->checkpoint);
  triton_features_free(&settings->features);
  free(settings->devices);
  embq_plan_free(settings->plan);
}
