// The pooled lookup: one launch for every feature, format and dim.
//
// A row of the grid serves one unit (launchers.h), so a block sees one format and one pooling, and
// its branches on them are uniform. Within a block, each bag has `slice_lanes` consecutive threads.
// Those pool it by themselves (pool_lanes.cuh), unless it is very long (pool_block.cuh).
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/pool_block.cuh"
#include "cuda/kernels/pool_lanes.cuh"

namespace embq {
namespace {

constexpr int LONG_BAG_IDS = 512;
constexpr unsigned MAX_GRID_ROWS = 65535;

// A block takes long bags one after another, while lanes take them side by side. So it only pays
// where few of a block's bags are long.
__device__ __forceinline__ bool block_pooling_pays(int long_bags, int bags_per_block) {
  return long_bags > 0 && long_bags <= min(8, bags_per_block / 2);
}

// A bag's place among the ids. A bad bag is empty.
struct BagSpan {
  int begin = 0;
  int length = 0;
  bool is_bad = false;

  __device__ __forceinline__ BagSpan(const embq_lookup_job &job, int feature, int64_t sample) {
    if (sample >= job.samples)
      return;
    const embq_bag bag = embq_bag_at(&job, feature * job.feature_stride + int(sample));
    is_bad = !embq_bag_is_valid(&job, bag);
    if (!is_bad) {
      begin = int(bag.begin);
      length = int(bag.end - bag.begin);
    }
  }
};

template <class Id, bool Weighted>
__device__ __forceinline__ void
pool_long_bags(const embq_lookup_job &job, const embq_pool_unit &unit,
               const embq_fault_record &faults, const volatile LaneTask *tasks) {
  __shared__ Tile tile;
#pragma unroll 1
  for (int thread = 0; thread < unit.bags_per_block * unit.slice_lanes; thread += unit.slice_lanes)
    if (tasks[thread].length >= LONG_BAG_IDS)
      pool_block<Id, Weighted>(job, unit, faults, tasks[thread], tasks[threadIdx.x].thread, tile);
}

// Eight blocks to a multiprocessor allow 64 registers, seven allow 72, and six 80.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1000
constexpr int WIDE_ID_BLOCKS = 7; // ptxas spills at 64 for these chips
#else
constexpr int WIDE_ID_BLOCKS = 8;
#endif
template <class Id>
[[maybe_unused]] constexpr int UNWEIGHTED_BLOCKS = sizeof(Id) == 8 ? WIDE_ID_BLOCKS : 8;

template <class Id, bool Weighted>
__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS, Weighted ? 6 : UNWEIGHTED_BLOCKS<Id>)
    pool_kernel(const __grid_constant__ embq_lookup_job job, const embq_pool_unit *units,
                int unit_count, const __grid_constant__ embq_fault_record faults) {
  const int unit_index = int(blockIdx.z * gridDim.y + blockIdx.y);
  if (unit_index >= unit_count)
    return;
  const embq_pool_unit &unit = units[unit_index];
  const int64_t first_sample = (int64_t(unit.part) * gridDim.x + blockIdx.x) * unit.bags_per_block;
  if (first_sample >= job.samples)
    return;

  const SlicePlace place(unit, int(threadIdx.x));
  const int64_t sample = place.slot < unit.bags_per_block ? first_sample + place.slot : job.samples;
  const BagSpan bag(job, unit.feature.index, sample);
  const int lane = unit.first_lane + place.lane;
  if (bag.is_bad && lane == 0) {
    const int index = unit.feature.index * job.feature_stride + int(sample);
    record_bad_bag(faults, embq_bag_fault(&job, index, embq_bag_at(&job, index)));
  }
  __shared__ volatile LaneTask tasks[EMBQ_BLOCK_THREADS];
  volatile LaneTask &task = tasks[threadIdx.x];
  task.sample = int(min(sample, int64_t(job.samples)));
  task.thread = int(threadIdx.x);
  task.lane = lane;
  task.begin = bag.begin;
  task.length = bag.length;
  __shared__ embq_pool_unit own_unit; // its address takes no registers
  if (threadIdx.x == 0)
    own_unit = unit;

  const int long_bags = __syncthreads_count(place.lane == 0 && bag.length >= LONG_BAG_IDS);
  if (block_pooling_pays(long_bags, unit.bags_per_block)) {
    pool_long_bags<Id, Weighted>(job, own_unit, faults, tasks);
    if (task.length >= LONG_BAG_IDS)
      return;
  }
  if (task.sample < job.samples)
    pool_lane<Id, Weighted>(job, own_unit.feature, faults, task);
}

auto choose_kernel(bool wide_ids, bool weighted) {
  if (wide_ids)
    return weighted ? pool_kernel<int64_t, true> : pool_kernel<int64_t, false>;
  return weighted ? pool_kernel<int32_t, true> : pool_kernel<int32_t, false>;
}

} // namespace
} // namespace embq

cudaError_t embq_launch_pool(const embq_lookup_job *job, const embq_pool_unit *units,
                             int32_t unit_count, embq_fault_record faults, cudaStream_t stream) {
  const unsigned layers = (unsigned(unit_count) + embq::MAX_GRID_ROWS - 1) / embq::MAX_GRID_ROWS;
  const dim3 grid(embq::blocks_for(job->samples), (unsigned(unit_count) + layers - 1) / layers,
                  layers);
  return embq::launch(embq::choose_kernel(job->wide_ids, job->weights != nullptr), grid, stream,
                      *job, units, unit_count, faults);
}

cudaError_t embq_load_pool_kernels(void) {
  cudaError_t error = cudaSuccess;
  for (int kind = 0; kind < 4 && error == cudaSuccess; kind++)
    error = embq::load(embq::choose_kernel(kind & 1, kind & 2));
  return error;
}
