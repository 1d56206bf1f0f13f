// Float values to portable trellis rows.
//
// A group of threads serves a row, and a thread searches one word at a time, with the states' costs
// in registers. Sums over a row must keep their order, so every thread of the group makes them. The
// search takes thousands of instructions a value, beside which reading the values is nothing.
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/launch.cuh"
#include "host/format/trellis_search.h"

namespace embq {
namespace {

template <int Bits>
struct RowEncoder {
  static constexpr int WORD_COLUMNS = 64 / Bits;

  const embq_view &values;
  RowGroups groups;
  int64_t row;
  int dim;
  bool peak_is_zero = false;

  __device__ __forceinline__ float value(int column) const {
    return load_value(embq_view_row(&values, row), column, values.dtype);
  }

  // Gives the word's cost, which is 0 past the row's end. It writes the word unless `codes` is
  // null.
  __device__ __forceinline__ float encode_word(int first, int code, uint8_t *codes) const {
    __shared__ float targets[WORD_COLUMNS][EMBQ_BLOCK_THREADS];
    __shared__ uint32_t trail[WORD_COLUMNS][EMBQ_BLOCK_THREADS];
    if (first >= dim)
      return 0;
    const embq_word_search search = {&targets[0][threadIdx.x], &trail[0][threadIdx.x],
                                     EMBQ_BLOCK_THREADS, min(+WORD_COLUMNS, dim - first),
                                     first + WORD_COLUMNS < dim ? EMBQ_ANY_CODE : code};
    const float inverse_scale = 1 / embq_scale_of_code(code);
    for (int column = 0; column < search.columns; column++)
      targets[column][threadIdx.x] = value(first + column) * inverse_scale;
    uint64_t word;
    const float cost = embq_search_word(Bits, &search, &word);
    if (codes)
      embq_store_word(codes + first * Bits / 8, peak_is_zero ? 0 : word);
    return cost;
  }

  // Gives the row's squared error. Every thread of the warp calls it.
  __device__ __forceinline__ float encode_at(int code, uint8_t *codes) const {
    float cost = 0;
    for (int first = 0; first < dim; first += groups.size() * WORD_COLUMNS) {
      const float own = encode_word(first + groups.member() * WORD_COLUMNS, code, codes);
      for (int member = 0; member < groups.size(); member++)
        cost += __shfl_xor_sync(~0U, own, member ^ groups.member());
    }
    return cost * (embq_scale_of_code(code) * embq_scale_of_code(code));
  }
};

template <int Bits>
__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    quantize_trellis_kernel(const __grid_constant__ embq_view values,
                            const __grid_constant__ embq_row_view target, RowGroups groups,
                            embq_atomic64 *first_bad_row) {
  // Groups past the last row repeat it, since a warp shuffles as one.
  const int64_t row = min(groups.row(), groups.rows - 1);
  RowEncoder<Bits> encoder = {values, groups, row, target.shape.dim};
  embq_row_size size = {};
  for (int column = 0; column < encoder.dim; column++)
    size = embq_extend_size(size, encoder.value(column));
  if (!embq_trellis_holds(size.peak_bits))
    atomicMin(first_bad_row, embq_atomic64(row));
  encoder.peak_is_zero = size.peak_bits == 0;
  embq_scale_trials trials = embq_begin_trials(Bits, size, encoder.dim);
#pragma unroll 1
  for (int trial = 0; trial <= EMBQ_SCALE_TRIALS; trial++) {
    const bool writes = trial == EMBQ_SCALE_TRIALS && row == groups.row();
    const float error = encoder.encode_at(embq_trial_code(&trials, trial),
                                          writes ? embq_row_codes(&target, row) : nullptr);
    embq_end_trial(&trials, trial, error);
  }
}

} // namespace
} // namespace embq

cudaError_t embq_launch_quantize_trellis(const embq_view *values, const embq_row_view *target,
                                         embq_atomic64 *first_bad_row, cudaStream_t stream) {
  const embq::RowGroups groups(target->rows, target->shape.row_bytes / EMBQ_WORD_BYTES, 1);
  return embq::launch(target->shape.encoding.bits == 4 ? embq::quantize_trellis_kernel<4>
                                                       : embq::quantize_trellis_kernel<2>,
                      groups.grid(), stream, *values, *target, groups, first_bad_row);
}
