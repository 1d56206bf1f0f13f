// Writing portable rows in whole sectors. Their sizes and addresses are odd, and a row's threads
// hold only a few bytes each, so direct stores would write each 32-byte sector many times over. The
// rows of a block are put together in shared memory instead, and copied out 16 bytes to a thread.
#pragma once

#include "cuda/kernels/launch.cuh"

namespace embq {

constexpr int SECTOR_BYTES = 32;

// The same bytes of each row of a block. They lie as far off alignment here as in the target.
class RowTile {
  static constexpr int VECTOR_BYTES = sizeof(uint4);

public:
  // What a row takes beyond its codes: its scale and bias, and its shift.
  static constexpr int ROW_MARGIN_BYTES = 2 * VECTOR_BYTES;

  // The tile holds `byte_count` bytes of each row, from `first_byte`. `row_room` is what `memory`
  // has for each, a multiple of 16.
  __device__ __forceinline__ RowTile(uint4 *memory, int row_room, const embq_row_view &target,
                                     const RowGroups &groups, int first_byte, int byte_count)
      : tile(reinterpret_cast<uint8_t *>(memory)), room(row_room), bytes(byte_count),
        stride(target.row_stride_bits >> 3) {
    const int block_rows = EMBQ_BLOCK_THREADS >> groups.size_log2;
    const int64_t first_row = int64_t(blockIdx.x) * block_rows;
    rows = int(min(groups.rows - first_row, int64_t(block_rows)));
    start = embq_row_codes(&target, first_row) + first_byte;
  }

  // `row` counts from the block's first.
  __device__ __forceinline__ uint8_t *at(int row) const {
    if (is_one_span())
      return tile + past(start, VECTOR_BYTES) + row * bytes;
    return tile + row * room + past(start + row * stride, VECTOR_BYTES);
  }

  // Every thread of the block calls this, after a barrier.
  __device__ __forceinline__ void copy_out() const {
    const int thread = int(threadIdx.x);
    if (is_one_span()) {
      copy(start, at(0), rows * bytes, thread, EMBQ_BLOCK_THREADS);
      return;
    }
#pragma unroll 1
    for (int row = thread / WARP_THREADS; row < rows; row += EMBQ_BLOCK_THREADS / WARP_THREADS)
      copy(start + row * stride, at(row), bytes, thread % WARP_THREADS, WARP_THREADS);
  }

private:
  __device__ __forceinline__ bool is_one_span() const {
    return stride == bytes;
  }

  static __device__ __forceinline__ int past(const uint8_t *address, int alignment) {
    return int(reinterpret_cast<uintptr_t>(address) & uintptr_t(alignment - 1));
  }

  // A team is at least a warp, so it has a thread for each byte of a partial sector.
  static __device__ __forceinline__ void copy(uint8_t *to, const uint8_t *from, int count,
                                              int member, int team) {
    const int head = min(count, -past(to, SECTOR_BYTES) & (SECTOR_BYTES - 1));
    const int tail = head + ((count - head) & -SECTOR_BYTES);
    if (member < head)
      to[member] = from[member];
#pragma unroll 1
    for (int byte = head + member * VECTOR_BYTES; byte < tail; byte += team * VECTOR_BYTES)
      *reinterpret_cast<uint4 *>(to + byte) = *reinterpret_cast<const uint4 *>(from + byte);
    if (tail + member < count)
      to[tail + member] = from[tail + member];
  }

  uint8_t *tile;
  uint8_t *start;
  int room;
  int rows;
  int bytes;
  int64_t stride;
};

} // namespace embq
