// Float values to portable rows.
//
// A group of up to 32 threads holds a row in registers, 32 values to a thread, finds its range by
// shuffles, and encodes what it holds. So a row of up to 1,024 columns is read once. A wider one is
// taken in chunks of that size, and read twice. A thread holds spans of consecutive columns, each
// of which makes whole words of the output.
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/launch.cuh"

namespace embq {
namespace {

constexpr int THREAD_VALUES = 32;

template <class F, embq_dtype Dtype>
class HeldValues {
  static constexpr int SPAN = F::word_elements > EMBQ_RUN_COLUMNS ? F::word_elements
                                                                  : int(EMBQ_RUN_COLUMNS);
  static constexpr int VALUE_BYTES = Dtype == EMBQ_DTYPE_F32 ? 4 : 2;

public:
  __device__ __forceinline__ HeldValues(const RowGroups &groups, int row_dim)
      : own_column(groups.member() * SPAN), between_spans(groups.size() * SPAN), dim(row_dim) {}

  // Issues every load before any value is used.
  __device__ __forceinline__ void load(const uint8_t *row, int chunk_column, bool by_runs) {
    first_column = chunk_column + own_column;
    if (by_runs) {
#pragma unroll
      for (int index = 0; index < THREAD_VALUES; index += EMBQ_RUN_COLUMNS)
        if (holds(index))
          load_run(row + column(index) * VALUE_BYTES, index);
    } else {
#pragma unroll
      for (int index = 0; index < THREAD_VALUES; index++)
        if (holds(index))
          load_one(row + column(index) * VALUE_BYTES, index);
    }
  }

  __device__ __forceinline__ embq_range extend(embq_range range) const {
#pragma unroll
    for (int index = 0; index < THREAD_VALUES; index++)
      if (holds(index))
        range = embq_extend_range(range, value(index));
    return range;
  }

  __device__ __forceinline__ void encode(embq_quantizer quantizer, uint8_t *codes,
                                         int code_bytes) const {
    const bool by_words = is_aligned(codes, 4);
#pragma unroll
    for (int first = 0; first < THREAD_VALUES; first += F::word_elements) {
      if (!holds(first))
        break;
      uint32_t word = 0;
#pragma unroll
      for (int slot = 0; slot < F::word_elements; slot++)
        if (holds(first + slot))
          word |= encode_one(quantizer, value(first + slot)) << (slot * F::bits);
      const int offset = column(first) / F::word_elements * 4;
      if (by_words && offset + 4 <= code_bytes)
        *reinterpret_cast<uint32_t *>(codes + offset) = word;
      else
        store_bytes(codes + offset, word, min(4, code_bytes - offset));
    }
  }

private:
  __device__ __forceinline__ int column(int index) const {
    return first_column + index / SPAN * between_spans + index % SPAN;
  }

  __device__ __forceinline__ bool holds(int index) const {
    return column(index) < dim;
  }

  __device__ __forceinline__ void load_run(const uint8_t *at, int index) {
    if constexpr (Dtype == EMBQ_DTYPE_F32) {
      const uint4 run = __ldg(reinterpret_cast<const uint4 *>(at));
      words[index] = run.x;
      words[index + 1] = run.y;
      words[index + 2] = run.z;
      words[index + 3] = run.w;
    } else {
      const uint2 run = __ldg(reinterpret_cast<const uint2 *>(at));
      words[index / 2] = run.x;
      words[index / 2 + 1] = run.y;
    }
  }

  __device__ __forceinline__ void load_one(const uint8_t *at, int index) {
    if constexpr (Dtype == EMBQ_DTYPE_F32) {
      words[index] = __ldg(reinterpret_cast<const uint32_t *>(at));
    } else {
      const uint32_t bits = __ldg(reinterpret_cast<const uint16_t *>(at));
      words[index / 2] = index % 2 ? words[index / 2] | bits << 16 : bits;
    }
  }

  __device__ __forceinline__ float value(int index) const {
    return widen(words[index * VALUE_BYTES / 4] >> (index * VALUE_BYTES % 4 * 8), Dtype);
  }

  static __device__ __forceinline__ uint32_t encode_one(embq_quantizer quantizer, float value) {
    return F::has_codes ? embq_encode(F::encoding(), quantizer, value)
                        : narrow(value, F::stored_dtype);
  }

  static __device__ __forceinline__ void store_bytes(uint8_t *at, uint32_t word, int count) {
#pragma unroll 1
    for (int byte = 0; byte < count; byte++)
      at[byte] = uint8_t(word >> 8 * byte);
  }

  uint32_t words[THREAD_VALUES * VALUE_BYTES / 4] = {};
  int first_column = 0;
  int own_column;
  int between_spans;
  int dim;
};

template <class F, embq_dtype Dtype>
__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    quantize_kernel(const __grid_constant__ embq_view values, const embq_observed *ranges,
                    const __grid_constant__ embq_row_map target, RowGroups groups,
                    embq_atomic64 *first_bad_row) {
  // Threads past the last row hold nothing, but must take part in the shuffles.
  const bool has_row = groups.row() < groups.rows;
  const int64_t row = has_row ? groups.row() : 0;
  const int dim = has_row ? target.shape.dim : 0;
  const uint8_t *source = embq_view_row(&values, row);
  const bool by_runs =
      dim % EMBQ_RUN_COLUMNS == 0 && is_aligned(source, EMBQ_RUN_COLUMNS * embq_float_bytes(Dtype));
  const int chunk_columns = groups.size() * THREAD_VALUES;

  HeldValues<F, Dtype> held(groups, dim);
  embq_range range = embq_empty_range();
#pragma unroll 1
  for (int column = 0; column < dim; column += chunk_columns) {
    held.load(source, column, by_runs);
    range = held.extend(range);
  }
  range = groups.merge(range);
  if (!has_row)
    return;

  if (F::has_codes && ranges)
    range = embq_choose_range(range, ranges[row]);
  embq_quantizer quantizer;
  if (!embq_fit_quantizer(F::encoding(), range, &quantizer)) {
    atomicMin(first_bad_row, embq_atomic64(row));
    return;
  }
#pragma unroll 1
  for (int column = 0; column < dim; column += chunk_columns) {
    if (dim > chunk_columns)
      held.load(source, column, by_runs);
    held.encode(quantizer, embq_map_codes(&target, row), target.shape.code_bytes);
  }
  if (groups.member() == 0)
    embq_map_store_params(&target, F::param_dtype, row, quantizer.params);
}

template <class F>
auto choose_kernel(embq_dtype dtype) {
  if (dtype == EMBQ_DTYPE_F32)
    return quantize_kernel<F, EMBQ_DTYPE_F32>;
  return dtype == EMBQ_DTYPE_F16 ? quantize_kernel<F, EMBQ_DTYPE_F16>
                                 : quantize_kernel<F, EMBQ_DTYPE_BF16>;
}

} // namespace
} // namespace embq

cudaError_t embq_launch_quantize(const embq_view *values, const embq_observed *ranges,
                                 const embq_row_map *target, embq_atomic64 *first_bad_row,
                                 cudaStream_t stream) {
  const embq::RowGroups groups(target->rows, target->shape.dim, embq::THREAD_VALUES);
  cudaError_t error = cudaErrorInvalidValue;
  EMBQ_WITH_FORMAT(target->shape.format,
                   error = embq::launch(embq::choose_kernel<F>(values->dtype), groups.grid(),
                                        stream, *values, ranges, *target, groups, first_bad_row));
  return error;
}
