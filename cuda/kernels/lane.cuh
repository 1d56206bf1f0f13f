// One lane's share of one row in the private layout: loading it, decoding it, storing the result.
#pragma once

#include "cuda/kernels/trellis_lane.cuh"

#include <type_traits>

namespace embq {

// Where a lane finds its bytes, from the start of any row.
template <class F>
struct LaneOffsets {
  int elements;
  int between_pieces; // with adjacent columns, whether they are the upper half of a word
  int params;

  __device__ __forceinline__ LaneOffsets(int lanes, int lane)
      : elements(lane * F::piece_bytes), between_pieces(lanes * F::piece_bytes),
        params(lanes * F::lane_bytes) {
    if constexpr (F::is_trellis)
      params = (params - 1) & -EMBQ_WORD_BYTES;
    if constexpr (F::has_adjacent_columns) {
      elements = lane * F::lane_bytes & -EMBQ_WORD_BYTES;
      between_pieces = lane * F::lane_bytes % EMBQ_WORD_BYTES;
    }
  }
};

// Where a byte of a portable row's elements lies.
template <class F>
__device__ __forceinline__ int private_byte(int lanes, int byte) {
  const int run = byte / F::run_bytes;
  const int in_lane = run / lanes * F::run_bytes + byte % F::run_bytes;
  const LaneOffsets<F> offsets(lanes, run % lanes);
  return offsets.elements + in_lane / F::piece_bytes * offsets.between_pieces +
         in_lane % F::piece_bytes;
}

// One of the words that follow a private row's elements.
template <class F>
__device__ __forceinline__ uint32_t tail_word(embq_params params, int index) {
  if (F::param_dtype == EMBQ_DTYPE_F32 && index < 2)
    return __float_as_uint(index == 0 ? params.scale : params.bias);
  if (F::param_dtype == EMBQ_DTYPE_F16 && index == 0)
    return narrow(params.scale, EMBQ_DTYPE_F16) | narrow(params.bias, EMBQ_DTYPE_F16) << 16;
  return 0;
}

template <class F>
struct PlainLane {
  uint32_t words[F::lane_words];
  uint2 stored_params;

  // `elements` and `params` point at the lane's first piece and at the scale.
  __device__ __forceinline__ void load(const uint8_t *elements, int between_pieces,
                                       const uint8_t *params) {
    if constexpr (F::lane_words == 1) {
      words[0] = __ldg(reinterpret_cast<const uint32_t *>(elements));
    } else if constexpr (F::lane_words == 2) {
      const uint2 piece = __ldg(reinterpret_cast<const uint2 *>(elements));
      words[0] = piece.x;
      words[1] = piece.y;
    } else {
#pragma unroll
      for (int word = 0; word < F::lane_words; word += 4) {
        const uint4 piece =
            __ldg(reinterpret_cast<const uint4 *>(elements + word / 4 * between_pieces));
        words[word] = piece.x;
        words[word + 1] = piece.y;
        words[word + 2] = piece.z;
        words[word + 3] = piece.w;
      }
    }
    load_params(params);
  }

  __device__ __forceinline__ void load_params(const uint8_t *params) {
    if constexpr (F::param_dtype == EMBQ_DTYPE_F32)
      stored_params = __ldg(reinterpret_cast<const uint2 *>(params));
    else if constexpr (F::is_affine)
      stored_params.x = __ldg(reinterpret_cast<const uint32_t *>(params));
  }

  __device__ __forceinline__ embq_params params() const {
    if constexpr (F::param_dtype == EMBQ_DTYPE_F32)
      return {__uint_as_float(stored_params.x), __uint_as_float(stored_params.y)};
    else if constexpr (F::is_affine)
      return {widen(stored_params.x, EMBQ_DTYPE_F16), widen(stored_params.x >> 16, EMBQ_DTYPE_F16)};
    else
      return {1, 0};
  }

  // How far up its half word an element lies, once it is a field.
  static __device__ __forceinline__ int shift(int element) {
    return F::bits == 8 ? 0 : element * F::bits % 16;
  }

  // The element, shifted left by shift(element). Not shifting it down saves an instruction.
  __device__ __forceinline__ uint32_t field(int element) const {
    const uint32_t word = words[element / F::word_elements];
    if constexpr (F::bits == 8)
      return __byte_perm(word, 0, 0x4440 + element % 4);
    else
      return (element * F::bits % 32 < 16 ? word : word >> 16) &
             (F::element_mask << shift(element));
  }

  // A code as a float, or a float format's value. A cast would take the slow conversion unit, so
  // the code's byte is put into the mantissa of a power of two, which is then taken away. One mask
  // clears the other codes from all four bytes of a word.
  __device__ __forceinline__ float element(int index) const {
    if constexpr (F::is_float) {
      return widen(field(index), F::stored_dtype);
    } else {
      const int bit = index * F::bits % 32;
      const uint32_t bytes =
          words[index / F::word_elements] & (F::element_mask * 0x01010101 << bit % 8);
      const uint32_t power = uint32_t(127 + 23 - bit % 8) << 23;
      return __uint_as_float(__byte_perm(power, bytes, 0x3214 + bit / 8)) - __uint_as_float(power);
    }
  }
};

// One run of a lane. Its elements are 0 to 3 here, whichever they are in the lane.
template <class F>
struct PlainRun : PlainLane<F> {
  static constexpr int BYTES = F::run_bytes;

  __device__ __forceinline__ void load(const uint8_t *elements, int, const uint8_t *params) {
    auto &own = this->words;
    if constexpr (BYTES == 1) {
      own[0] = __ldg(elements);
    } else if constexpr (BYTES == 2) {
      own[0] = __ldg(reinterpret_cast<const uint16_t *>(elements));
    } else if constexpr (BYTES == 4) {
      own[0] = __ldg(reinterpret_cast<const uint32_t *>(elements));
    } else if constexpr (BYTES == 8) {
      const uint2 run = __ldg(reinterpret_cast<const uint2 *>(elements));
      own[0] = run.x;
      own[1] = run.y;
    } else {
      const uint4 run = __ldg(reinterpret_cast<const uint4 *>(elements));
      own[0] = run.x;
      own[1] = run.y;
      own[2] = run.z;
      own[3] = run.w;
    }
    this->load_params(params);
  }
};

template <class F>
using LaneRow =
    std::conditional_t<F::is_trellis, TrellisRuns<F, EMBQ_LANE_ELEMENTS / EMBQ_RUN_COLUMNS>,
                       PlainLane<F>>;
template <class F>
using RunRow = std::conditional_t<F::is_trellis, TrellisRuns<F, 1>, PlainRun<F>>;

template <class F>
__device__ __forceinline__ float decode(embq_params params, float element) {
  return F::is_float ? element : fmaf(params.scale, element, params.bias);
}

// embq_ordered_max in one instruction: unlike C's, the GPU's maximum puts -0 below +0.
__device__ __forceinline__ float greater(float a, float b) {
  return fmaxf(a, b);
}

// For a float format, the weight becomes the scale.
__device__ __forceinline__ embq_params weigh(embq_params params, float weight) {
  return {weight * params.scale, weight * params.bias};
}

template <class F>
__device__ __forceinline__ float add(embq_params weighed, float element, float sum) {
  return fmaf(weighed.scale, element, F::is_affine ? sum + weighed.bias : sum);
}

// `values` is the start of an output row.
__device__ __forceinline__ void store_lane(uint8_t *values, embq_dtype dtype, int dim, int lanes,
                                           int lane, const float (&elements)[EMBQ_LANE_ELEMENTS]) {
#pragma unroll
  for (int element = 0; element < EMBQ_LANE_ELEMENTS; element += EMBQ_RUN_COLUMNS)
    store_run(values, embq_lane_column(lanes, lane, element), dim, dtype, &elements[element]);
}

// Emits no instruction. It makes nvcc forget where an address in device memory came from, so that
// it neither adds its parts again at each use nor hoists loads from it.
template <class T>
__device__ __forceinline__ T *settle(T *address) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
#endif
  return address;
}

template <embq_dtype Dtype>
__device__ __forceinline__ void store_whole_runs(uint8_t *values, int dim, int lanes, int lane,
                                                 const float (&elements)[EMBQ_LANE_ELEMENTS]) {
  constexpr uint32_t RUN_BYTES = EMBQ_RUN_COLUMNS * (Dtype == EMBQ_DTYPE_F32 ? 4 : 2);
  const uint32_t runs = uint32_t(dim) / EMBQ_RUN_COLUMNS;
  values = settle(values);
#pragma unroll
  for (int turn = 0; turn < EMBQ_LANE_ELEMENTS / EMBQ_RUN_COLUMNS; turn++)
    if (const uint32_t run = turn * lanes + lane; run < runs)
      store_whole_run(values + uint64_t(run) * RUN_BYTES, Dtype,
                      &elements[turn * EMBQ_RUN_COLUMNS]);
}

// store_lane in fewer instructions and more code: one test finds the usual row, whose runs are all
// whole and aligned.
__device__ __forceinline__ void store_lane_quickly(uint8_t *values, embq_dtype dtype, int dim,
                                                   int lanes, int lane,
                                                   const float (&elements)[EMBQ_LANE_ELEMENTS]) {
  const uint32_t run_bytes = EMBQ_RUN_COLUMNS * embq_float_bytes(dtype);
  if (uint32_t(dim) % EMBQ_RUN_COLUMNS | (uint32_t(uintptr_t(values)) & (run_bytes - 1)))
    store_lane(values, dtype, dim, lanes, lane, elements);
  else if (dtype == EMBQ_DTYPE_F32)
    store_whole_runs<EMBQ_DTYPE_F32>(values, dim, lanes, lane, elements);
  else if (dtype == EMBQ_DTYPE_F16)
    store_whole_runs<EMBQ_DTYPE_F16>(values, dim, lanes, lane, elements);
  else
    store_whole_runs<EMBQ_DTYPE_BF16>(values, dim, lanes, lane, elements);
}

} // namespace embq
