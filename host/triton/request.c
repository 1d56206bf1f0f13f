#include "host/triton/request.h"

#include "host/triton/metrics.h"

#include <inttypes.h>

#define FAIL_OVERSIZED(...)                                                                        \
  (plugin_set_error(__VA_ARGS__), plugin_last_error()->kind = TRITON_OVERSIZED, EMBQ_ERROR_ARGUMENT)

int64_t triton_request_words(const triton_features *features, int64_t requests, int64_t extent) {
  return requests * (features->count + 2) + extent * (features->count + features->pooled_count);
}

static embq_status extend(triton_request *request, const triton_settings *settings,
                          int64_t samples) {
  const int64_t most = settings->numbers[TRITON_MAX_SAMPLES];
  if (samples > most)
    return FAIL_OVERSIZED("the request has %" PRId64
                          " samples, and this model's max_samples is %" PRId64,
                          samples, most);
  request->extent = samples > request->extent ? samples : request->extent;
  return EMBQ_OK;
}

static embq_status place_even_bags(triton_request *request, const triton_settings *settings,
                                   int64_t *first_bags) {
  const int64_t features = settings->features.count;
  const int64_t offsets = request->inputs[TRITON_OFFSETS].length;
  if (offsets == 0 || (offsets - 1) % features != 0)
    return FAIL_ARGUMENT(
        "a request needs %" PRId64
        " * samples + 1 offsets, the last for the end of the last bag, and this one has %" PRId64,
        features, offsets);
  if (request->inputs[TRITON_INVERSE].handle)
    return FAIL_ARGUMENT("there are inverse_indices, but no batch_sizes");
  request->samples = (offsets - 1) / features;
  for (int64_t feature = 0; feature <= features; feature++)
    first_bags[feature] = feature * request->samples;
  return extend(request, settings, request->samples);
}

static embq_status place_uneven_bags(triton_request *request, const triton_settings *settings,
                                     int64_t *first_bags) {
  const int64_t features = settings->features.count;
  const triton_input *sizes = &request->inputs[TRITON_BATCH_SIZES];
  if (sizes->length != features)
    return FAIL_ARGUMENT("there are %" PRId64 " batch_sizes for %" PRId64 " features",
                         sizes->length, features);
  first_bags[0] = 0;
  TRY(triton_read_input(sizes, first_bags + 1));
  for (int64_t feature = 0; feature < features; feature++) {
    const int64_t size = first_bags[feature + 1];
    if (size < 0)
      return FAIL_ARGUMENT("batch_sizes[%" PRId64 "] is %" PRId64, feature, size);
    TRY(extend(request, settings, size));
    first_bags[feature + 1] = first_bags[feature] + size;
  }
  const int64_t offsets = request->inputs[TRITON_OFFSETS].length;
  if (offsets != first_bags[features] + 1)
    return FAIL_ARGUMENT("there are %" PRId64 " offsets, but batch_sizes add up to %" PRId64
                         " bags, which need one more",
                         offsets, first_bags[features]);
  return EMBQ_OK;
}

static embq_status check_offsets(const triton_request *request, int64_t bags) {
  const int64_t *offsets = request->offsets;
  const int64_t ids = request->inputs[TRITON_IDS].length;
  if (offsets[0] != 0 || offsets[bags] != ids)
    return FAIL_ARGUMENT("the offsets run from %" PRId64 " to %" PRId64
                         ", and must run from 0 to the number of ids, %" PRId64,
                         offsets[0], offsets[bags], ids);
  for (int64_t bag = 0; bag < bags; bag++)
    if (offsets[bag + 1] < offsets[bag])
      return FAIL_ARGUMENT("bag %" PRId64 " has offsets %" PRId64 " and %" PRId64
                           ", which must not decrease",
                           bag, offsets[bag], offsets[bag + 1]);
  return EMBQ_OK;
}

static embq_status check_ids(const triton_request *request, const triton_features *features) {
  for (int64_t index = 0; index < features->count; index++)
    if (triton_ids_of(request, index) > features->items[index].max_ids)
      return FAIL_OVERSIZED("feature %" PRId64 ", table '%s', has %" PRId64
                            " ids, and its max_ids is %" PRId64 ", which a features file can raise",
                            index, features->items[index].table, triton_ids_of(request, index),
                            features->items[index].max_ids);
  const triton_input *weights = &request->inputs[TRITON_WEIGHTS];
  const int64_t pooled_ids = triton_first_id_of(request, features->pooled_count);
  if (weights->handle && weights->length != pooled_ids)
    return FAIL_ARGUMENT("there are %" PRId64 " weights for %" PRId64 " ids%s", weights->length,
                         pooled_ids,
                         features->pooled_count < features->count ? " of pooled features" : "");
  return EMBQ_OK;
}

/* With no inverse indices, a feature's one bag stands for every sample. */
static embq_status imply_samples(triton_request *request, int64_t pooled_count) {
  request->samples = pooled_count > 0;
  for (int64_t feature = 0; feature < pooled_count; feature++) {
    const int64_t bags = triton_bags_of(request, feature);
    if (bags != 1 && request->samples != 1 && bags != request->samples)
      return FAIL_ARGUMENT("batch_sizes has both %" PRId64 " and %" PRId64
                           "; without inverse_indices, each pooled feature must have one bag, or "
                           "one for each sample",
                           request->samples, bags);
    request->samples = bags == 1 ? request->samples : bags;
  }
  return EMBQ_OK;
}

/* In a merged batch, an index past the request's own bags would name a neighbour's. */
static embq_status read_inverse(triton_request *request, const triton_settings *settings,
                                int64_t *inverse) {
  const int64_t pooled_count = settings->features.pooled_count;
  const triton_input *input = &request->inputs[TRITON_INVERSE];
  if (pooled_count == 0 || input->length % pooled_count != 0)
    return FAIL_ARGUMENT("there are %" PRId64 " inverse_indices; there must be %" PRId64
                         " for each sample, one for each pooled feature",
                         input->length, pooled_count);
  request->samples = input->length / pooled_count;
  TRY(extend(request, settings, request->samples));
  TRY(triton_read_input(input, inverse));
  request->inverse = inverse;
  request->words += input->length;
  for (int64_t feature = 0; feature < pooled_count; feature++)
    for (int64_t sample = 0; sample < request->samples; sample++, inverse++)
      if (*inverse < 0 || *inverse >= triton_bags_of(request, feature))
        return FAIL_ARGUMENT("inverse_indices[%" PRId64 "][%" PRId64 "] is %" PRId64
                             ", which is outside the feature's %" PRId64 " bags",
                             feature, sample, *inverse, triton_bags_of(request, feature));
  return EMBQ_OK;
}

embq_status triton_read_request(triton_request *request, const triton_settings *settings,
                                int64_t *room) {
  const triton_features *features = &settings->features;
  int64_t *offsets = room + features->count + 1;
  *request = (triton_request){request->handle, NULL, request->runs_alone, .first_bags = room,
                              .offsets = offsets};
  const triton_input *inputs = request->inputs;
  TRY(triton_list_inputs(request->handle, request->inputs));
  if (!inputs[TRITON_IDS].handle || !inputs[TRITON_OFFSETS].handle)
    return FAIL_ARGUMENT("a request needs both ids and offsets");
  if (inputs[TRITON_IDS].length > settings->numbers[TRITON_MAX_IDS])
    return FAIL_OVERSIZED("the request has %" PRId64 " ids, and this model's max_ids is %" PRId64,
                          inputs[TRITON_IDS].length, settings->numbers[TRITON_MAX_IDS]);
  const bool is_uneven = inputs[TRITON_BATCH_SIZES].handle;
  TRY(is_uneven ? place_uneven_bags(request, settings, room)
                : place_even_bags(request, settings, room));
  TRY(triton_read_input(&inputs[TRITON_OFFSETS], offsets));
  request->words = features->count + 1 + inputs[TRITON_OFFSETS].length;
  TRY(check_offsets(request, room[features->count]));
  TRY(check_ids(request, features));
  if (inputs[TRITON_INVERSE].handle)
    return read_inverse(request, settings, room + request->words);
  return is_uneven ? imply_samples(request, features->pooled_count) : EMBQ_OK;
}
