#include "cuda/descriptors.h"

#include "host/base/memory.h"
#include "host/base/sizes.h"

#include <stdlib.h>

static embq_cuda_feature describe_feature(const embq_lookup_plan *plan, int32_t index) {
  const embq_feature_plan *feature = &plan->features[index];
  const int64_t padding_id = feature->has_padding_id ? feature->padding_id : -1;
  const bool fits = padding_id >= INT32_MIN && padding_id <= INT32_MAX;
  const int64_t narrow_rows = embq_min(feature->table.rows, (int64_t)INT32_MAX + 1);
  return (embq_cuda_feature){.table = embq_cuda_table_of(&feature->table),
                             .padding_id = padding_id,
                             .narrow_padding_id = fits ? (int32_t)padding_id : -1,
                             .narrow_rows = (uint32_t)narrow_rows,
                             .index = feature->index,
                             .first_column = (int32_t)feature->first_column,
                             .weights_offset = feature->weights_offset,
                             .pooling = feature->pooling,
                             .output_dtype = feature->output_dtype,
                             .has_padding_id = feature->has_padding_id,
                             .has_narrow_padding_id = feature->has_padding_id && fits};
}

/* Returns how many units the feature has, and writes them unless `units` is NULL. */
static int32_t cut_into_units(embq_cuda_feature feature, embq_pool_unit *units) {
  const int32_t lanes = feature.table.lanes;
  const int32_t slices = (int32_t)embq_ceil_div(lanes, EMBQ_MAX_SLICE_LANES);
  int32_t count = 0;
  for (int32_t slice = 0; slice < slices; slice++) {
    const int32_t first_lane = lanes * slice / slices;
    const int32_t slice_lanes = lanes * (slice + 1) / slices - first_lane;
    const int32_t bags_per_block = EMBQ_BLOCK_THREADS / slice_lanes;
    const int32_t parts = (int32_t)embq_ceil_div(EMBQ_BLOCK_THREADS, bags_per_block);
    for (int32_t part = 0; units && part < parts; part++)
      units[count + part] =
          (embq_pool_unit){.feature = feature,
                           .first_lane = first_lane,
                           .slice_lanes = slice_lanes,
                           .bags_per_block = bags_per_block,
                           .part = part,
                           .lanes_reciprocal = 65536U / (uint32_t)slice_lanes + 1};
    count += parts;
  }
  return count;
}

typedef struct ranked_feature {
  int64_t ids_per_bag;
  int32_t index;
} ranked_feature;

/* Blocks start roughly in order, and the slowest should not start last. */
static int longest_bags_first(const void *left, const void *right) {
  const ranked_feature *a = left;
  const ranked_feature *b = right;
  if (a->ids_per_bag != b->ids_per_bag)
    return a->ids_per_bag > b->ids_per_bag ? -1 : 1;
  return a->index - b->index;
}

static embq_status describe_units(const embq_lookup_plan *plan, embq_descriptors *descriptors) {
  ranked_feature *order;
  EMBQ_TRY_ALLOC(order, embq_alloc_array(plan->feature_count, sizeof *order));
  int32_t count = 0;
  for (int32_t index = 0; index < plan->feature_count; index++) {
    order[index] = (ranked_feature){plan->features[index].ids_per_bag, index};
    count += cut_into_units(describe_feature(plan, index), NULL);
  }
  qsort(order, (size_t)plan->feature_count, sizeof *order, longest_bags_first);
  embq_pool_unit *units = embq_alloc_array(count, sizeof *units);
  for (int32_t rank = 0, written = 0; units && rank < plan->feature_count; rank++)
    written += cut_into_units(describe_feature(plan, order[rank].index), units + written);
  free(order);
  *descriptors = (embq_descriptors){units, count, count * (int64_t)sizeof *units};
  return units ? EMBQ_OK : EMBQ_ERROR_MEMORY;
}

embq_status embq_describe_plan(const embq_lookup_plan *plan, embq_descriptors *descriptors) {
  if (plan->pooled)
    return describe_units(plan, descriptors);
  const int32_t count = (int32_t)plan->feature_count;
  embq_cuda_feature *features;
  EMBQ_TRY_ALLOC(features, embq_alloc_array(count, sizeof *features));
  for (int32_t index = 0; index < count; index++)
    features[index] = describe_feature(plan, index);
  *descriptors = (embq_descriptors){features, count, count * (int64_t)sizeof *features};
  return EMBQ_OK;
}
