// Resolving ids into row numbers. host/backend/resolve_job.h describes it.
//
// A first kernel checks all the offsets, and leaves its verdicts in the workspace. In the second, a
// row of the grid serves one feature, and its threads take that feature's ids in turn. A thread
// reads a whole bucket, which is one 64-byte fetch. For a table with hot rows it then locates those
// same ids.
#include "cuda/kernels/hot/locating.cuh"
#include "cuda/kernels/lookup/faults.cuh"

namespace embq {
namespace {

static_assert(int(EMBQ_OFFSET_VERDICTS) <= int(EMBQ_BLOCK_THREADS));

// The host cannot see how the ids are spread. A feature gets threads for this many times its share.
constexpr int SPARE_THREADS = 4;

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    vet_bags_kernel(const __grid_constant__ embq_lookup_job batch, uint32_t *verdicts,
                    const __grid_constant__ embq_fault_record faults) {
  int bad_bags = 0;
  int example = 0;
  for (int64_t index = blockIdx.x * EMBQ_BLOCK_THREADS + threadIdx.x; index < batch.bag_count;
       index += gridDim.x * EMBQ_BLOCK_THREADS)
    if (!embq_bag_is_valid(&batch, embq_bag_at(&batch, index)) && bad_bags++ == 0)
      example = int(index);
  if (bad_bags > 0)
    record_fault(faults, &faults.counters->bad_bags, bad_bags,
                 embq_unresolved_bag_fault(&batch, example));
  const bool met_bad_bag = __syncthreads_or(bad_bags);
  if (threadIdx.x == 0)
    verdicts[blockIdx.x] = met_bad_bag;
}

// Unknown keys are no rarity, so a warp counts them with one atomic.
__device__ __forceinline__ void count_unknown(const embq_fault_record &faults, unsigned count) {
  if (__all_sync(~0U, count == 0))
    return;
  for (int distance = WARP_THREADS / 2; distance > 0; distance /= 2)
    count += __shfl_xor_sync(~0U, count, distance);
  if (threadIdx.x % WARP_THREADS == 0)
    atomicAdd(&faults.counters->unknown_keys, embq_atomic64(count));
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    resolve_kernel(const __grid_constant__ embq_resolve_job job,
                   const __grid_constant__ embq_lookup_job batch, unsigned verdicts,
                   const __grid_constant__ embq_fault_record faults) {
  const bool has_bad_bags = __syncthreads_or(threadIdx.x < verdicts && job.verdicts[threadIdx.x]);
  const int64_t thread = int64_t(blockIdx.x) * EMBQ_BLOCK_THREADS + threadIdx.x;
  const int64_t threads = int64_t(gridDim.x) * EMBQ_BLOCK_THREADS;
  for (int64_t index = blockIdx.y * threads + thread; job.offsets && index <= batch.bag_count;
       index += gridDim.y * threads)
    embq_copy_offset(&job, &batch, index, has_bad_bags);
  if (has_bad_bags)
    return;

  const int index = int(blockIdx.y);
  const embq_resolved_feature feature = job.features[index];
  const embq_map_header header = feature.image ? feature.image->header : embq_map_header{};
  const embq_feature_span span = embq_span_of(&batch, index);
  const embq_bag ids = embq_ids_of(&batch, span);
  unsigned unknown = 0;
  int found = 0;
  int bad_ids = 0;
  int example = 0;
  bool example_is_unknown = false;
  for (int64_t position = ids.begin + thread; position < ids.end; position += threads) {
    const int64_t id = embq_index_at(batch.ids, batch.wide_ids, position);
    embq_resolved_id resolved = {EMBQ_NO_ROW, false, false};
    if (!feature.has_padding_id || id != feature.padding_id)
      resolved =
          embq_settle_id(&header.rules, embq_map_id(&header, feature.image, feature.rows, id));
    job.rows[span.plane_start + position] = resolved.row;
    if (job.weights)
      job.weights[span.plane_start + position] = batch.weights[position];
    found += resolved.row >= 0;
    unknown += resolved.is_unknown;
    if (resolved.is_bad && bad_ids++ == 0) {
      example = int(position);
      example_is_unknown = resolved.is_unknown;
    }
  }
  count_unknown(faults, unknown);
  if (bad_ids > 0)
    record_bad_ids(
        faults, bad_ids,
        embq_unresolved_id_fault(&job, &batch, index, example, example_is_unknown, header.count));
  if (feature.hot.sets > 0)
    locate_rows(job.features[index].hot, job.rows + span.plane_start, ids.begin + thread, ids.end,
                threads, found);
}

// A thread moves 16 bytes, so four move a block.
__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    patch_kernel(const uint4 *blocks, const int64_t *targets, int64_t count, uint4 *image) {
  constexpr int PIECES = sizeof(embq_map_block) / sizeof(uint4);
  const int64_t piece = int64_t(blockIdx.x) * EMBQ_BLOCK_THREADS + threadIdx.x;
  if (piece < count * PIECES)
    image[targets[piece / PIECES] * PIECES + piece % PIECES] = blocks[piece];
}

} // namespace
} // namespace embq

cudaError_t embq_launch_resolve(const embq_resolve_job *job, const embq_lookup_job *batch,
                                embq_fault_record faults, cudaStream_t stream) {
  const unsigned wanted = batch->offsets ? embq::blocks_for(batch->bag_count) : 0;
  const unsigned verdicts = wanted < EMBQ_OFFSET_VERDICTS ? wanted : +EMBQ_OFFSET_VERDICTS;
  cudaError_t error = cudaSuccess;
  if (verdicts > 0)
    error =
        embq::launch(embq::vet_bags_kernel, dim3(verdicts), stream, *batch, job->verdicts, faults);
  const int64_t items = batch->id_count > batch->bag_count ? batch->id_count : batch->bag_count;
  const int64_t share = items * embq::SPARE_THREADS / batch->feature_count;
  const dim3 grid(embq::blocks_for(1 + (share < items ? share : items)), batch->feature_count);
  return error != cudaSuccess
             ? error
             : embq::launch(embq::resolve_kernel, grid, stream, *job, *batch, verdicts, faults);
}

cudaError_t embq_launch_patch(const embq_map_block *blocks, const int64_t *targets, int64_t count,
                              embq_map_block *image, cudaStream_t stream) {
  const unsigned grid = embq::blocks_for(count * int64_t(sizeof *blocks / sizeof(uint4)));
  return embq::launch(embq::patch_kernel, dim3(grid), stream,
                      reinterpret_cast<const uint4 *>(blocks), targets, count,
                      reinterpret_cast<uint4 *>(image));
}

cudaError_t embq_load_resolve_kernels(void) {
  return embq::load(embq::vet_bags_kernel, embq::patch_kernel, embq::resolve_kernel);
}
