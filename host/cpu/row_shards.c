/* Each id becomes the distance in bytes from the lowest shard to its row. The usual kernels then
 * add the same rows in the same order as for one block, and so give the same bits. */
#include "host/cpu/row_shards.h"

#include "host/base/memory.h"
#include "host/base/sizes.h"

#include <stdlib.h>

enum { PADDING = -1, BAD = -2 };

const uint8_t *embq_find_row(const embq_feature_spec *feature, int64_t id) {
  if (!feature->shards)
    return embq_cpu_row(&feature->table, id);
  const embq_row_shard *shard = feature->shards;
  for (int64_t left = feature->shard_count; left > 1; left -= left / 2)
    shard += shard[left / 2].first_row <= id ? left / 2 : 0;
  return shard->memory + (id - shard->first_row) * feature->table.shape.row_bytes;
}

static int64_t distance_of(const embq_feature_spec *feature, int64_t id) {
  const embq_id_kind kind = embq_cpu_classify(feature, id);
  if (kind != EMBQ_ID_ROW)
    return kind == EMBQ_ID_BAD ? BAD : PADDING;
  return (int64_t)((uintptr_t)embq_find_row(feature, id) - (uintptr_t)feature->table.memory);
}

bool embq_pool_row_shards(const embq_cpu_kernels *kernels, const embq_bag_run *run,
                          bool *met_fault) {
  embq_lookup_job job = *run->job;
  int64_t first = job.id_count;
  int64_t end = 0;
  for (int64_t bag = run->first_bag; bag <= run->first_bag + run->count; bag++) {
    const int64_t offset = embq_max(0, embq_min(embq_offset_at(&job, bag), job.id_count));
    first = embq_min(first, offset);
    end = embq_max(end, offset);
  }
  int64_t *distances = embq_alloc_array(end - first, sizeof *distances);
  if (!distances)
    return false;
  for (int64_t at = first; at < end; at++)
    distances[at - first] = distance_of(run->feature, embq_index_at(job.ids, job.wide_ids, at));
  job.ids = embq_wrapping_offset((uint8_t *)distances, -first * (int64_t)sizeof *distances);
  job.wide_ids = true;
  embq_feature_spec feature = *run->feature;
  feature.table.counts_bytes = true;
  feature.table.rows = INT64_MAX;
  feature.padding_id = PADDING;
  *met_fault =
      kernels->pool(&(embq_bag_run){&job, &feature, run->first_bag, run->first_sample, run->count});
  free(distances);
  return true;
}
