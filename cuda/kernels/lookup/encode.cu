// Narrowing an owner's fp32 results into its messages. A block takes BLOCK_ROWS rows of one slot,
// and a row has ROW_THREADS threads, which take runs of four columns in turn.
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/lookup/lookup_launchers.h"

namespace embq {
namespace {

constexpr int ROW_THREADS = 8;
constexpr int BLOCK_ROWS = EMBQ_BLOCK_THREADS / ROW_THREADS;

template <class Action>
__device__ __forceinline__ void for_own_runs(const uint8_t *values, int columns, Action action) {
  for (int column = int(threadIdx.x) % ROW_THREADS * EMBQ_RUN_COLUMNS; column < columns;
       column += ROW_THREADS * EMBQ_RUN_COLUMNS) {
    float run[EMBQ_RUN_COLUMNS];
    load_padded_run(values, column, EMBQ_DTYPE_F32, run);
    action(column, run);
  }
}

// A row that int8 cannot hold gets a NaN for its scale, which its receiver reports.
__device__ __forceinline__ void quantize_row(const uint8_t *values, int columns, uint8_t *row) {
  const embq_encoding encoding = {8, EMBQ_DTYPE_F32, EMBQ_DTYPE_U8, EMBQ_FAMILY_AFFINE};
  embq_range range = embq_empty_range();
  for_own_runs(values, columns, [&](int column, const float *run) {
#pragma unroll
    for (int index = 0; index < EMBQ_RUN_COLUMNS; index++)
      range = column + index < columns ? embq_extend_range(range, run[index]) : range;
  });
#pragma unroll
  for (int distance = 1; distance < ROW_THREADS; distance *= 2) {
    range.least_key = min(range.least_key, __shfl_xor_sync(~0U, range.least_key, distance));
    range.greatest_key =
        max(range.greatest_key, __shfl_xor_sync(~0U, range.greatest_key, distance));
  }
  embq_quantizer quantizer;
  if (!embq_fit_quantizer(encoding, range, &quantizer))
    quantizer.params.scale = NAN;
  for_own_runs(values, columns, [&](int column, const float *run) {
    uint32_t codes = 0;
#pragma unroll
    for (int index = 0; index < EMBQ_RUN_COLUMNS; index++)
      codes |= embq_encode(encoding, quantizer, run[index]) << 8 * index;
    if (column + EMBQ_RUN_COLUMNS <= columns)
      *reinterpret_cast<uint32_t *>(row + column) = codes;
    else
      embq_store_bytes(row + column, codes, columns - column);
  });
  if (columns > 0 && threadIdx.x % ROW_THREADS < 2)
    embq_store_float(row + columns, threadIdx.x % ROW_THREADS, EMBQ_DTYPE_F32,
                     threadIdx.x % ROW_THREADS ? quantizer.params.bias : quantizer.params.scale);
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    encode_kernel(const __grid_constant__ embq_exchange_job job, int slot_blocks) {
  const embq_encoded_slot slot = job.slots[blockIdx.x / slot_blocks];
  const int wanted = int(blockIdx.x) % slot_blocks * BLOCK_ROWS + int(threadIdx.x) / ROW_THREADS;
  const int row = min(wanted, slot.rows - 1);
  const bool is_used = wanted == row && (!slot.ids || slot.ids[row] >= 0);
  const int columns = is_used ? slot.columns : 0; // idle threads still join the shuffles
  const uint8_t *values = slot.source + row * slot.source_stride_bytes;
  uint8_t *target = slot.target + row * slot.target_stride_bytes;
  if (slot.format == EMBQ_FORMAT_INT8)
    quantize_row(values, columns, target);
  else
    for_own_runs(values, columns, [&](int column, const float *run) {
      store_run(target, column, columns, embq_dtype_of_floats(slot.format), run);
    });
}

} // namespace
} // namespace embq

cudaError_t embq_launch_encode(const embq_exchange_job *job, cudaStream_t stream) {
  const int slot_blocks = (job->slot_rows + embq::BLOCK_ROWS - 1) / embq::BLOCK_ROWS;
  return embq::launch(embq::encode_kernel, embq::grid_of(int64_t(job->slot_count) * slot_blocks),
                      stream, *job, slot_blocks);
}

cudaError_t embq_load_encode_kernel(void) {
  return embq::load(embq::encode_kernel);
}
