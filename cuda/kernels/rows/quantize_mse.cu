// Float values to portable rows, by the `mse` search.
//
// A thread searches one row, so that its sums run in the CPU's order. A block stages its rows in
// shared memory, TILE_COLUMNS at a time: a warp reads along a row, and each thread then walks its
// own without bank conflicts. Rows that fit the tile are staged once. At the end a warp encodes a
// row at a time, a byte to a thread.
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/launch.cuh"
#include "host/format/one_lane.h"

namespace embq {
namespace {

constexpr int TILE_COLUMNS = 64;
constexpr int BLOCK_WARPS = EMBQ_BLOCK_THREADS / WARP_THREADS;
using Tile = float[EMBQ_BLOCK_THREADS][TILE_COLUMNS + 1];

struct mse_rows {
  Tile &tile;
  const embq_view &values;
  int64_t first_row; // of the block
  int count;
  int dim;
  int first_staged; // -1 if none are
};

INLINE int lane() {
  return int(threadIdx.x) % WARP_THREADS;
}

INLINE int warp() {
  return int(threadIdx.x) / WARP_THREADS;
}

INLINE float value_at(const mse_rows *rows, int row, int column) {
  return load_value(embq_view_row(&rows->values, rows->first_row + row), column,
                    rows->values.dtype);
}

// Every thread of the block calls it.
INLINE int32_t stage_columns(mse_rows *rows, int32_t first) {
  const int count = min(TILE_COLUMNS, rows->dim - first);
  if (first == rows->first_staged)
    return count;
  rows->first_staged = first;
  __syncthreads();
#pragma unroll 1
  for (int column = lane(); column < count; column += WARP_THREADS) {
#pragma unroll 8
    for (int row = warp(); row < rows->count; row += BLOCK_WARPS)
      rows->tile[row][column] = value_at(rows, row, first + column);
  }
  __syncthreads();
  return count;
}

// Threads past the last row repeat it.
INLINE floats staged_column(const mse_rows *rows, int32_t index) {
  return rows->tile[min(int(threadIdx.x), rows->count - 1)][index];
}

} // namespace
} // namespace embq

using embq::mse_rows;
#include "host/format/mse_search.h"

namespace embq {
namespace {

INLINE void encode_rows(const mse_rows *rows, const embq_row_view &target, mse_quantizer own) {
  __shared__ mse_quantizer found[EMBQ_BLOCK_THREADS];
  found[threadIdx.x] = own;
  __syncthreads();
  const embq_encoding encoding = target.shape.encoding;
  const int byte_columns = 8 / encoding.bits;
#pragma unroll 1
  for (int row = warp(); row < rows->count; row += BLOCK_WARPS) {
    const embq_quantizer quantizer = {{found[row].scale, found[row].bias},
                                      found[row].inverse_scale,
                                      float(embq_top_code(encoding))};
    uint8_t *codes = embq_row_codes(&target, rows->first_row + row);
    for (int byte = lane(); byte < target.shape.code_bytes; byte += WARP_THREADS) {
      uint32_t packed = 0;
      for (int slot = 0; slot < min(byte_columns, rows->dim - byte * byte_columns); slot++)
        packed |= embq_encode(encoding, quantizer, value_at(rows, row, byte * byte_columns + slot))
                  << slot * encoding.bits;
      codes[byte] = uint8_t(packed);
    }
    if (lane() < 2)
      embq_store_float(codes + target.shape.code_bytes, lane(), encoding.param_dtype,
                       lane() ? quantizer.params.bias : quantizer.params.scale);
  }
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS, 4)
    quantize_mse_kernel(const __grid_constant__ embq_view values,
                        const __grid_constant__ embq_row_view target,
                        const __grid_constant__ embq_mse_starts starts,
                        embq_atomic64 *first_bad_row) {
  __shared__ Tile tile;
  const int64_t first_row = int64_t(blockIdx.x) * EMBQ_BLOCK_THREADS;
  const int count = int(min(target.rows - first_row, int64_t(EMBQ_BLOCK_THREADS)));
  mse_rows rows = {tile, values, first_row, count, target.shape.dim, -1};

  embq_range range = embq_empty_range();
  FOR_EACH_COLUMN(&rows, rows.dim, column) {
    range = embq_extend_range(range, staged_column(&rows, column));
  }
  embq_quantizer minmax;
  if (!embq_fit_quantizer(target.shape.encoding, range, &minmax) && int(threadIdx.x) < count)
    atomicMin(first_bad_row, embq_atomic64(first_row) + threadIdx.x);
  const embq_observed ends = embq_ends_of(range);
  encode_rows(&rows, target,
              search_quantizer(&rows, &target.shape, &starts, ends.least, ends.greatest,
                               {minmax.params.scale, minmax.params.bias, minmax.inverse_scale}));
}

} // namespace
} // namespace embq

cudaError_t embq_launch_quantize_mse(const embq_view *values, const embq_row_view *target,
                                     const embq_mse_starts *starts, embq_atomic64 *first_bad_row,
                                     cudaStream_t stream) {
  return embq::launch(embq::quantize_mse_kernel, dim3(embq::blocks_for(target->rows)), stream,
                      *values, *target, *starts, first_bad_row);
}
