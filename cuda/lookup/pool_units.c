#include "cuda/lookup/pool_units.h"

#include "host/base/memory.h"
#include "host/base/sizes.h"

#include <stdlib.h>

static embq_cuda_feature describe_feature(const embq_lookup_spec *spec, int32_t index) {
  const embq_feature_spec *feature = &spec->features[index];
  const int64_t padding_id = feature->has_padding_id ? feature->padding_id : -1;
  const bool fits = padding_id >= INT32_MIN && padding_id <= INT32_MAX;
  const int64_t narrow_rows = embq_min(feature->table.rows, (int64_t)INT32_MAX + 1);
  return (embq_cuda_feature){.table = embq_cuda_table_to_look_up(&feature->table),
                             .padding_id = padding_id,
                             .narrow_padding_id = fits ? (int32_t)padding_id : -1,
                             .narrow_rows = (uint32_t)narrow_rows,
                             .index = feature->index,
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

int32_t embq_count_units(int32_t lanes) {
  return cut_into_units((embq_cuda_feature){.table.lanes = lanes}, NULL);
}

void embq_write_units(const embq_lookup_spec *spec, int32_t feature, embq_pool_unit *units) {
  const int32_t count = cut_into_units(describe_feature(spec, feature), units);
  for (int32_t index = 0; index < count; index++)
    embq_set_place(&units[index], &spec->features[feature].place);
}

embq_status embq_list_gather_features(const embq_lookup_spec *spec,
                                      embq_kernel_arguments *arguments) {
  const int32_t count = (int32_t)spec->feature_count;
  embq_cuda_feature *features;
  EMBQ_TRY_ALLOC(features, embq_alloc_array(count, sizeof *features));
  for (int32_t index = 0; index < count; index++)
    features[index] = describe_feature(spec, index);
  *arguments = (embq_kernel_arguments){features, count, count * (int64_t)sizeof *features};
  return EMBQ_OK;
}
