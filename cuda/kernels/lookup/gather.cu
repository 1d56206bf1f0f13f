// The lookup with no pooling: one decoded row for each id.
//
// A block serves EMBQ_BLOCK_THREADS consecutive ids and a slice of their lanes. First each thread
// finds the feature and the row of one id; then all of them decode those rows, a lane to a thread.
//
// Which feature an id belongs to depends on all the offsets being in order, which no one block can
// see. So a small kernel checks them first, and leaves its verdicts in the workspace.
//
// With no offsets, all ids are one feature's. A thread then needs nothing from any other.
#include "cuda/kernels/lane.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/lookup/faults.cuh"
#include "cuda/kernels/lookup/owners.cuh"

namespace embq {
namespace {

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    check_offsets_kernel(const __grid_constant__ embq_lookup_job job,
                         const __grid_constant__ embq_fault_record faults) {
  bool met_bad_bag = false;
  for (int64_t index = blockIdx.x * EMBQ_BLOCK_THREADS + threadIdx.x; index < job.bag_count;
       index += gridDim.x * EMBQ_BLOCK_THREADS) {
    const embq_bag bag = embq_bag_at(&job, index);
    if (!embq_bag_is_valid(&job, bag)) {
      met_bad_bag = true;
      record_bad_bag(faults, embq_bag_fault_at(&job, int(index)));
    }
  }
  met_bad_bag = __syncthreads_or(met_bad_bag);
  if (threadIdx.x == 0)
    static_cast<uint32_t *>(job.workspace)[blockIdx.x] = met_bad_bag;
}

struct FoundRow {
  const uint8_t *start; // null for a row of zeros
  embq_format format;
};

__device__ __forceinline__ FoundRow find_row(const embq_lookup_job &job,
                                             const embq_cuda_feature &feature, int position,
                                             bool reports, const embq_fault_record &faults) {
  const int64_t id = embq_index_at(job.ids, job.wide_ids, position);
  const embq_id_kind kind = classify(feature, id);
  if (kind == EMBQ_ID_BAD && reports)
    record_bad_ids(faults, 1, embq_id_fault(feature.index, -1, position, id));
  const embq_cuda_table &table = feature.table;
  const auto offset =
      int64_t(uint64_t(id) * uint64_t(table.stride_bytes)); // with hot rows it wraps
  return {kind == EMBQ_ID_ROW ? table.row_zero + offset : nullptr, table.format};
}

template <class F>
__device__ __forceinline__ void decode_lane(const uint8_t *start, int lanes, int lane,
                                            float (&values)[EMBQ_LANE_ELEMENTS]) {
  const LaneOffsets<F> offsets(lanes, lane);
  LaneRow<F> row;
  row.load(start + offsets.elements, offsets.between_pieces, start + offsets.params);
  const embq_params params = row.params();
#pragma unroll
  for (int index = 0; index < EMBQ_LANE_ELEMENTS; index++)
    values[index] = decode<F>(params, row.element(index));
}

__device__ __forceinline__ void write_lane(const embq_lookup_job &job, FoundRow row,
                                           int64_t position, int dim, int lanes, int lane) {
  float values[EMBQ_LANE_ELEMENTS] = {};
  if (row.start)
    EMBQ_WITH_FORMAT(row.format, decode_lane<F>(row.start, lanes, lane, values));
  store_lane_quickly(job.output + position * job.output_stride_bytes, job.output_dtype, dim, lanes,
                     lane, values);
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    gather_kernel(const __grid_constant__ embq_lookup_job job, const embq_cuda_feature *features,
                  unsigned check_blocks, const __grid_constant__ embq_fault_record faults) {
  __shared__ FoundRow found[EMBQ_BLOCK_THREADS];
  const int64_t first_position = int64_t(blockIdx.x) * EMBQ_BLOCK_THREADS;
  const int64_t position = first_position + threadIdx.x;
  const bool has_bad_bags = __syncthreads_or(
      threadIdx.x < check_blocks && static_cast<const uint32_t *>(job.workspace)[threadIdx.x]);
  const int owner = find_owner(job, first_position, has_bad_bags).feature;
  found[threadIdx.x] = owner < 0
                           ? FoundRow{}
                           : find_row(job, features[owner], int(position), blockIdx.y == 0, faults);
  __syncthreads();

  const int dim = features->table.dim;
  const int lanes = features->table.lanes;
  const int first_lane = int(blockIdx.y) * EMBQ_MAX_SLICE_LANES;
  const int slice_lanes = min(lanes - first_lane, int(EMBQ_MAX_SLICE_LANES));
  const int rows = int(min(job.id_count - first_position, int64_t(EMBQ_BLOCK_THREADS)));
  for (int item = int(threadIdx.x); item < rows * slice_lanes; item += EMBQ_BLOCK_THREADS) {
    const int slot = item / slice_lanes;
    const int lane = first_lane + item % slice_lanes;
    write_lane(job, found[slot], first_position + slot, dim, lanes, lane);
  }
}

// A row of the grid has a slice of the lanes, and a block as many ids as it has threads for.
struct Slices {
  int count;
  int lanes;
  int block_ids;

  explicit Slices(int all_lanes)
      : count((all_lanes + EMBQ_MAX_SLICE_LANES - 1) / EMBQ_MAX_SLICE_LANES),
        lanes((all_lanes + count - 1) / count), block_ids(EMBQ_BLOCK_THREADS / lanes) {}
};

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    gather_all_kernel(const __grid_constant__ embq_lookup_job job,
                      const embq_cuda_feature *__restrict__ feature, Slices slices,
                      const __grid_constant__ embq_fault_record faults) {
  const unsigned slot = threadIdx.x / slices.lanes;
  const unsigned position = blockIdx.x * slices.block_ids + slot;
  const int lane = int(blockIdx.y * slices.lanes + threadIdx.x - slot * slices.lanes);
  const embq_cuda_table &table = feature->table;
  if (int(slot) < slices.block_ids && position < unsigned(job.id_count) && lane < table.lanes)
    write_lane(job, find_row(job, *feature, int(position), lane == 0, faults), position, table.dim,
               table.lanes, lane);
}

cudaError_t launch_gather_all(const embq_lookup_job &job, const embq_cuda_feature *feature,
                              int lanes, embq_fault_record faults, cudaStream_t stream) {
  const Slices slices(lanes);
  const dim3 grid((unsigned(job.id_count) + slices.block_ids - 1) / slices.block_ids, slices.count);
  return job.id_count ? launch(gather_all_kernel, grid, stream, job, feature, slices, faults)
                      : cudaSuccess;
}

} // namespace
} // namespace embq

cudaError_t embq_launch_gather(const embq_lookup_job *job, const embq_cuda_feature *features,
                               int32_t lanes, embq_fault_record faults, cudaStream_t stream) {
  if (!job->offsets)
    return embq::launch_gather_all(*job, features, lanes, faults, stream);
  const unsigned wanted = embq::blocks_for(job->bag_count);
  const unsigned check_blocks = wanted < EMBQ_MAX_CHECK_BLOCKS ? wanted : +EMBQ_MAX_CHECK_BLOCKS;
  cudaError_t error = cudaSuccess;
  if (check_blocks > 0)
    error = embq::launch(embq::check_offsets_kernel, dim3(check_blocks), stream, *job, faults);
  if (error != cudaSuccess || job->id_count == 0)
    return error;
  const dim3 grid(embq::blocks_for(job->id_count),
                  unsigned(lanes + EMBQ_MAX_SLICE_LANES - 1) / EMBQ_MAX_SLICE_LANES);
  return embq::launch(embq::gather_kernel, grid, stream, *job, features, check_blocks, faults);
}

cudaError_t embq_load_gather_kernels(void) {
  return embq::load(embq::check_offsets_kernel, embq::gather_all_kernel, embq::gather_kernel);
}
