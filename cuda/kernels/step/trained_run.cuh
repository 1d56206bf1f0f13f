// Four columns of a trained row in the private layout: decoding them, and storing new values.
#pragma once

#include "cuda/kernels/lane.cuh"
#include "host/backend/step_job.h"

namespace embq {

using Run = float[EMBQ_RUN_COLUMNS];

// The row is written in the kernel that reads it, so none of these loads is a read-only one.
template <class F>
struct TrainedRow {
  uint8_t *start;
  int8_t *remainder; // or null
  int columns;

  __device__ __forceinline__ TrainedRow(const embq_trained_shard &shard, int64_t row)
      : start(shard.row_zero + row * shard.stride_bytes),
        remainder(F::is_affine && row < shard.remainder_rows
                      ? shard.remainder + row * embq_pad_columns(shard.shape.dim)
                      : nullptr),
        columns(shard.shape.dim) {}

  __device__ __forceinline__ int lanes() const {
    return (columns + EMBQ_LANE_ELEMENTS - 1) / EMBQ_LANE_ELEMENTS;
  }

  __device__ __forceinline__ uint32_t *param_words() const {
    return reinterpret_cast<uint32_t *>(start + LaneOffsets<F>(lanes(), 0).params);
  }

  __device__ __forceinline__ embq_params params() const {
    PlainLane<F> lane;
    lane.stored_params.x = F::is_affine ? param_words()[0] : 0;
    lane.stored_params.y = F::param_dtype == EMBQ_DTYPE_F32 ? param_words()[1] : 0;
    return lane.params();
  }

  __device__ __forceinline__ void store_params(embq_params params) const {
    if constexpr (F::is_affine)
      param_words()[0] = tail_word<F>(params, 0);
    if constexpr (F::param_dtype == EMBQ_DTYPE_F32)
      param_words()[1] = tail_word<F>(params, 1);
  }

  using Stored =
      std::conditional_t<F::bits == 32, uint4,
                         std::conditional_t<F::bits == 16, uint64_t,
                                            std::conditional_t<F::bits == 8, uint32_t, uint16_t>>>;

  __device__ __forceinline__ Stored *run_at(int column) const {
    return reinterpret_cast<Stored *>(
        start + private_byte<F>(lanes(), column / EMBQ_RUN_COLUMNS * F::run_bytes));
  }

  struct Loaded {
    Stored stored;
    uint32_t kept;
  };

  __device__ __forceinline__ Loaded load(int column) const {
    return {*run_at(column),
            remainder ? *reinterpret_cast<const uint32_t *>(remainder + column) : 0};
  }

  __device__ __forceinline__ void decode_run(Loaded loaded, embq_params params, Run &values) const {
    const auto [stored, kept] = loaded;
    if constexpr (F::bits == 32) {
      memcpy(values, &stored, sizeof values);
    } else {
#pragma unroll
      for (int at = 0; at < EMBQ_RUN_COLUMNS; at++) {
        const uint32_t element = uint32_t(stored >> at * F::bits) & F::element_mask;
        values[at] =
            decode<F>(params, F::is_float ? widen(element, F::stored_dtype) : float(element));
      }
    }
    if (!remainder)
      return;
#pragma unroll
    for (int at = 0; at < EMBQ_RUN_COLUMNS; at++)
      values[at] = fmaf(embq_remainder_unit(params), float(int8_t(kept >> 8 * at)), values[at]);
  }

  // `random` has 16 bits for each column. Those past the row's last stay zero.
  __device__ __forceinline__ void store(int column, const embq_quantizer &quantizer, float gain,
                                        uint64_t random, const Run &values) const {
    uint32_t elements[EMBQ_RUN_COLUMNS] = {};
    uint32_t kept = 0;
#pragma unroll
    for (int at = 0; at < EMBQ_RUN_COLUMNS; at++) {
      const uint32_t own = uint16_t(random >> 16 * at);
      if (column + at >= columns)
        continue;
      if (remainder) {
        elements[at] = embq_encode(F::encoding(), quantizer, values[at]);
        const float lost = values[at] - decode<F>(quantizer.params, float(elements[at]));
        kept |= uint32_t(uint8_t(embq_encode_remainder(lost, gain, own))) << 8 * at;
      } else {
        elements[at] = embq_encode_at_random(F::encoding(), quantizer, values[at], own);
      }
    }
    Stored stored = {};
    if constexpr (F::bits == 32) {
      stored = make_uint4(elements[0], elements[1], elements[2], elements[3]);
    } else {
#pragma unroll
      for (int at = 0; at < EMBQ_RUN_COLUMNS; at++)
        stored |= Stored(Stored(elements[at]) << at * F::bits);
    }
    *run_at(column) = stored;
    if (remainder)
      *reinterpret_cast<uint32_t *>(remainder + column) = kept;
  }
};

} // namespace embq
