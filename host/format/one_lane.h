/* The vector kernels' vocabulary for a single float, so that code written in it also serves the
 * plain kernels and a GPU's threads. */
#ifndef EMBQ_FORMAT_ONE_LANE_H
#define EMBQ_FORMAT_ONE_LANE_H

#include "host/format/floats.h"

#ifdef __CUDACC__
#define INLINE static __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#else
#define INLINE static inline
#define UNROLLED
#endif

typedef float floats;
typedef int32_t ints;

INLINE floats splat(float value) {
  return value;
}

INLINE floats fused(floats a, floats b, floats addend) {
  return fmaf(a, b, addend);
}

INLINE floats float_min(floats a, floats b) {
  return a < b ? a : b;
}

INLINE floats float_max(floats a, floats b) {
  return a > b ? a : b;
}

INLINE floats choose(ints takes_first, floats first, floats second) {
  return takes_first ? first : second;
}

INLINE floats round_to_f16(floats value) {
  return embq_round_to(value, EMBQ_DTYPE_F16);
}

#endif
