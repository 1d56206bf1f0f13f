#include "host/triton/merged.h"

#include <string.h>

embq_status triton_merged_create(triton_merged *merged, const triton_settings *settings) {
  const triton_features *features = &settings->features;
  const int64_t ids = settings->numbers[TRITON_MAX_IDS];
  const int64_t offsets = features->pooled_count * settings->numbers[TRITON_MAX_SAMPLES] +
                          features->count + features->group_count;
  merged->settings = settings;
  merged->host_bytes =
      (2 * ids + 2 * offsets) * (int64_t)sizeof(int64_t); /* with weights and inverse indices */
  TRY_CALLOC(merged->members, settings->max_requests);
  TRY_CALLOC(merged->bag_counts, features->count);
  TRY_CALLOC(merged->id_counts, features->count);
  TRY_CALLOC(merged->next_ids, features->count);
  TRY_EMBQ(embq_memory_alloc((void **)&merged->host, embq_cpu(), (size_t)merged->host_bytes));
  return plugin_adopt_error(
      embq_memory_alloc(&merged->scratch, embq_cpu(), (size_t)ids * sizeof(int64_t)));
}

void triton_merged_free(triton_merged *merged) {
  free(merged->members);
  free(merged->bag_counts);
  free(merged->id_counts);
  free(merged->next_ids);
  embq_memory_free(merged->host, embq_cpu());
  embq_memory_free(merged->scratch, embq_cpu());
}

void triton_merged_clear(triton_merged *merged) {
  const size_t bytes = (size_t)merged->settings->features.count * sizeof(int64_t);
  memset(merged->bag_counts, 0, bytes);
  memset(merged->id_counts, 0, bytes);
  merged->count = merged->samples = merged->extent = merged->ids = 0;
  merged->is_uneven = false;
}

static bool has_weights(const triton_request *request) {
  return request->inputs[TRITON_WEIGHTS].handle;
}

bool triton_merged_has_room(const triton_merged *merged, const triton_request *request) {
  const triton_settings *settings = merged->settings;
  if (merged->count == 0)
    return true;
  const triton_request *first = *merged->members;
  if (request->runs_alone || first->runs_alone || has_weights(request) != has_weights(first) ||
      merged->extent + request->extent > settings->numbers[TRITON_MAX_SAMPLES] ||
      merged->ids + request->inputs[TRITON_IDS].length > settings->numbers[TRITON_MAX_IDS])
    return false;
  for (int64_t index = 0; index < settings->features.count; index++)
    if (merged->id_counts[index] + triton_ids_of(request, index) >
        settings->features.items[index].max_ids)
      return false;
  return true;
}

void triton_merged_add(triton_merged *merged, triton_request *request) {
  merged->members[merged->count++] = request;
  merged->samples += request->samples;
  merged->extent += request->extent;
  merged->ids += request->inputs[TRITON_IDS].length;
  merged->is_uneven |= request->inputs[TRITON_BATCH_SIZES].handle != NULL;
  for (int64_t index = 0; index < merged->settings->features.count; index++) {
    merged->bag_counts[index] += triton_bags_of(request, index);
    merged->id_counts[index] += triton_ids_of(request, index);
  }
}

static int64_t ids_between(const triton_merged *merged, int64_t first, int64_t end) {
  int64_t ids = 0;
  for (int64_t index = first; index < end; index++)
    ids += merged->id_counts[index];
  return ids;
}

typedef struct merging {
  triton_merged *merged;
  embq_device device;
  const uint8_t *memory;
  bool borrows;
} merging;

/* Gives the room on the host for a view of what will lie on the device. */
static void *take_room(const merging *work, embq_dtype dtype, int64_t rows, int64_t columns,
                       embq_view *view) {
  const int64_t start = work->merged->used_bytes;
  const int64_t bytes = rows * columns * embq_dtype_bytes(dtype);
  work->merged->used_bytes += bytes + (-bytes & (int64_t)(sizeof(int64_t) - 1));
  *view = embq_matrix(work->memory + start, dtype, rows, columns, work->device);
  return work->merged->host + start;
}

/* For the ids or the weights of the first `features`. */
static embq_status interleave(const merging *work, int which, embq_dtype dtype, int64_t features,
                              embq_view *view) {
  const triton_merged *merged = work->merged;
  const int64_t length = ids_between(merged, 0, features);
  const void *borrowed =
      work->borrows && merged->count == 1
          ? triton_input_in_place(&(*merged->members)->inputs[which], work->device)
          : NULL;
  if (borrowed) {
    *view = embq_vector(borrowed, dtype, length, work->device);
    return EMBQ_OK;
  }
  uint8_t *target = take_room(work, dtype, length, 1, view);
  if (merged->count == 1)
    return triton_read_input(&(*merged->members)->inputs[which], target);
  const int64_t size = embq_dtype_bytes(dtype);
  for (int64_t feature = 0, start = 0; feature < features; start += merged->id_counts[feature++])
    merged->next_ids[feature] = start;
  for (triton_request **member = merged->members; member < merged->members + merged->count;
       member++) {
    const uint8_t *source = triton_input_in_place(&(*member)->inputs[which], embq_cpu());
    if (!source)
      TRY(triton_read_input(&(*member)->inputs[which], merged->scratch));
    source = source ? source : merged->scratch;
    for (int64_t feature = 0; feature < features; feature++) {
      const int64_t ids = triton_ids_of(*member, feature);
      memcpy(target + merged->next_ids[feature] * size,
             source + triton_first_id_of(*member, feature) * size, (size_t)(ids * size));
      merged->next_ids[feature] += ids;
    }
  }
  return EMBQ_OK;
}

static void merge_offsets(const merging *work, int64_t features, embq_view *view) {
  const triton_merged *merged = work->merged;
  int64_t bags = 0;
  for (int64_t feature = 0; feature < features; feature++)
    bags += merged->bag_counts[feature];
  int64_t *last = take_room(work, EMBQ_DTYPE_I64, bags + 1, 1, view);
  *last = 0;
  for (int64_t feature = 0; feature < features; feature++) {
    for (triton_request **member = merged->members; member < merged->members + merged->count;
         member++) {
      const int64_t *own = (*member)->offsets + (*member)->first_bags[feature];
      const int64_t shift = *last - *own;
      for (const int64_t *end = own + triton_bags_of(*member, feature); own < end;)
        *++last = *++own + shift;
    }
  }
}

static int64_t bag_of_sample(const triton_request *request, int64_t feature, int64_t sample) {
  if (request->inverse)
    return request->inverse[feature * request->samples + sample];
  return triton_bags_of(request, feature) == 1 ? 0 : sample;
}

static void merge_inverse(const merging *work, int64_t features, embq_view *view) {
  const triton_merged *merged = work->merged;
  int64_t *next = take_room(work, EMBQ_DTYPE_I64, features, merged->samples, view);
  for (int64_t feature = 0; feature < features; feature++) {
    int64_t first_bag = 0;
    for (triton_request **member = merged->members; member < merged->members + merged->count;
         member++) {
      for (int64_t sample = 0; sample < (*member)->samples; sample++)
        *next++ = first_bag + bag_of_sample(*member, feature, sample);
      first_bag += triton_bags_of(*member, feature);
    }
  }
}

static embq_status describe_pooled(const merging *work, const triton_group *group,
                                   embq_batch *batch) {
  const triton_merged *merged = work->merged;
  merge_offsets(work, group->end, &batch->offsets);
  if (merged->is_uneven) {
    batch->batch_sizes = embq_vector(merged->bag_counts, EMBQ_DTYPE_I64, group->end, embq_cpu());
    merge_inverse(work, group->end, &batch->inverse_indices);
  }
  if (merged->count > 0 && has_weights(*merged->members))
    TRY(interleave(work, TRITON_WEIGHTS, EMBQ_DTYPE_F32, group->end, &batch->weights));
  return EMBQ_OK;
}

/* There is a row for each id whatever the bags are, so each feature is given as one bag. */
static void describe_sequences(const merging *work, const triton_group *group, embq_batch *batch) {
  int64_t *offset =
      take_room(work, EMBQ_DTYPE_I64, group->end - group->first + 1, 1, &batch->offsets);
  *offset = 0;
  for (int64_t feature = group->first; feature < group->end; feature++, offset++)
    offset[1] = *offset + work->merged->id_counts[feature];
}

embq_status triton_merge(triton_merged *merged, embq_device device, const uint8_t *memory,
                         bool borrows, embq_batch *batches) {
  const triton_features *features = &merged->settings->features;
  const merging work = {merged, device, memory, borrows};
  merged->used_bytes = 0;
  embq_view ids;
  TRY(interleave(&work, TRITON_IDS, EMBQ_DTYPE_I64, features->count, &ids));
  for (int64_t index = 0; index < features->group_count; index++) {
    const triton_group *group = &features->groups[index];
    ids.rows = ids_between(merged, group->first, group->end);
    const int64_t rows = group->is_pooled ? merged->samples : ids.rows;
    batches[index] =
        (embq_batch){sizeof *batches, ids,
                     .output = embq_matrix(NULL, EMBQ_DTYPE_F32, rows, group->columns, device)};
    ids.data = (int64_t *)ids.data + ids.rows;
    if (group->is_pooled)
      TRY(describe_pooled(&work, group, &batches[index]));
    else
      describe_sequences(&work, group, &batches[index]);
  }
  return EMBQ_OK;
}
