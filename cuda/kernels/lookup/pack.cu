// Writing a sharded lookup's requests.
//
// A route has up to EMBQ_ROUTE_BLOCKS blocks, each with a run of its bags. A block adds up the
// lengths of the bags before its own, which spares a launch. It then takes a tile of bags at a
// time: a thread for each bag finds where that goes, and then all the threads copy the tile's ids.
//
// To compact a request, a block must know how many of the earlier ids are the shard's. So a first
// launch goes the same way, and only counts them for each block.
#include "cuda/kernels/lookup/faults.cuh"
#include "cuda/kernels/scan.cuh"

namespace embq {
namespace {

struct Tile {
  int starts[EMBQ_BLOCK_THREADS]; // among the feature's ids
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

// The id at one of a tile's places.
struct TileId {
  int bag = 0;
  int position = 0;
  int row = -1;
  int64_t id = 0;
  embq_id_kind kind = EMBQ_ID_PADDING;

  __device__ __forceinline__ TileId(const embq_lookup_job &batch, const embq_route &route,
                                    const Tile &tile, int place, int end) {
    if (place >= end || tile.begins[bag = tile.bag_at(place)] < 0)
      return;
    position = tile.begins[bag] + (place - tile.starts[bag]);
    id = embq_index_at(batch.ids, batch.wide_ids, position);
    row = embq_localize_id(&route, id, &kind);
  }
};

// A block's walk over its run of one route's bags. Every thread calls each function.
struct Walk {
  const embq_lookup_job &batch;
  const embq_route &route;
  const CappedSum add;
  const int first_bag;
  const int bags;
  int used = 0; // of the feature's ids, by the bags so far

  // The thread's bag of the latest tile.
  embq_bag bag = {};
  int end = 0;
  bool is_dropped = false;

  __device__ __forceinline__ Walk(const embq_lookup_job &job, const embq_route &way, int first)
      : batch(job), route(way), add{way.capacity + 1},
        first_bag(embq_first_bag_of(&job, way.feature)),
        bags(embq_bag_count_of(&job, way.feature)) {
    int earlier = 0;
#pragma unroll 4
    for (int sample = int(threadIdx.x); sample < first; sample += EMBQ_BLOCK_THREADS)
      earlier = add(earlier, length_of(read_bag(sample)));
    scan_block(earlier, add, used);
  }

  __device__ __forceinline__ embq_bag read_bag(int sample) const {
    return sample < bags ? embq_bag_at(&batch, first_bag + sample) : embq_bag{0, 0};
  }

  __device__ __forceinline__ int length_of(embq_bag any) const {
    return embq_bag_is_valid(&batch, any) ? min(int(any.end - any.begin), add.limit) : 0;
  }

  // Gives the end of the tile's places.
  __device__ __forceinline__ int fill(Tile &tile, int sample) {
    bag = read_bag(sample);
    const int length = length_of(bag);
    int total;
    const int start = add(used, scan_block(length, add, total));
    is_dropped = length > 0 && start + length > route.capacity;
    end = min(start + length, route.capacity);
    tile.starts[threadIdx.x] = start;
    tile.begins[threadIdx.x] = is_dropped ? -1 : int(bag.begin);
    tile.counts[threadIdx.x] = 0;
    used = add(used, total);
    __syncthreads();
    return min(used, route.capacity);
  }
};

struct Geometry {
  int route_blocks;
  int block_bags;

  __device__ __forceinline__ int route() const { return int(blockIdx.x) / route_blocks; }
  __device__ __forceinline__ int part() const { return int(blockIdx.x) % route_blocks; }
  __device__ __forceinline__ int first() const { return part() * block_bags; }
};

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    count_owned_kernel(const __grid_constant__ embq_exchange_job job,
                       const __grid_constant__ embq_lookup_job batch, Geometry grid) {
  __shared__ Tile tile;
  const embq_route route = job.routes[grid.route()];
  if (grid.first() >= route.bags || !embq_is_compacted(&route))
    return;
  Walk walk(batch, route, grid.first());
  int owned = 0;
  for (int base = grid.first(); base < min(grid.first() + grid.block_bags, route.bags);
       base += EMBQ_BLOCK_THREADS) {
    const int end = walk.fill(tile, base + int(threadIdx.x));
    for (int place = tile.starts[0] + int(threadIdx.x); place < end; place += EMBQ_BLOCK_THREADS)
      owned += TileId(batch, route, tile, place, end).row >= 0;
  }
  int total;
  scan_block(owned, walk.add, total);
  if (threadIdx.x == 0)
    job.block_totals[int64_t(grid.route()) * EMBQ_ROUTE_BLOCKS + grid.part()] = total;
}

// Gives the shard's ids in the earlier blocks. With no pooling it also ends the request with -1s.
__device__ __forceinline__ int begin_compacting(const embq_exchange_job &job, const Walk &walk,
                                                Geometry grid) {
  static_assert(int(EMBQ_ROUTE_BLOCKS) <= int(EMBQ_BLOCK_THREADS));
  const embq_route &route = walk.route;
  const int blocks = (route.bags + grid.block_bags - 1) / grid.block_bags;
  const int thread = int(threadIdx.x);
  const int own =
      thread < blocks ? job.block_totals[int64_t(grid.route()) * EMBQ_ROUTE_BLOCKS + thread] : 0;
  int earlier;
  scan_block(thread < grid.part() ? own : 0, walk.add, earlier);
  if (!route.places)
    return earlier;
  int all;
  scan_block(own, walk.add, all);
  for (int place = all + grid.part() * EMBQ_BLOCK_THREADS + thread; place < route.capacity;
       place += blocks * EMBQ_BLOCK_THREADS)
    route.ids[place] = -1;
  return earlier;
}

// `kept` is the length so far of a compacted request.
__device__ __forceinline__ void copy_ids(const embq_exchange_job &job, const Walk &walk,
                                         const embq_fault_record &faults, Tile &tile,
                                         int first_sample, int end, int &kept) {
  const embq_route &route = walk.route;
  for (int first = tile.starts[0]; first < end; first += EMBQ_BLOCK_THREADS) {
    const int place = first + int(threadIdx.x);
    const TileId found(walk.batch, route, tile, place, end);
    int target = place < end ? place : -1;
    if (embq_is_compacted(&route)) {
      int total;
      const int before = scan_block(found.row >= 0, walk.add, total);
      target = found.row >= 0 ? kept + before : -1;
      kept += total;
    }
    if (target >= 0)
      route.ids[target] = found.row;
    if (target >= 0 && route.weights)
      route.weights[target] =
          walk.batch.weights && found.row >= 0 ? walk.batch.weights[found.position] : 1;
    if (route.places && place < end)
      route.places[place] = target;
    if (route.counts && found.row >= 0)
      atomicAdd(&tile.counts[found.bag], 1);
    if (found.kind == EMBQ_ID_BAD && route.reports_faults)
      record_bad_ids(faults, 1,
                     embq_id_fault(route.feature, job.pooled ? first_sample + found.bag : -1,
                                   found.position, found.id));
  }
}

__device__ __forceinline__ void report_bag(const embq_exchange_job &job, const Walk &walk,
                                           const embq_fault_record &faults, int sample) {
  if (!embq_bag_is_valid(&walk.batch, walk.bag)) {
    record_bad_bag(faults, embq_bag_fault(&walk.batch, walk.route.feature, sample, walk.bag));
    if (!job.pooled)
      atomicExch(job.met_bad_bag, 1U);
  }
  if (walk.is_dropped)
    record_fault(faults, &faults.counters->dropped_bags, 1,
                 embq_capacity_fault(&walk.route, sample));
}

// Stepping by its own address keeps a mark apart from those that other lookups left in NCCL.
__device__ __forceinline__ void renew_marks(const embq_exchange_job &job) {
  for (int index = int(threadIdx.x); index < job.echo_count; index += EMBQ_BLOCK_THREADS) {
    uint32_t *mark = job.echoes[index].sent;
    *mark += uint32_t(reinterpret_cast<uintptr_t>(mark)) | 1;
  }
}

// Left to itself, ptxas spills a register on sm_80 to fit a fifth block.
__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS, 4)
    pack_kernel(const __grid_constant__ embq_exchange_job job,
                const __grid_constant__ embq_lookup_job batch, Geometry grid,
                const __grid_constant__ embq_fault_record faults) {
  __shared__ Tile tile;
  if (blockIdx.x == 0)
    renew_marks(job);
  const embq_route route = job.routes[grid.route()];
  if (grid.first() >= route.bags)
    return;
  Walk walk(batch, route, grid.first());
  int kept = embq_is_compacted(&route) ? begin_compacting(job, walk, grid) : 0;
  for (int base = grid.first(); base < min(grid.first() + grid.block_bags, route.bags);
       base += EMBQ_BLOCK_THREADS) {
    const int sample = base + int(threadIdx.x);
    const int end = walk.fill(tile, sample);
    if (route.reports_faults)
      report_bag(job, walk, faults, sample);
    const int kept_before = kept;
    copy_ids(job, walk, faults, tile, base, end, kept);
    int offset = walk.end;
    if (route.counts) {
      __syncthreads();
      const int count = tile.counts[threadIdx.x];
      int total;
      offset = kept_before + scan_block(count, walk.add, total) + count;
      if (sample < route.bags)
        route.counts[sample] = count;
    }
    if (sample < route.bags)
      route.offsets[sample + 1] = route.first_position + offset;
    if (sample == 0)
      route.offsets[0] = route.first_position;
  }
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    trim_kernel(const __grid_constant__ embq_lookup_job owned, embq_pool_unit *units, int count) {
  const int64_t index = int64_t(blockIdx.x) * EMBQ_BLOCK_THREADS + threadIdx.x;
  if (index < count)
    units[index].most_bags = embq_ids_in_slot(&owned, units[index].feature.first_bag);
}

} // namespace
} // namespace embq

cudaError_t embq_launch_pack(const embq_exchange_job *job, const embq_lookup_job *batch,
                             embq_fault_record faults, cudaStream_t stream) {
  const int tiles = int(embq::blocks_for(job->bags));
  const int block_tiles = 1 + (tiles - 1) / EMBQ_ROUTE_BLOCKS;
  const embq::Geometry geometry = {(tiles + block_tiles - 1) / block_tiles,
                                   block_tiles * EMBQ_BLOCK_THREADS};
  const dim3 grid = embq::grid_of(int64_t(job->route_count) * geometry.route_blocks);
  const cudaError_t error = job->block_totals ? embq::launch(embq::count_owned_kernel, grid, stream,
                                                             *job, *batch, geometry)
                                              : cudaSuccess;
  return error != cudaSuccess
             ? error
             : embq::launch(embq::pack_kernel, grid, stream, *job, *batch, geometry, faults);
}

cudaError_t embq_launch_trim(const embq_lookup_job *owned, embq_pool_unit *units,
                             int32_t unit_count, cudaStream_t stream) {
  return embq::launch(embq::trim_kernel, dim3(embq::blocks_for(unit_count)), stream, *owned, units,
                      unit_count);
}

cudaError_t embq_load_pack_kernels(void) {
  return embq::load(embq::count_owned_kernel, embq::trim_kernel, embq::pack_kernel);
}
