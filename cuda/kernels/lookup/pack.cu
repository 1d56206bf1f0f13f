// Writing a sharded lookup's requests.
//
// A route has up to MOST_ROUTE_BLOCKS blocks, each with a run of its bags. A block adds up the
// lengths of the bags before its own, which spares a second launch. It then takes a tile of bags at
// a time: a thread for each bag finds where that goes, and then all the threads copy the tile's
// ids.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/lookup/faults.cuh"

namespace embq {
namespace {

constexpr int MOST_ROUTE_BLOCKS = 64;
constexpr int BLOCK_WARPS = EMBQ_BLOCK_THREADS / WARP_THREADS;
constexpr unsigned WHOLE_WARP = ~0U;

// Sums of lengths stop just past the capacity, so they fit 32 bits whatever the offsets are.
struct CappedSum {
  int limit;

  __device__ __forceinline__ int operator()(int a, int b) const { return min(a + b, limit); }
};

// Gives the sum over the threads before this one, and in `total` that over all.
__device__ __forceinline__ int scan_block(int value, CappedSum add, int &total) {
  __shared__ int warp_totals[BLOCK_WARPS];
  int before = 0;
#pragma unroll
  for (int distance = 1; distance < WARP_THREADS; distance *= 2) {
    const int other = __shfl_xor_sync(WHOLE_WARP, value, distance);
    before = threadIdx.x & distance ? add(before, other) : before;
    value = add(value, other);
  }
  __syncthreads(); // the last scan's totals have been read
  if (threadIdx.x % WARP_THREADS == 0)
    warp_totals[threadIdx.x / WARP_THREADS] = value;
  __syncthreads();
  total = 0;
#pragma unroll
  for (int warp = 0; warp < BLOCK_WARPS; warp++) {
    before = warp < int(threadIdx.x) / WARP_THREADS ? add(before, warp_totals[warp]) : before;
    total = add(total, warp_totals[warp]);
  }
  return before;
}

struct Tile {
  int starts[EMBQ_BLOCK_THREADS]; // in the request
  int begins[EMBQ_BLOCK_THREADS]; // among the caller's ids, or -1 for a bag that is dropped
  int counts[EMBQ_BLOCK_THREADS];

  // The last bag that starts at or before `place`, and so is not empty.
  __device__ __forceinline__ int bag_at(int place) const {
    int bag = 0;
#pragma unroll
    for (int step = EMBQ_BLOCK_THREADS / 2; step > 0; step /= 2)
      bag += starts[bag + step] <= place ? step : 0;
    return bag;
  }
};

__device__ __forceinline__ void copy_ids(const embq_exchange_job &job, const embq_lookup_job &batch,
                                         const embq_route &route, const embq_fault_record &faults,
                                         Tile &tile, int first_sample, int end) {
  for (int place = tile.starts[0] + int(threadIdx.x); place < end; place += EMBQ_BLOCK_THREADS) {
    const int bag = tile.bag_at(place);
    if (tile.begins[bag] < 0) {
      route.ids[place] = -1;
      continue;
    }
    const int position = tile.begins[bag] + (place - tile.starts[bag]);
    const int64_t id = embq_index_at(batch.ids, batch.wide_ids, position);
    if (route.weights)
      route.weights[place] = batch.weights ? batch.weights[position] : 1;
    embq_id_kind kind;
    const int row = route.ids[place] = embq_localize_id(&route, id, &kind);
    if (route.counts && row >= 0)
      atomicAdd(&tile.counts[bag], 1);
    if (kind == EMBQ_ID_BAD && route.reports_faults)
      record_bad_ids(
          faults, 1,
          embq_id_fault(route.feature, job.pooled ? first_sample + bag : -1, position, id));
  }
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    pack_kernel(const __grid_constant__ embq_exchange_job job,
                const __grid_constant__ embq_lookup_job batch, int route_blocks, int block_bags,
                const __grid_constant__ embq_fault_record faults) {
  __shared__ Tile tile;
  const embq_route route = job.routes[blockIdx.x / route_blocks];
  const int first = int(blockIdx.x) % route_blocks * block_bags;
  if (first >= route.bags)
    return;
  const CappedSum add = {route.capacity + 1};
  const int first_bag = embq_first_bag_of(&batch, route.feature);
  const int bags = embq_bag_count_of(&batch, route.feature);
  const auto read_bag = [&](int sample) {
    return sample < bags ? embq_bag_at(&batch, first_bag + sample) : embq_bag{0, 0};
  };
  const auto length_of = [&](embq_bag bag) {
    return embq_bag_is_valid(&batch, bag) ? min(int(bag.end - bag.begin), add.limit) : 0;
  };

  int earlier = 0;
#pragma unroll 4
  for (int sample = int(threadIdx.x); sample < first; sample += EMBQ_BLOCK_THREADS)
    earlier = add(earlier, length_of(read_bag(sample)));
  int used;
  scan_block(earlier, add, used);

  for (int base = first; base < min(first + block_bags, route.bags); base += EMBQ_BLOCK_THREADS) {
    const int sample = base + int(threadIdx.x);
    const embq_bag bag = read_bag(sample);
    const int length = length_of(bag);
    int total;
    const int start = add(used, scan_block(length, add, total));
    const bool is_dropped = length > 0 && start + length > route.capacity;
    tile.starts[threadIdx.x] = start;
    tile.begins[threadIdx.x] = is_dropped ? -1 : int(bag.begin);
    tile.counts[threadIdx.x] = 0;
    if (sample < route.bags)
      route.offsets[sample + 1] = route.first_position + min(start + length, route.capacity);
    if (sample == 0)
      route.offsets[0] = route.first_position;
    if (route.reports_faults && !embq_bag_is_valid(&batch, bag)) {
      record_bad_bag(faults, embq_bag_fault(&batch, route.feature, sample, bag));
      if (!job.pooled)
        atomicExch(job.met_bad_bag, 1U);
    }
    if (route.reports_faults && is_dropped)
      record_fault(faults, &faults.counters->dropped_bags, 1, embq_capacity_fault(&route, sample));
    used = add(used, total);
    __syncthreads();
    copy_ids(job, batch, route, faults, tile, base, min(used, route.capacity));
    __syncthreads();
    if (route.counts && sample < route.bags)
      route.counts[sample] = tile.counts[threadIdx.x];
  }
}

} // namespace
} // namespace embq

cudaError_t embq_launch_pack(const embq_exchange_job *job, const embq_lookup_job *batch,
                             embq_fault_record faults, cudaStream_t stream) {
  const int tiles = int(embq::blocks_for(job->bags));
  const int block_tiles = 1 + (tiles - 1) / embq::MOST_ROUTE_BLOCKS;
  const int route_blocks = (tiles + block_tiles - 1) / block_tiles;
  return embq::launch(embq::pack_kernel, embq::grid_of(int64_t(job->route_count) * route_blocks),
                      stream, *job, *batch, route_blocks, block_tiles * EMBQ_BLOCK_THREADS, faults);
}

cudaError_t embq_load_pack_kernel(void) {
  return embq::load(embq::pack_kernel);
}
