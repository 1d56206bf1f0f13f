#include "host/triton/rank.h"

#include <inttypes.h>

static int64_t limit_at(int64_t limit, int size) {
  return ((limit - 1) >> 2 * size) + 1;
}

/* Room for a few ids costs little, and a short bag should not need a large size. */
static int64_t id_capacity(const triton_feature *feature, int size) {
  enum { FEW_IDS = 64 };
  const int64_t scaled = limit_at(feature->max_ids, size);
  return scaled > FEW_IDS ? scaled : feature->max_ids < FEW_IDS ? feature->max_ids : FEW_IDS;
}

/* A sharded lookup's messages have a fixed size, so there is one for each of several sizes, and a
 * small batch need not pay for the largest. Size 0 has the model's limits. Each later one has a
 * quarter of the one before, so together they take a third more memory. */
static int size_count(const triton_settings *settings) {
  int count = 1;
  while (settings->plan && limit_at(settings->numbers[TRITON_MAX_SAMPLES], count - 1) > 1)
    count++;
  return count;
}

static int64_t most_ids(const triton_settings *settings, const triton_group *group) {
  int64_t ids = 0;
  for (int64_t index = group->first; index < group->end; index++)
    ids += settings->features.items[index].max_ids;
  return ids < settings->numbers[TRITON_MAX_IDS] ? ids : settings->numbers[TRITON_MAX_IDS];
}

static int64_t most_samples(const triton_settings *settings, const triton_group *group, int size) {
  return group->is_pooled ? limit_at(settings->numbers[TRITON_MAX_SAMPLES], size) : 1;
}

static embq_lookup **lookup_at(const triton_rank *rank, int64_t group, int size) {
  return &rank->lookups[group * size_count(rank->settings) + size];
}

static embq_status allocate(const triton_rank *rank, void **memory, int64_t bytes) {
  TRY_AS(plugin_adopt_error(embq_memory_alloc(memory, rank->device, (size_t)bytes)),
         "the buffers that max_samples and max_ids ask for");
  return EMBQ_OK;
}

embq_status triton_rank_create(triton_rank *rank, const triton_settings *settings,
                               embq_device device) {
  const triton_features *features = &settings->features;
  rank->settings = settings;
  rank->device = device;
  TRY_CALLOC(rank->lookups, features->group_count * size_count(settings));
  TRY_CALLOC(rank->batches, features->group_count);
  TRY_CALLOC(rank->results, features->group_count);
  TRY(triton_merged_create(&rank->merged, settings));
  TRY_EMBQ(embq_stream_create(&rank->stream, device));
  if (device.kind != EMBQ_DEVICE_CPU)
    TRY(allocate(rank, &rank->inputs, rank->merged.host_bytes));
  for (int64_t index = 0; index < features->group_count; index++) {
    const triton_group *group = &features->groups[index];
    const int64_t rows =
        group->is_pooled ? most_samples(settings, group, 0) : most_ids(settings, group);
    TRY(allocate(rank, &rank->results[index], rows * group->columns * (int64_t)sizeof(float)));
  }
  return EMBQ_OK;
}

static embq_status create_lookup(triton_rank *rank, const embq_model *model, int64_t index,
                                 int size, embq_feature *features) {
  const triton_settings *settings = rank->settings;
  const triton_group *group = &settings->features.groups[index];
  const int64_t count = group->end - group->first;
  for (int64_t at = 0; at < count; at++) {
    const triton_feature *feature = &settings->features.items[group->first + at];
    features[at] = feature->lookup;
    features[at].table = embq_model_table(model, feature->table);
    features[at].id_capacity = settings->plan ? id_capacity(feature, size) : 0;
  }
  embq_lookup_options options = {
      sizeof options, .flags = settings->numbers[TRITON_PREFETCH] ? EMBQ_LOOKUP_PREFETCH_PAGES : 0};
  if (settings->plan)
    options = (embq_lookup_options){sizeof options, options.flags | EMBQ_LOOKUP_WEIGHTED,
                                    rank->communicator, settings->plan,
                                    most_samples(settings, group, size)};
  return plugin_adopt_error(
      embq_lookup_create(lookup_at(rank, index, size), features, count, &options));
}

/* An uneven batch needs the most. */
static embq_status measure_workspace(triton_rank *rank, int64_t index, int size) {
  const triton_group *group = &rank->settings->features.groups[index];
  const int64_t count = group->end - group->first;
  const int64_t samples = most_samples(rank->settings, group, size);
  embq_batch largest = {
      sizeof largest,
      embq_vector(NULL, EMBQ_DTYPE_I64, most_ids(rank->settings, group), rank->device),
      embq_vector(NULL, EMBQ_DTYPE_I64, count * samples + 1, rank->device),
      .output.dtype = EMBQ_DTYPE_F32};
  if (group->is_pooled) {
    for (int64_t feature = 0; feature < count; feature++)
      rank->merged.bag_counts[feature] = samples;
    largest.batch_sizes = embq_vector(rank->merged.bag_counts, EMBQ_DTYPE_I64, count, embq_cpu());
    largest.inverse_indices = embq_matrix(NULL, EMBQ_DTYPE_I64, count, samples, rank->device);
  }
  size_t bytes;
  TRY_AS(plugin_adopt_error(
             embq_lookup_batch_workspace_size(*lookup_at(rank, index, size), &largest, &bytes)),
         "max_samples is too large");
  rank->workspace_bytes = bytes > rank->workspace_bytes ? bytes : rank->workspace_bytes;
  return EMBQ_OK;
}

static embq_status create_all(triton_rank *rank, const embq_model *model, embq_feature *features) {
  for (int64_t group = 0; group < rank->settings->features.group_count; group++) {
    for (int size = 0; size < size_count(rank->settings); size++) {
      TRY(create_lookup(rank, model, group, size, features));
      TRY(measure_workspace(rank, group, size));
    }
  }
  return allocate(rank, &rank->workspace, (int64_t)rank->workspace_bytes);
}

/* The other ranks then stop waiting for this one. */
static embq_status give_up_if_failed(const triton_rank *rank, embq_status status) {
  if (status != EMBQ_OK) {
    plugin_prefix_error("on %s", embq_device_to_name(rank->device).text);
    embq_communicator_abort(rank->communicator);
  }
  return status;
}

embq_status triton_rank_create_lookups(triton_rank *rank, const embq_model *model) {
  embq_feature *features = calloc((size_t)rank->settings->features.count, sizeof *features);
  const embq_status status = features ? create_all(rank, model, features) : FAIL_MEMORY();
  free(features);
  return give_up_if_failed(rank, status);
}

void triton_rank_free(triton_rank *rank) {
  for (int64_t group = 0; rank->results && group < rank->settings->features.group_count; group++) {
    for (int size = 0; size < size_count(rank->settings); size++)
      embq_lookup_free(*lookup_at(rank, group, size));
    embq_memory_free(rank->results[group], rank->device);
  }
  embq_communicator_free(rank->communicator);
  embq_memory_free(rank->inputs, rank->device);
  embq_memory_free(rank->workspace, rank->device);
  embq_stream_free(rank->stream, rank->device);
  triton_merged_free(&rank->merged);
  free(rank->lookups);
  free(rank->batches);
  free(rank->results);
}

void triton_rank_note_fault(triton_rank *rank, embq_status status) {
  if (status == EMBQ_OK || rank->status != EMBQ_OK)
    return;
  rank->status = status;
  rank->error = *plugin_last_error();
}

void triton_rank_prepare(triton_rank *rank) {
  const uint8_t *memory = rank->inputs ? rank->inputs : rank->merged.host;
  rank->status = EMBQ_OK;
  rank->unknown_keys = 0;
  /* A rank with a thread of its own may be stuck past the end of its requests, so it borrows
   * nothing. */
  triton_rank_note_fault(
      rank, triton_merge(&rank->merged, rank->device, memory, !rank->communicator, rank->batches));
  if (rank->status != EMBQ_OK) {
    const int64_t count = rank->merged.count;
    triton_merged_clear(&rank->merged);
    (void)triton_merge(&rank->merged, rank->device, memory, false, rank->batches);
    rank->merged.count = count;
  }
  for (int64_t group = 0; group < rank->settings->features.group_count; group++) {
    rank->batches[group].output.data = rank->results[group];
    rank->batches[group].workspace = rank->workspace;
    rank->batches[group].workspace_bytes = rank->workspace_bytes;
  }
}

static bool fits(const triton_rank *rank, const triton_group *group, int size) {
  for (int64_t index = group->first; index < group->end; index++)
    if (rank->merged.id_counts[index] > id_capacity(&rank->settings->features.items[index], size))
      return false;
  return !group->is_pooled || rank->merged.extent <= most_samples(rank->settings, group, size);
}

int triton_rank_smallest_size(const triton_rank *rank, int64_t group) {
  int size = size_count(rank->settings) - 1;
  while (size > 0 && !fits(rank, &rank->settings->features.groups[group], size))
    size--;
  return size;
}

/* The CPU gives a fault from the run, and a GPU from the check. */
static embq_status look_up(triton_rank *rank, int64_t group, int size) {
  embq_lookup *lookup = *lookup_at(rank, group, size);
  embq_status status =
      plugin_adopt_error(embq_lookup_run(lookup, &rank->batches[group], rank->stream));
  if (triton_is_fatal(status))
    return status;
  embq_faults faults = {.struct_size = sizeof faults};
  const embq_status checked = plugin_adopt_error(embq_lookup_check(lookup, &faults, rank->stream));
  rank->unknown_keys += faults.unknown_keys;
  status = checked != EMBQ_OK ? checked : status;
  /* The library would count features and ids from the group's first. */
  const triton_features *features = &rank->settings->features;
  const int64_t feature = features->groups[group].first + faults.feature;
  if (status == EMBQ_ERROR_INDEX && group > 0)
    plugin_set_error("lookup: feature %" PRId64 ", table '%s': %" PRId64
                     " is neither one of its ids nor one of its keys",
                     feature, features->items[feature].table, faults.id);
  return status;
}

static embq_status run_groups(triton_rank *rank, const int *sizes) {
  const triton_features *features = &rank->settings->features;
  const embq_view merged =
      embq_vector(rank->merged.host, EMBQ_DTYPE_U8, rank->merged.used_bytes, embq_cpu());
  const embq_view inputs = embq_vector(rank->inputs, EMBQ_DTYPE_U8, merged.rows, rank->device);
  if (rank->inputs)
    TRY_EMBQ(embq_copy(&merged, &inputs, rank->stream));
  for (int64_t group = 0; group < features->group_count; group++) {
    const embq_status status = look_up(rank, group, sizes[group]);
    if (triton_is_fatal(status))
      return status;
    triton_rank_note_fault(rank, status);
  }
  return EMBQ_OK;
}

embq_status triton_rank_run(triton_rank *rank, const int *sizes) {
  return give_up_if_failed(rank, run_groups(rank, sizes));
}
