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
  if (a->is_trellis != b->is_trellis)
    return a->is_trellis - b->is_trellis;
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
    features[index] = (embq_scheduled_feature){
        spec->features[index].ids_per_bag, .index = index,
        .is_trellis = embq_is_trellis(spec->features[index].table.shape.encoding)};
    schedule->first_trellis += !features[index].is_trellis;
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

static int32_t first_short_feature(const embq_pool_schedule *schedule, const embq_lookup_job *job,
                                   int32_t first, int32_t end) {
  while (first < end) {
    const int32_t middle = first + (end - first) / 2;
    if (expected_ids(schedule, job, middle) > SHORT_BAG_IDS)
      first = middle + 1;
    else
      end = middle;
  }
  return first;
}

/* The features from `first` up to `split` go to `path`, and any others to the short kernel. */
typedef struct choice {
  embq_pool_path path;
  int32_t split;
} choice;

static choice choose_for(const embq_pool_schedule *schedule, const embq_lookup_job *job,
                         int32_t first, int32_t end) {
  if (schedule->forced != EMBQ_POOL_PATHS)
    return (choice){schedule->forced, end};
  const int32_t first_short = first_short_feature(schedule, job, first, end);
  if (first_short == first)
    return (choice){EMBQ_POOL_SHORT, end};
  /* Where all fit at once, short bags end before the long ones, and a second launch only adds. */
  const int64_t wave_lanes = schedule->wave_threads / job->samples;
  const int64_t earlier = schedule->features[first].lanes_before;
  const int32_t split =
      schedule->features[end].lanes_before - earlier <= wave_lanes ? end : first_short;
  const bool is_narrow =
      EMBQ_LANE_RUNS * (schedule->features[split].lanes_before - earlier) <= wave_lanes &&
      expected_ids(schedule, job, first) < EMBQ_LONG_BAG_IDS;
  return (choice){is_narrow ? EMBQ_POOL_NARROW : EMBQ_POOL_GENERAL, split};
}

static int add_launch(const embq_pool_schedule *schedule, embq_pool_path path, int32_t first,
                      int32_t end, embq_pool_launch *launch) {
  const embq_scheduled_feature *from = &schedule->features[first];
  *launch = (embq_pool_launch){path, from->is_trellis, from->units_before,
                               schedule->features[end].units_before - from->units_before};
  return first < end;
}

int embq_choose_pooling(const embq_pool_schedule *schedule, const embq_lookup_job *job,
                        embq_pool_launch launches[EMBQ_MOST_POOL_LAUNCHES]) {
  const int32_t borders[] = {0, schedule->first_trellis, schedule->count};
  int count = 0;
  for (const int32_t *first = borders; first < borders + 2; first++) {
    const choice chosen = choose_for(schedule, job, first[0], first[1]);
    count += add_launch(schedule, chosen.path, first[0], chosen.split, &launches[count]);
    count += add_launch(schedule, EMBQ_POOL_SHORT, chosen.split, first[1], &launches[count]);
  }
  return count;
}
