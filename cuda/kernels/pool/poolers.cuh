// The ways of adding a row to a thread's results.
#pragma once

#include "cuda/kernels/pool/pool_rows.cuh"

namespace embq {

using LaneResult = float[EMBQ_LANE_ELEMENTS];

template <class F>
struct WeightedSum {
  static __device__ __forceinline__ float start() { return 0; }

  template <int Columns, class Row>
  static __device__ __forceinline__ void add_row(float (&sums)[Columns], const Row &row,
                                                 float weight) {
    const embq_params weighed = weigh(row.params(), weight);
#pragma unroll
    for (int index = 0; index < Columns; index++)
      sums[index] = add<F>(weighed, row.element(index), sums[index]);
  }

  static __device__ __forceinline__ float finish(float sum, int) {
    return sum;
  }
};

// An unweighted sum that needs no conversion. Masked in place, a code is the subnormal float
// code * 2^(shift - 149). So the scale is raised by 2^100, and the sum is kept 2^(shift - 49) times
// its size until the end. With an fp16 scale and bias nothing can then underflow or overflow, and
// scaling by a power of two changes no rounding.
template <class F>
struct SubnormalSum {
  static __device__ __forceinline__ float two_to(int power) {
    return __uint_as_float(uint32_t(127 + power) << 23);
  }

  static __device__ __forceinline__ float start() { return 0; }

  static __device__ __forceinline__ void add_row(LaneResult &sums, const LaneRow<F> &row, float) {
    const embq_params params = row.params();
    const float scale = params.scale * two_to(100);
#pragma unroll
    for (int index = 0; index < EMBQ_LANE_ELEMENTS; index++)
      sums[index] = fmaf(scale, __uint_as_float(row.field(index)),
                         fmaf(params.bias, two_to(row.shift(index) - 49), sums[index]));
  }

  static __device__ __forceinline__ float finish(float sum, int index) {
    return sum * two_to(49 - LaneRow<F>::shift(index));
  }
};

template <class F>
struct Maximum {
  static __device__ __forceinline__ float start() { return embq_pool_start(EMBQ_POOLING_MAX); }

  template <int Columns, class Row>
  static __device__ __forceinline__ void add_row(float (&greatest)[Columns], const Row &row,
                                                 float) {
    const embq_params params = row.params();
#pragma unroll
    for (int index = 0; index < Columns; index++)
      greatest[index] = greater(greatest[index], decode<F>(params, row.element(index)));
  }

  static __device__ __forceinline__ float finish(float greatest, int) {
    return greatest;
  }
};

template <int Columns>
__device__ __forceinline__ void finish_bag(embq_pooling pooling, int counted,
                                           float (&result)[Columns]) {
  if (pooling != EMBQ_POOLING_SUM) {
#pragma unroll
    for (float &value : result)
      value = embq_pool_finish(pooling, value, counted);
  }
}

// Calls `action` with each of the first slots, in code that is unrolled.
template <int Slots, class Action>
__device__ __forceinline__ void for_first(int count, Action action) {
#pragma unroll
  for (int slot = 0; slot < Slots; slot++)
    if (slot < count)
      action(slot);
}

// Calls `action` with a value of the feature's format. A switch with a way past all its cases would
// keep the results' registers from the start of the kernel.
template <bool Trellis, class Action>
__device__ __forceinline__ void with_format(const embq_cuda_feature &feature, Action action) {
  const auto run_ = [&](auto format) {
    __builtin_assume(decltype(format)::is_trellis == Trellis);
    if constexpr (decltype(format)::is_trellis == Trellis)
      action(format);
  };
  switch (feature.table.format) {
  default:
    EMBQ_FOR_EACH_FORMAT(EMBQ_FORMAT_CASE)
  }
}

// The same with its pooler too.
template <bool Weighted, bool Trellis, class Action>
__device__ __forceinline__ void with_pooler(const embq_cuda_feature &feature, Action action) {
  if constexpr (!Weighted) {
    if (feature.pooling == EMBQ_POOLING_MAX)
      return with_format<Trellis>(
          feature, [&](auto format) { action(format, Maximum<decltype(format)>()); });
  }
  with_format<Trellis>(feature,
                       [&](auto format) { action(format, WeightedSum<decltype(format)>()); });
}

} // namespace embq
