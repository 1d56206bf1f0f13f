// Float values to portable rows.
//
// A group of up to 32 threads holds a row in registers, 32 values to a thread, finds its range by
// shuffles, and encodes what it holds. So a row of up to 1,024 columns is read once. A wider one is
// taken in chunks of that size, and all but the last are read twice. Columns are dealt to the
// threads in spans of 16 bytes, so that neighbours load whole sectors. The codes leave by way of
// row_tile.cuh.
#pragma once

#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/rows/row_tile.cuh"

#include <type_traits>

namespace embq {

constexpr int THREAD_VALUES = 32;
constexpr int SPAN_BYTES = 16;
constexpr int LEAST_GROUP = SECTOR_BYTES / SPAN_BYTES;

template <class F, embq_dtype Dtype>
class HeldValues {
  static constexpr int VALUE_BYTES = Dtype == EMBQ_DTYPE_F32 ? 4 : 2;
  static constexpr int SPAN = SPAN_BYTES / VALUE_BYTES;
  // The elements that are stored together: a span's, or as many of them as fill a word.
  static constexpr int UNIT = SPAN < F::word_elements ? SPAN : F::word_elements;
  static constexpr int UNIT_BYTES = UNIT * F::bits / 8;
  using Unit = std::conditional_t<UNIT_BYTES == 4, uint32_t,
                                  std::conditional_t<UNIT_BYTES == 2, uint16_t, uint8_t>>;

public:
  __device__ __forceinline__ HeldValues(const RowGroups &groups, int row_dim)
      : own_column(groups.member() * SPAN), between_spans(groups.size() * SPAN), dim(row_dim) {}

  // Issues every load before any value is used.
  __device__ __forceinline__ void load(const uint8_t *row, int chunk_column) {
    first_column = chunk_column + own_column;
#pragma unroll
    for (uint32_t &word : words) // or the old ones would keep their registers until now
      word = 0;
    if (divides(row, SPAN))
      load_by<SPAN>(row); // NOLINT(bugprone-branch-clone): only for fp32, whose span is a run
    else if (SPAN > EMBQ_RUN_COLUMNS && divides(row, EMBQ_RUN_COLUMNS))
      load_by<EMBQ_RUN_COLUMNS>(row);
    else
      load_by<1>(row);
  }

  __device__ __forceinline__ embq_range extend(embq_range range) const {
#pragma unroll
    for (int index = 0; index < THREAD_VALUES; index++)
      if (holds(index))
        range = embq_extend_range(range, value(index));
    return range;
  }

  // `codes` is where those of the chunk that is held start, and `code_bytes` what the row has left.
  __device__ __forceinline__ void encode(embq_quantizer quantizer, uint8_t *codes,
                                         int code_bytes) const {
    const bool by_units = is_aligned(codes, UNIT_BYTES);
#pragma unroll
    for (int first = 0; first < THREAD_VALUES; first += UNIT) {
      if (!holds(first))
        break;
      uint32_t word = 0;
#pragma unroll
      for (int slot = 0; slot < UNIT; slot++)
        if (holds(first + slot))
          word |= encode_one(quantizer, value(first + slot)) << (slot * F::bits);
      const int offset = (column(first) - first_column + own_column) * F::bits >> 3;
      if (by_units && offset + UNIT_BYTES <= code_bytes)
        *reinterpret_cast<Unit *>(codes + offset) = Unit(word);
      else
        store_bytes(codes + offset, word, min(int(UNIT_BYTES), code_bytes - offset));
    }
  }

private:
  __device__ __forceinline__ int column(int index) const {
    return first_column + index / SPAN * between_spans + index % SPAN;
  }

  __device__ __forceinline__ bool holds(int index) const {
    return column(index) < dim;
  }

  // Whether the row is made of aligned vectors of that many columns.
  __device__ __forceinline__ bool divides(const uint8_t *row, int columns) const {
    return dim % columns == 0 && is_aligned(row, columns * VALUE_BYTES);
  }

  template <int Columns>
  __device__ __forceinline__ void load_by(const uint8_t *row) {
#pragma unroll
    for (int index = 0; index < THREAD_VALUES; index += Columns)
      if (holds(index))
        load_vector<Columns * VALUE_BYTES>(row + column(index) * VALUE_BYTES, index);
  }

  template <int Bytes>
  __device__ __forceinline__ void load_vector(const uint8_t *at, int index) {
    const int word = index * VALUE_BYTES / 4;
    if constexpr (Bytes == 16) {
      const uint4 vector = __ldg(reinterpret_cast<const uint4 *>(at));
      words[word] = vector.x;
      words[word + 1] = vector.y;
      words[word + 2] = vector.z;
      words[word + 3] = vector.w;
    } else if constexpr (Bytes == 8) {
      const uint2 vector = __ldg(reinterpret_cast<const uint2 *>(at));
      words[word] = vector.x;
      words[word + 1] = vector.y;
    } else if constexpr (Bytes == 4) {
      words[word] = __ldg(reinterpret_cast<const uint32_t *>(at));
    } else {
      const uint32_t bits = __ldg(reinterpret_cast<const uint16_t *>(at));
      words[word] = index % 2 ? words[word] | bits << 16 : bits;
    }
  }

  __device__ __forceinline__ float value(int index) const {
    return widen(words[index * VALUE_BYTES / 4] >> (index * VALUE_BYTES % 4 * 8), Dtype);
  }

  static __device__ __forceinline__ uint32_t encode_one(embq_quantizer quantizer, float value) {
    return F::is_affine ? embq_encode(F::encoding(), quantizer, value)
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

// Six blocks to a multiprocessor allow 80 registers. Left to choose, ptxas spills to use fewer.
template <class F, embq_dtype Dtype>
__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS, 6)
    quantize_kernel(const __grid_constant__ embq_view values, const embq_observed *ranges,
                    const __grid_constant__ embq_row_view target, RowGroups groups,
                    embq_atomic64 *first_bad_row) {
  // Threads past the last row hold nothing, but must take part in the shuffles and barriers.
  const bool has_row = groups.row() < groups.rows;
  const int64_t row = has_row ? groups.row() : 0;
  const int dim = has_row ? target.shape.dim : 0;
  const uint8_t *source = embq_view_row(&values, row);
  const int chunk_columns = groups.size() * THREAD_VALUES;

  HeldValues<F, Dtype> held(groups, dim);
  embq_range range = embq_empty_range();
#pragma unroll 1
  for (int column = 0; column < dim; column += chunk_columns) {
    held.load(source, column);
    range = held.extend(range);
  }
  range = groups.merge(range);

  if (F::is_affine && ranges)
    range = embq_choose_range(range, ranges[row]);
  embq_quantizer quantizer = {};
  const bool is_bad = has_row && !embq_fit_quantizer(F::encoding(), range, &quantizer);
  if (is_bad)
    atomicMin(first_bad_row, embq_atomic64(row));

  constexpr int THREAD_BYTES = THREAD_VALUES * F::bits / 8;
  constexpr int MOST_ROWS = EMBQ_BLOCK_THREADS / LEAST_GROUP;
  __shared__ uint4
      memory[(EMBQ_BLOCK_THREADS * THREAD_BYTES + MOST_ROWS * RowTile::ROW_MARGIN_BYTES) /
             sizeof(uint4)];
  const int chunk_bytes = groups.size() * THREAD_BYTES;
  // The last chunk is still held, so it goes first.
#pragma unroll 1
  for (int chunk = (target.shape.dim - 1) / THREAD_VALUES >> groups.size_log2;; chunk--) {
    const int byte = chunk * chunk_bytes;
    const int code_bytes = target.shape.code_bytes - byte;
    const bool ends_row = code_bytes <= chunk_bytes;
    const RowTile tile(memory, chunk_bytes + RowTile::ROW_MARGIN_BYTES, target, groups, byte,
                       ends_row ? target.shape.row_bytes - byte : chunk_bytes);
    if (has_row && !is_bad) {
      uint8_t *codes = tile.at(int(threadIdx.x) >> groups.size_log2);
      held.encode(quantizer, codes, code_bytes);
      if (F::is_affine && ends_row && groups.member() == 0) {
        embq_store_float(codes + code_bytes, 0, F::param_dtype, quantizer.params.scale);
        embq_store_float(codes + code_bytes, 1, F::param_dtype, quantizer.params.bias);
      }
    }
    if (__syncthreads_or(is_bad)) // the call fails, so the block's other rows are not needed
      return;
    tile.copy_out();
    if (chunk == 0)
      return;
    held.load(source, (chunk - 1) * chunk_columns);
    __syncthreads();
  }
}

using QuantizeKernel = void (*)(embq_view values, const embq_observed *ranges, embq_row_view target,
                                RowGroups groups, embq_atomic64 *first_bad_row);

template <embq_dtype Dtype>
QuantizeKernel choose_by_format(embq_format format) {
  QuantizeKernel chosen = nullptr;
  EMBQ_WITH_FORMAT(format, if constexpr (!F::is_trellis) chosen = quantize_kernel<F, Dtype>);
  return chosen;
}

// Those for 16-bit values are compiled in files of their own.
QuantizeKernel choose_for_f16(embq_format format);
QuantizeKernel choose_for_bf16(embq_format format);

} // namespace embq
