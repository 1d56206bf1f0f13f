#include "cuda/lookup/pool_schedule.h"

#include "cuda/errors.h"
#include "host/base/memory.h"
#include "host/base/text.h"

#include <stdlib.h>

enum {
  SHORT_BAG_IDS = 3,
  PROCESSOR_THREADS = 1024 /* of the general kernel, which has 64 registers */
};

static embq_status read_forced_path(embq_pool_path *forced) {
  static const char *const names[] = {[EMBQ_POOL_GENERAL] = "general",
                                      [EMBQ_POOL_SHORT] = "short",
                                      [EMBQ_POOL_NARROW] = "narrow",
                                      NULL};
  const char *name = getenv("EMBQ_POOL_KERNEL");
  int path = EMBQ_POOL_PATHS;
  if (name && *name)
    EMBQ_TRY_AS(embq_parse_choice(name, names, &path), "EMBQ_POOL_KERNEL");
  *forced = (embq_pool_path)path;
  return EMBQ_OK;
}

static double rank_of(const embq_scheduled_feature *feature) {
  const double hint = feature->ids_per_bag;
  return hint == 0 ? SHORT_BAG_IDS + 0.5 : hint > SHORT_BAG_IDS ? hint + 1 : hint;
}

/* Blocks start roughly in order, so this also keeps the slowest from starting last. */
static int longest_bags_first(const void *left, const void *right) {
  const embq_scheduled_feature *a = left;
  const embq_scheduled_feature *b = right;
  if (rank_of(a) != rank_of(b))
    return rank_of(a) > rank_of(b) ? -1 : 1;
  return a->index - b->index;
}

static embq_status measure_wave(int64_t *threads) {
  int device;
  int processors;
  EMBQ_TRY_CUDA(cudaGetDevice(&device), "name the current GPU");
  EMBQ_TRY_CUDA(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device),
                "describe the GPU");
  *threads = (int64_t)processors * PROCESSOR_THREADS;
  return EMBQ_OK;
}

embq_status embq_schedule_pooling(const embq_lookup_spec *spec, embq_pool_schedule *schedule) {
  const int32_t count = (int32_t)spec->feature_count;
  *schedule = (embq_pool_schedule){.count = count, .trusts_id_count = !spec->shares_its_jobs};
  EMBQ_TRY(read_forced_path(&schedule->forced));
  EMBQ_TRY(measure_wave(&schedule->wave_threads));
  embq_scheduled_feature *features;
  EMBQ_TRY_ALLOC(features, schedule->features = embq_alloc_array(count + 1, sizeof *features));
  for (int32_t index = 0; index < count; index++) {
    features[index] = (embq_scheduled_feature){spec->features[index].ids_per_bag, .index = index};
    schedule->hinted_ids += features[index].ids_per_bag;
    schedule->unhinted += features[index].ids_per_bag == 0;
  }
  qsort(features, (size_t)count, sizeof *features, longest_bags_first);
  for (embq_scheduled_feature *next = features; next < features + count; next++) {
    const int32_t lanes = embq_cuda_lanes(spec->features[next->index].table.shape);
    next[1].units_before = next->units_before + embq_count_units(lanes);
    next[1].lanes_before = next->lanes_before + lanes;
  }
  return EMBQ_OK;
}

embq_status embq_list_pool_units(const embq_lookup_spec *spec, const embq_pool_schedule *schedule,
                                 embq_kernel_arguments *arguments) {
  const embq_scheduled_feature *end = &schedule->features[schedule->count];
  embq_pool_unit *units;
  EMBQ_TRY_ALLOC(units, embq_alloc_array(end->units_before, sizeof *units));
  for (const embq_scheduled_feature *next = schedule->features; next < end; next++)
    embq_write_units(spec, next->index, units + next->units_before);
  *arguments =
      (embq_kernel_arguments){units, end->units_before, end->units_before * (int64_t)sizeof *units};
  return EMBQ_OK;
}

/* The features with no hint share the ids that the hints leave. If all have one, the hints only
 * give their proportions, so that a very long bag among short ones is noticed. An uneven batch has
 * no such proportions, so there a hint stands as it is, and the mean bag stands in for a missing
 * one. */
static double expected_ids(const embq_pool_schedule *schedule, const embq_lookup_job *job,
                           int32_t rank) {
  const double hint = schedule->features[rank].ids_per_bag;
  if (job->places)
    return hint > 0 ? hint : (double)job->id_count / job->bag_count;
  const double sample_ids = (double)job->id_count / job->samples;
  if (hint == 0)
    return (sample_ids - schedule->hinted_ids) / schedule->unhinted;
  return schedule->trusts_id_count && !schedule->unhinted ? hint * sample_ids / schedule->hinted_ids
                                                          : hint;
}

static int32_t count_long_features(const embq_pool_schedule *schedule, const embq_lookup_job *job) {
  int32_t count = 0;
  for (int32_t limit = schedule->count; count < limit;) {
    const int32_t middle = count + (limit - count) / 2;
    if (expected_ids(schedule, job, middle) > SHORT_BAG_IDS)
      count = middle + 1;
    else
      limit = middle;
  }
  return count;
}

embq_pool_choice embq_choose_pooling(const embq_pool_schedule *schedule,
                                     const embq_lookup_job *job) {
  const embq_scheduled_feature *all = &schedule->features[schedule->count];
  if (schedule->forced != EMBQ_POOL_PATHS)
    return (embq_pool_choice){schedule->forced, all->units_before};
  const int32_t long_features = count_long_features(schedule, job);
  if (long_features == 0)
    return (embq_pool_choice){EMBQ_POOL_SHORT, all->units_before};
  /* Where all fit at once, short bags end before the long ones, and a second launch only adds. */
  const int64_t wave_lanes = schedule->wave_threads / job->samples;
  const embq_scheduled_feature *end =
      all->lanes_before <= wave_lanes ? all : &schedule->features[long_features];
  const bool is_narrow = EMBQ_LANE_RUNS * end->lanes_before <= wave_lanes &&
                         expected_ids(schedule, job, 0) < EMBQ_LONG_BAG_IDS;
  return (embq_pool_choice){is_narrow ? EMBQ_POOL_NARROW : EMBQ_POOL_GENERAL, end->units_before};
}
