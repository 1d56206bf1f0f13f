// The steps of a refresh, and keeping hot rows equal to the host's. A thread takes one sample or
// one tag, and a group of threads copies one row.
#include "cuda/kernels/hot/hot_launchers.h"
#include "cuda/kernels/hot/locating.cuh"

namespace embq {
namespace {

using Word = uint2; // every stride is a multiple of it

__device__ __forceinline__ int64_t own_index() {
  return int64_t(blockIdx.x) * EMBQ_BLOCK_THREADS + threadIdx.x;
}

// A block adds its ids before its hits, so the hits are read first.
__global__ void read_counters_kernel(embq_hot_counters *counters, embq_hot_counters *copy) {
  if (threadIdx.x != 0)
    return;
  copy->hits = atomicAdd(&counters->hits, embq_atomic64(0));
  __threadfence();
  copy->noted = atomicAdd(&counters->noted, embq_atomic64(0));
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    take_samples_kernel(const __grid_constant__ embq_hot_image hot, uint32_t first, uint32_t count,
                        uint32_t *samples) {
  const int64_t index = own_index();
  if (index < count)
    samples[index] =
        atomicExch(&hot.ring[(first + uint32_t(index)) % hot.ring_length], EMBQ_NO_TAG);
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    store_tags_kernel(uint32_t *tags, const embq_slot_change *changes, int64_t count,
                      bool are_filled) {
  const int64_t index = own_index();
  if (index < count)
    atomicExch(&tags[changes[index].slot], are_filled ? changes[index].row : EMBQ_NO_TAG);
}

__device__ __forceinline__ void copy_row(const embq_hot_image &hot, const RowGroups &groups,
                                         int64_t slot, int64_t row) {
  const Word *source = reinterpret_cast<const Word *>(hot.host_rows + row * hot.stride_bytes);
  Word *target = reinterpret_cast<Word *>(hot.slots + slot * hot.stride_bytes);
  for (int word = groups.member(); word < hot.stride_bytes / int(sizeof(Word));
       word += groups.size())
    target[word] = source[word];
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    fill_slots_kernel(const __grid_constant__ embq_hot_image hot, const embq_slot_change *changes,
                      RowGroups groups) {
  if (groups.row() >= groups.rows)
    return;
  const embq_slot_change change = changes[groups.row()];
  if (change.row != EMBQ_NO_TAG)
    copy_row(hot, groups, change.slot, change.row);
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    reload_slots_kernel(const __grid_constant__ embq_hot_image hot, const int64_t *rows,
                        RowGroups groups) {
  const int64_t index = groups.row();
  if (index >= groups.rows)
    return;
  const uint32_t row = rows ? uint32_t(rows[index]) : hot.tags[index]; // -1 is EMBQ_NO_TAG
  const int64_t slot = row == EMBQ_NO_TAG ? -1 : rows ? find_slot(hot, row) : index;
  if (slot >= 0)
    copy_row(hot, groups, slot, row);
}

RowGroups groups_for(const embq_hot_image *hot, int64_t rows) {
  return {rows, hot->stride_bytes / int(sizeof(Word)), 1};
}

} // namespace
} // namespace embq

cudaError_t embq_launch_read_counters(const embq_hot_image *hot, embq_hot_counters *counters,
                                      cudaStream_t stream) {
  return embq::launch(embq::read_counters_kernel, dim3(1), stream, hot->counters, counters);
}

cudaError_t embq_launch_take_samples(const embq_hot_image *hot, uint32_t first, uint32_t count,
                                     uint32_t *samples, cudaStream_t stream) {
  return embq::launch(embq::take_samples_kernel, dim3(embq::blocks_for(count)), stream, *hot, first,
                      count, samples);
}

cudaError_t embq_launch_store_tags(const embq_hot_image *hot, const embq_slot_change *changes,
                                   int64_t count, bool are_filled, cudaStream_t stream) {
  return embq::launch(embq::store_tags_kernel, dim3(embq::blocks_for(count)), stream, hot->tags,
                      changes, count, are_filled);
}

cudaError_t embq_launch_fill_slots(const embq_hot_image *hot, const embq_slot_change *changes,
                                   int64_t count, cudaStream_t stream) {
  const embq::RowGroups groups = embq::groups_for(hot, count);
  return embq::launch(embq::fill_slots_kernel, groups.grid(), stream, *hot, changes, groups);
}

cudaError_t embq_launch_reload_slots(const embq_hot_image *hot, const int64_t *rows, int64_t count,
                                     cudaStream_t stream) {
  const embq::RowGroups groups =
      embq::groups_for(hot, rows ? count : int64_t(hot->sets) * EMBQ_SET_SLOTS);
  return embq::launch(embq::reload_slots_kernel, groups.grid(), stream, *hot, rows, groups);
}

cudaError_t embq_load_refresh_kernels(void) {
  return embq::load(embq::read_counters_kernel, embq::take_samples_kernel, embq::store_tags_kernel,
                    embq::fill_slots_kernel, embq::reload_slots_kernel);
}
