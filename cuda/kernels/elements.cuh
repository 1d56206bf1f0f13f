// Formats as types, and moving float elements with the GPU's own conversions.
#pragma once

#include "cuda/kernels/device_layout.h"
#include "host/format/arithmetic.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace embq {

template <int Bits, embq_dtype ParamDtype, embq_dtype StoredDtype, embq_format_family Family>
struct Format {
  static constexpr int bits = Bits;
  static constexpr embq_dtype param_dtype = ParamDtype;
  static constexpr embq_dtype stored_dtype = StoredDtype;
  static constexpr bool is_affine = Family == EMBQ_FAMILY_AFFINE;
  static constexpr bool is_float = Family == EMBQ_FAMILY_FLOAT;
  static constexpr bool is_trellis = Family == EMBQ_FAMILY_TRELLIS;
  static_assert(is_affine || is_float || is_trellis,
                "lane.cuh and poolers.cuh must learn this family");
  // Whether SubnormalSum gives its sums exactly.
  static constexpr bool sums_as_subnormals = is_affine && ParamDtype == EMBQ_DTYPE_F16;
  static constexpr uint32_t element_mask = UINT32_MAX >> (32 - Bits);
  static constexpr int word_elements = 32 / Bits;
  static constexpr int lane_words = EMBQ_LANE_ELEMENTS / word_elements;
  static constexpr int lane_bytes = 4 * lane_words;
  static constexpr int run_bytes = EMBQ_RUN_COLUMNS * Bits / 8;
  static constexpr bool has_adjacent_columns = false;
  static constexpr int piece_bytes = is_trellis                      ? run_bytes
                                     : lane_bytes < EMBQ_PIECE_BYTES ? lane_bytes
                                                                     : EMBQ_PIECE_BYTES;

  static __device__ __forceinline__ embq_encoding encoding() {
    return {Bits, ParamDtype, StoredDtype, Family};
  }
};

// Runs the statement with `F` as the type of `format`.
#define EMBQ_WITH_FORMAT(format, ...)                                                              \
  do {                                                                                             \
    const auto run_ = [&](auto tag_) {                                                             \
      using F = decltype(tag_);                                                                    \
      __VA_ARGS__;                                                                                 \
    };                                                                                             \
    switch (format) { EMBQ_FOR_EACH_FORMAT(EMBQ_FORMAT_CASE) }                                     \
  } while (0)
#define EMBQ_FORMAT_CASE(format, name, ...)                                                        \
  case format:                                                                                     \
    run_(embq::Format<__VA_ARGS__>());                                                             \
    break;

// embq_widen and embq_narrow, in one instruction.
__device__ __forceinline__ float widen(uint32_t bits, embq_dtype dtype) {
  if (dtype == EMBQ_DTYPE_F16)
    return __half2float(__ushort_as_half(uint16_t(bits)));
  return __uint_as_float(dtype == EMBQ_DTYPE_BF16 ? bits << 16 : bits);
}

__device__ __forceinline__ uint32_t narrow(float value, embq_dtype dtype) {
  if (dtype == EMBQ_DTYPE_F16)
    return __half_as_ushort(__float2half_rn(value));
  if (dtype == EMBQ_DTYPE_BF16)
    return __bfloat16_as_ushort(__float2bfloat16_rn(value));
  return __float_as_uint(value);
}

__device__ __forceinline__ bool is_aligned(const void *at, int bytes) {
  return (reinterpret_cast<uintptr_t>(at) & uintptr_t(bytes - 1)) == 0;
}

__device__ __forceinline__ float load_value(const uint8_t *values, int column, embq_dtype dtype) {
  return dtype == EMBQ_DTYPE_F32
             ? __uint_as_float(__ldg(reinterpret_cast<const uint32_t *>(values) + column))
             : widen(__ldg(reinterpret_cast<const uint16_t *>(values) + column), dtype);
}

__device__ __forceinline__ void store_value(uint8_t *values, int64_t column, embq_dtype dtype,
                                            float value) {
  if (dtype == EMBQ_DTYPE_F32)
    reinterpret_cast<float *>(values)[column] = value;
  else
    reinterpret_cast<uint16_t *>(values)[column] = uint16_t(narrow(value, dtype));
}

// Loads the run that starts at `column` of a row that is padded to whole runs, and aligned to 4
// bytes.
__device__ __forceinline__ void load_padded_run(const uint8_t *values, int column, embq_dtype dtype,
                                                float *run) {
  const uint8_t *at = values + column * embq_float_bytes(dtype);
  const auto *words = reinterpret_cast<const uint32_t *>(at);
  if (dtype == EMBQ_DTYPE_F32) {
    const uint4 whole = is_aligned(at, sizeof(uint4))
                            ? *reinterpret_cast<const uint4 *>(at)
                            : make_uint4(words[0], words[1], words[2], words[3]);
    run[0] = __uint_as_float(whole.x);
    run[1] = __uint_as_float(whole.y);
    run[2] = __uint_as_float(whole.z);
    run[3] = __uint_as_float(whole.w);
  } else {
#pragma unroll
    for (int index = 0; index < EMBQ_RUN_COLUMNS; index++)
      run[index] = widen(words[index / 2] >> 16 * (index % 2), dtype);
  }
}

// `at` is aligned to the run's size.
__device__ __forceinline__ void store_whole_run(uint8_t *at, embq_dtype dtype, const float *run) {
  if (dtype == EMBQ_DTYPE_F32)
    *reinterpret_cast<float4 *>(at) = make_float4(run[0], run[1], run[2], run[3]);
  else
    *reinterpret_cast<uint2 *>(at) =
        make_uint2(narrow(run[0], dtype) | narrow(run[1], dtype) << 16,
                   narrow(run[2], dtype) | narrow(run[3], dtype) << 16);
}

// Stores the run that starts at `column`, as far as it lies within `dim`.
__device__ __forceinline__ void store_run(uint8_t *values, int column, int dim, embq_dtype dtype,
                                          const float *run) {
  const int element_bytes = embq_float_bytes(dtype);
  uint8_t *at = values + column * element_bytes;
  if (column + EMBQ_RUN_COLUMNS > dim || !is_aligned(at, EMBQ_RUN_COLUMNS * element_bytes)) {
#pragma unroll
    for (int index = 0; index < EMBQ_RUN_COLUMNS; index++)
      if (column + index < dim)
        store_value(at, index, dtype, run[index]);
  } else {
    store_whole_run(at, dtype, run);
  }
}

} // namespace embq
