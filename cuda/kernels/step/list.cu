// Listing a step's uses, in the order of their sources, bags and places.
//
// A thread for each bag finds where its uses start within its block's tile, and one block then
// finds where each tile starts. A thread for each use searches those for its bag, so that a bag of
// a million ids takes no longer than a million bags of one.
#include "cuda/kernels/lookup/faults.cuh"
#include "cuda/kernels/scan.cuh"
#include "cuda/kernels/step/step_launchers.h"

namespace embq {
namespace {

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    measure_bags_kernel(const __grid_constant__ embq_step_job job,
                        const __grid_constant__ embq_lookup_job ids,
                        const __grid_constant__ embq_cuda_scratch scratch,
                        const __grid_constant__ embq_fault_record faults) {
  const CappedSum add = {job.sizes.uses + 1};
  const int slot = int(blockIdx.x * EMBQ_BLOCK_THREADS + threadIdx.x);
  int length = 0;
  if (slot < job.source_count * ids.samples) {
    const embq_use_source *source = &job.sources[slot / ids.samples];
    const embq_bag bag = embq_source_bag(&job, &ids, source, slot % ids.samples);
    if (embq_bag_is_valid(&ids, bag))
      length = min(int(bag.end - bag.begin), add.limit);
    else
      record_bad_bag(faults, embq_bag_fault(&ids, source->feature, slot % ids.samples, bag));
  }
  int total;
  scratch.bag_starts[slot] = scan_block(length, add, total);
  if (threadIdx.x == 0)
    scratch.tile_starts[blockIdx.x] = total;
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    place_tiles_kernel(int *tile_starts, int tiles, int most, int *count) {
  const int total = scan_in_place(tile_starts, tiles, CappedSum{most + 1});
  if (threadIdx.x == 0)
    *count = total;
}

// It has one more thread than there may be uses, which reports an overflow.
__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    list_uses_kernel(const __grid_constant__ embq_step_job job,
                     const __grid_constant__ embq_lookup_job ids,
                     const __grid_constant__ embq_cuda_scratch scratch, int tiles,
                     const __grid_constant__ embq_fault_record faults) {
  const embq_cuda_uses &list = scratch.lists[0];
  const int at = int(blockIdx.x * EMBQ_BLOCK_THREADS + threadIdx.x);
  if (at >= *list.count)
    return;
  const int tile = embq_last_start(scratch.tile_starts, tiles, at);
  const int in_tile = at - scratch.tile_starts[tile];
  const int slot =
      tile * EMBQ_BLOCK_THREADS +
      embq_last_start(scratch.bag_starts + tile * EMBQ_BLOCK_THREADS, EMBQ_BLOCK_THREADS, in_tile);
  const embq_use_source source = job.sources[slot / ids.samples];
  const int sample = slot % ids.samples;
  if (at == job.sizes.uses) {
    record_fault(faults, &faults.counters->dropped_bags, 1,
                 embq_overflow_fault(&job, source.feature, sample));
    return;
  }
  const int position = int(embq_source_bag(&job, &ids, &source, sample).begin) +
                       (in_tile - scratch.bag_starts[slot]);
  const int64_t id = embq_index_at(ids.ids, ids.wide_ids, position);
  const embq_id_kind kind =
      embq_classify_id(id, source.rows, source.has_padding_id, source.padding_id);
  list.keys[at] = kind == EMBQ_ID_ROW ? source.first_key + uint32_t(id) : EMBQ_NO_KEY;
  if (kind == EMBQ_ID_ROW)
    list.uses[at] = embq_use_at(&job, &ids, &source, sample, position);
  else if (kind == EMBQ_ID_BAD)
    record_bad_ids(faults, 1,
                   embq_id_fault(source.feature, job.pooled ? sample : -1, position, id));
}

} // namespace
} // namespace embq

cudaError_t embq_launch_list_uses(const embq_step_job *job, const embq_lookup_job *ids,
                                  const embq_cuda_scratch *scratch, embq_fault_record faults,
                                  cudaStream_t stream) {
  const int tiles = int(embq::blocks_for(job->source_count * ids->samples));
  cudaError_t error = tiles == 0 ? cudaSuccess
                                 : embq::launch(embq::measure_bags_kernel, dim3(tiles), stream,
                                                *job, *ids, *scratch, faults);
  if (error == cudaSuccess)
    error = embq::launch(embq::place_tiles_kernel, dim3(1), stream, scratch->tile_starts, tiles,
                         job->sizes.uses, scratch->lists[0].count);
  return error != cudaSuccess
             ? error
             : embq::launch(embq::list_uses_kernel, dim3(embq::blocks_for(job->sizes.uses + 1)),
                            stream, *job, *ids, *scratch, tiles, faults);
}

cudaError_t embq_load_listing_kernels(void) {
  return embq::load(embq::measure_bags_kernel, embq::place_tiles_kernel, embq::list_uses_kernel);
}
