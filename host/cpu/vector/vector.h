/* What the vector kernels need from an instruction set. Its header defines LANES, LEVEL_GAIN,
 * SET_NAME and OF_SET, includes this, and defines the functions declared here. */
#ifndef EMBQ_CPU_VECTOR_H
#define EMBQ_CPU_VECTOR_H

#include "host/base/sizes.h"

/* A build that only checks these kernels does without a copy for each case, which is slow to make.
 */
#ifdef EMBQ_UNSPECIALIZED
#define INLINE static inline
#define UNROLLED
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")
#endif

typedef float floats __attribute__((vector_size(4 * LANES), may_alias));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));

INLINE floats splat(float value);
INLINE floats fused(floats a, floats b, floats addend);
/* These two give `b` where the values compare equal. */
INLINE floats float_min(floats a, floats b);
INLINE floats float_max(floats a, floats b);
INLINE ints int_min(ints a, ints b);
INLINE ints int_max(ints a, ints b);
INLINE int32_t least_lane(ints vector);
INLINE int32_t greatest_lane(ints vector);
/* The even lanes of `a` and then those of `b`, or the odd ones. */
INLINE ints every_other(ints a, ints b, bool odd);
INLINE floats keep_first(floats vector, int count, floats fill);
/* These two touch only `count` elements. */
INLINE floats load_floats(const uint8_t *at, embq_dtype dtype, int count);
INLINE void store_floats(uint8_t *at, embq_dtype dtype, int count, floats vector);
INLINE floats round_to_f16(floats vector);
/* A vector of codes, in an order that restore_order undoes. It reads at least four bytes. */
INLINE floats load_codes(const uint8_t *at, int bits);
INLINE floats restore_order(floats vector, int bits);
/* A trellis row is decoded in groups of 32 columns, which take 4 * bits bytes. A group's levels are
 * looked up into one vector. Each of its parts is then widened to levels times LEVEL_GAIN, a power
 * of two, in an order that restore_group undoes. */
enum { GROUP_COLUMNS = 32, GROUP_VECTORS = GROUP_COLUMNS / LANES };
INLINE words look_up_group(const uint8_t *at, int bits);
INLINE floats widen_levels(words group, int part);
INLINE void restore_group(floats group[GROUP_VECTORS], int bits);
/* levels[stride * index] in each lane, for an index under `count`, which is at most 16. */
INLINE floats pick_level(const float *levels, int stride, int count, ints index);
/* Rounds lanes that lie in [0, 255] to the nearest integer, one to a byte. */
INLINE __m128i round_to_bytes(floats vector);
/* Rounds four vectors whose lanes are at most the top code, and stores them at `bits` a lane. What
 * is negative or NaN becomes 0. */
INLINE void store_codes(uint8_t *at, const floats steps[4], int bits);

INLINE int32_t load_int32(const uint8_t *at) {
  int32_t value;
  memcpy(&value, at, sizeof value);
  return value;
}

/* One load, which GCC does not always make of embq_load_word. */
INLINE int64_t load_int64(const uint8_t *at) {
  int64_t value;
  memcpy(&value, at, sizeof value);
  return value;
}

INLINE floats choose(ints takes_first, floats first, floats second) {
  return (floats)(((ints)first & takes_first) | ((ints)second & ~takes_first));
}

/* embq_f32_to_bf16 in each lane. */
INLINE words bf16_bits(floats vector) {
  const words bits = (words)vector;
  const words is_nan = (words)((bits & ~EMBQ_F32_SIGN) > EMBQ_F32_INFINITY);
  const words rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  return (rounded & ~is_nan) | (is_nan & 0x7fc0);
}

/* The bytes that `vectors` vectors of elements take in a row. */
INLINE int64_t element_bytes(embq_encoding encoding, int64_t vectors) {
  return vectors * (LANES * encoding.bits / 8);
}

/* Codes as floats, or a float format's values. */
INLINE floats load_elements(embq_encoding encoding, const uint8_t *at) {
  return embq_is_affine(encoding) ? load_codes(at, encoding.bits)
                                  : load_floats(at, encoding.stored_dtype, LANES);
}

typedef struct vector_params {
  floats scale;
  floats bias;
} vector_params;

/* Where in a row load_params reads, and how much. A trellis row's last word holds its scale. */
INLINE int64_t params_bytes(embq_encoding encoding) {
  return embq_is_trellis(encoding)  ? EMBQ_WORD_BYTES
         : embq_is_affine(encoding) ? 2 * embq_float_bytes(encoding.param_dtype)
                                    : 0;
}

INLINE int64_t params_offset(embq_encoding encoding, const embq_row_shape *shape) {
  return shape->row_bytes - params_bytes(encoding);
}

/* A trellis row's scale comes divided by LEVEL_GAIN, which is exact. */
INLINE vector_params load_params(embq_encoding encoding, const uint8_t *at) {
  if (embq_is_trellis(encoding)) {
    const uint32_t scale = embq_f32_to_bits(embq_trellis_scale((uint64_t)load_int64(at)));
    const uint32_t gain = embq_f32_to_bits(LEVEL_GAIN) - embq_f32_to_bits(1);
    return (vector_params){splat(embq_f32_from_bits(scale - gain)), splat(0)};
  }
  if (encoding.param_dtype == EMBQ_DTYPE_F32)
    return (vector_params){splat(embq_f32_from_bits((uint32_t)load_int32(at))),
                           splat(embq_f32_from_bits((uint32_t)load_int32(at + 4)))};
  if (encoding.param_dtype == EMBQ_DTYPE_F16) {
    const __m128 pair = _mm_cvtph_ps(_mm_cvtsi32_si128(load_int32(at)));
    return (vector_params){splat(pair[0]), splat(pair[1])};
  }
  return (vector_params){splat(0), splat(0)};
}

INLINE floats decode_elements(embq_encoding encoding, vector_params params, const uint8_t *at) {
  const floats elements = load_elements(encoding, at);
  return embq_is_affine(encoding) ? fused(params.scale, elements, params.bias) : elements;
}

#endif
