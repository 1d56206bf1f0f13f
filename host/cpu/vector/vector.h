/* What the vector kernels need from an instruction set. Its header in sets/ defines LANES,
 * LEVEL_GAIN, CODE_STEP, SET_NAME, OF_SET and VECTORS_AHEAD, which is the most arithmetic that a
 * prefetch runs ahead of. It then includes this, and defines the functions declared here. */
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
typedef uint64_t longs __attribute__((vector_size(4 * LANES)));

typedef struct vector_params {
  floats scale;
  floats bias;
} vector_params;

INLINE floats splat(float value);
INLINE floats fused(floats a, floats b, floats addend);
/* These two give `b` where the values compare equal, or either is NaN. */
INLINE floats float_min(floats a, floats b);
INLINE floats float_max(floats a, floats b);
/* It gives NaN if `b` is, and either of two equal zeros. */
INLINE floats quick_min(floats a, floats b);
/* Of two numbers, where -0 is less than 0. */
INLINE floats greater_of(floats a, floats b);
INLINE ints int_min(ints a, ints b);
INLINE ints int_max(ints a, ints b);
INLINE words word_max(words a, words b);
INLINE int32_t least_lane(ints vector);
INLINE int32_t greatest_lane(ints vector);
/* The even lanes of `a` and then those of `b`, or the odd ones. */
INLINE ints every_other(ints a, ints b, bool odd);
INLINE floats keep_first(floats vector, int count, floats fill);
/* These two touch only `count` elements. */
INLINE floats load_floats(const uint8_t *at, embq_dtype dtype, int count);
INLINE void store_floats(uint8_t *at, embq_dtype dtype, int count, floats vector);
/* Stores around the cache, if the set can, to an aligned address. */
INLINE void stream_floats(uint8_t *at, floats vector);
INLINE void end_streaming(void);
INLINE floats round_to_f16(floats vector);
INLINE floats round_down(floats vector);
INLINE vector_params load_half_params(const uint8_t *at);
INLINE void store_half_params(uint8_t *at, float scale, float bias);
INLINE floats load_signed_bytes(const int8_t *at);
INLINE floats load_unsigned_shorts(const uint8_t *at);
/* A vector of codes. It reads at least four bytes. */
INLINE floats load_codes(const uint8_t *at, int bits);
/* The same for pooling, which may read 16 bytes too far. Each lane's code comes divided by its lane
 * of code_units, a power of two that is 1 at 8 bits and never under 2^-20. restore_codes puts each
 * CODE_STEP vectors in order. */
INLINE floats load_pooled_codes(const uint8_t *codes, int vector, int bits);
INLINE floats code_units(int bits);
INLINE void restore_codes(floats *step, int bits);
/* Whether this one of a row's vectors had better take its bias by a fused multiply-add. */
INLINE bool adds_by_multiplier(int vectors, int vector, int bits);
/* A trellis row is decoded in groups of 32 columns, which take 4 * bits bytes. A group's levels are
 * looked up at once. Each of its parts is then widened to levels times LEVEL_GAIN, a power
 * of two, in an order that restore_group undoes. */
enum { GROUP_COLUMNS = 32, GROUP_VECTORS = GROUP_COLUMNS / LANES };
typedef struct level_group {
  words parts[LANES < 8 ? 2 : 1];
} level_group;
INLINE level_group look_up_group(const uint8_t *at, int bits);
INLINE floats widen_levels(level_group group, int part);
INLINE void restore_group(floats group[GROUP_VECTORS], int bits);
/* levels[stride * index] in each lane, for an index under `count`, which is at most 16. */
INLINE floats pick_level(const float *levels, int stride, int count, ints index);
/* Rounds lanes that lie between 0 and the top code, and stores the bytes of the first `count`. */
INLINE void store_some_codes(uint8_t *at, floats steps, int count, int bits);
/* Rounds four vectors whose lanes are at most the top code, and stores them at `bits` a lane. What
 * is negative or NaN becomes 0. */
INLINE void store_codes(uint8_t *at, const floats steps[4], int bits);
/* Unsigned 32-bit numbers, one to each 64-bit lane. */
INLINE longs load_widened(const uint8_t *at);
INLINE longs multiply_low_halves(longs vector, uint32_t factor);
/* Sets bit `i` if keys[i] is `key`. */
INLINE unsigned match_four_keys(const int64_t keys[4], int64_t key);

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
  if (encoding.param_dtype == EMBQ_DTYPE_F16)
    return load_half_params(at);
  return (vector_params){splat(0), splat(0)};
}

#endif
