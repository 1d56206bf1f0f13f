// Moving rows into and out of device_layout.h. A group of threads serves a row. Going
// in, each thread builds whole words of the private row; coming out, it copies bytes.
#include "cuda/kernels/lane.cuh"
#include "cuda/kernels/launch.cuh"

namespace embq {
namespace {

constexpr int WORDS_PER_THREAD = 4;

template <class F>
__device__ __forceinline__ uint32_t element_word(const embq_row_view &source, int64_t row,
                                                 int lanes, int index, bool &is_valid) {
  constexpr int PIECE_WORDS = (F::piece_bytes + 3) / 4;
  const int piece = index / PIECE_WORDS;
  const int first = (piece / lanes * PIECE_WORDS + index % PIECE_WORDS) * F::word_elements;
  uint32_t word = 0;
#pragma unroll
  for (int slot = 0; slot < F::word_elements; slot++) {
    const int column = embq_lane_column(lanes, piece % lanes, first + slot);
    if (column < source.shape.dim) {
      const uint32_t element = embq_row_element(&source, row, column);
      is_valid &= embq_element_is_valid(F::encoding(), element);
      word |= element << (slot * F::bits);
    }
  }
  return word;
}

template <class F>
__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    prepack_kernel(const __grid_constant__ embq_row_view source, embq_cuda_table table,
                   int64_t first_row, const int64_t *targets, RowGroups groups,
                   embq_atomic64 *first_bad_row) {
  const int64_t row = groups.row();
  if (row >= groups.rows)
    return;
  const int64_t target = targets ? targets[row] : first_row + row;
  if (target < 0)
    return;
  const embq_params params = embq_row_params(&source, row);
  bool is_valid = embq_row_frame_is_valid(&source, row, params);
  auto *words = reinterpret_cast<uint32_t *>(table.row_zero + target * table.stride_bytes);
  const int element_words = table.lanes * F::lane_words;
  for (int index = groups.member(); index < table.stride_bytes / 4; index += groups.size())
    words[index] = F::is_trellis ? embq_load_bytes(embq_row_codes(&source, row) + 4 * index, 4)
                   : index < element_words
                       ? element_word<F>(source, row, table.lanes, index, is_valid)
                       : tail_word<F>(params, index - element_words);
  if (!is_valid && first_bad_row)
    atomicMin(first_bad_row, embq_atomic64(row));
}

template <class F>
__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    unpack_kernel(embq_cuda_table table, int64_t first_row,
                  const __grid_constant__ embq_row_view target, RowGroups groups) {
  const int64_t row = groups.row();
  if (row >= groups.rows)
    return;
  const uint8_t *start = table.row_zero + (first_row + row) * table.stride_bytes;
  uint8_t *codes = embq_row_codes(&target, row);
  for (int byte = groups.member(); byte < target.shape.code_bytes; byte += groups.size())
    codes[byte] = start[F::is_trellis ? byte : private_byte<F>(table.lanes, byte)];
  if (!F::is_trellis && groups.member() == 0) {
    const LaneOffsets<F> offsets(table.lanes, 0);
    LaneRow<F> first_lane;
    first_lane.load(start, offsets.between_pieces, start + offsets.params);
    embq_row_finish(&target, row, first_lane.params());
  }
}

// Block 0 writes the identity of a sum, and block 1 that of a maximum.
template <class F>
__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS) identity_rows_kernel(embq_cuda_table table) {
  const bool for_sum = blockIdx.x == 0;
  const float value = for_sum ? -0.0F : embq_pool_start(EMBQ_POOLING_MAX);
  const int64_t row = for_sum ? EMBQ_SUM_IDENTITY_ROW : EMBQ_MAX_IDENTITY_ROW;
  const uint32_t element = F::is_float ? narrow(value, F::stored_dtype) : 0;
  auto *words = reinterpret_cast<uint32_t *>(table.row_zero + row * table.stride_bytes);
  const int element_words = table.lanes * F::lane_words;
  for (int index = int(threadIdx.x); index < table.stride_bytes / 4; index += EMBQ_BLOCK_THREADS)
    words[index] = index < element_words ? element * (UINT32_MAX / F::element_mask)
                                         : tail_word<F>({-0.0F, value}, index - element_words);
}

RowGroups groups_for(const embq_cuda_table &table, int64_t rows) {
  return {rows, table.stride_bytes / 4, WORDS_PER_THREAD};
}

} // namespace
} // namespace embq

cudaError_t embq_launch_prepack(const embq_row_view *source, embq_cuda_table table,
                                int64_t first_row, const int64_t *targets,
                                embq_atomic64 *first_bad_row, cudaStream_t stream) {
  const embq::RowGroups groups = embq::groups_for(table, source->rows);
  cudaError_t error = cudaErrorInvalidValue;
  EMBQ_WITH_FORMAT(table.format,
                   error = embq::launch(embq::prepack_kernel<F>, groups.grid(), stream, *source,
                                        table, first_row, targets, groups, first_bad_row));
  return error;
}

cudaError_t embq_load_prepack_kernels(void) {
  cudaError_t error = cudaSuccess;
  for (int format = 0; format < EMBQ_FORMAT_COUNT && error == cudaSuccess; format++)
    EMBQ_WITH_FORMAT(embq_format(format), error = embq::load(embq::prepack_kernel<F>));
  return error;
}

cudaError_t embq_launch_unpack(embq_cuda_table table, int64_t first_row,
                               const embq_row_view *target, cudaStream_t stream) {
  const embq::RowGroups groups = embq::groups_for(table, target->rows);
  cudaError_t error = cudaErrorInvalidValue;
  EMBQ_WITH_FORMAT(table.format, error = embq::launch(embq::unpack_kernel<F>, groups.grid(), stream,
                                                      table, first_row, *target, groups));
  return error;
}

cudaError_t embq_launch_identity_rows(embq_cuda_table table, cudaStream_t stream) {
  cudaError_t error = cudaErrorInvalidValue;
  EMBQ_WITH_FORMAT(table.format, error = embq::launch(embq::identity_rows_kernel<F>,
                                                      dim3(EMBQ_IDENTITY_ROWS), stream, table));
  return error;
}
