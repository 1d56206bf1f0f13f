/* The operations of vector.h on AVX2 with FMA and F16C: eight floats to a vector. */
#ifndef EMBQ_CPU_VECTOR_SETS_AVX2_H
#define EMBQ_CPU_VECTOR_SETS_AVX2_H

#include "host/cpu/kernels.h"

#define LANES 8
#define LEVEL_GAIN 0x1p24F
#define CODE_STEP(bits) ((bits) == 4 ? 2 : 1)
#define VECTORS_AHEAD 384 /* on a Zen 2, more makes rows of two panels half as slow again */
#define SET_NAME "avx2"
#define OF_SET(name) embq_avx2_##name

#include "host/cpu/vector/sets/x86.h"

INLINE __m256i first_lanes(int count) {
  const ints lanes = {0, 1, 2, 3, 4, 5, 6, 7};
  return (__m256i)(lanes < count);
}

INLINE floats splat(float value) {
  return _mm256_set1_ps(value);
}

INLINE floats fused(floats a, floats b, floats addend) {
  return _mm256_fmadd_ps(a, b, addend);
}

INLINE floats float_min(floats a, floats b) {
  return _mm256_min_ps(a, b);
}

INLINE floats float_max(floats a, floats b) {
  return _mm256_max_ps(a, b);
}

INLINE ints int_min(ints a, ints b) {
  return (ints)_mm256_min_epi32((__m256i)a, (__m256i)b);
}

INLINE ints int_max(ints a, ints b) {
  return (ints)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

INLINE words word_max(words a, words b) {
  return (words)_mm256_max_epu32((__m256i)a, (__m256i)b);
}

INLINE int32_t least_lane(ints vector) {
  const __m128i four = _mm_min_epi32(_mm256_castsi256_si128((__m256i)vector),
                                     _mm256_extracti128_si256((__m256i)vector, 1));
  const __m128i two = _mm_min_epi32(four, _mm_unpackhi_epi64(four, four));
  return _mm_cvtsi128_si32(_mm_min_epi32(two, _mm_srli_epi64(two, 32)));
}

INLINE int32_t greatest_lane(ints vector) {
  return ~least_lane(~vector);
}

INLINE ints every_other(ints a, ints b, bool odd) {
  const __m256 halves = odd ? _mm256_shuffle_ps((__m256)a, (__m256)b, 0xdd)
                            : _mm256_shuffle_ps((__m256)a, (__m256)b, 0x88);
  return (ints)_mm256_permute4x64_epi64((__m256i)halves, 0xd8);
}

INLINE floats keep_first(floats vector, int count, floats fill) {
  return _mm256_blendv_ps(fill, vector, (__m256)first_lanes(count));
}

INLINE floats load_floats(const uint8_t *at, embq_dtype dtype, int count) {
  if (dtype == EMBQ_DTYPE_F32)
    return count == LANES ? _mm256_loadu_ps((const float *)at)
                          : _mm256_maskload_ps((const float *)at, first_lanes(count));
  __m128i halves = _mm_setzero_si128();
  memcpy(&halves, at, 2 * (size_t)count);
  return dtype == EMBQ_DTYPE_F16 ? _mm256_cvtph_ps(halves)
                                 : (floats)_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16);
}

INLINE __m128i narrow_lanes(__m256i vector) {
  return _mm_packus_epi32(_mm256_castsi256_si128(vector), _mm256_extracti128_si256(vector, 1));
}

/* A masked store takes dozens of operations on a Zen before the fourth. */
INLINE void store_first_floats(uint8_t *at, int count, floats vector) {
  __m128 rest = _mm256_castps256_ps128(vector);
  if (count & 4) {
    _mm_storeu_ps((float *)at, rest);
    rest = _mm256_extractf128_ps(vector, 1);
  }
  if (count & 2) {
    _mm_storeu_si64(at + (count & 4) * sizeof(float), (__m128i)rest);
    rest = _mm_movehl_ps(rest, rest);
  }
  if (count & 1)
    _mm_storeu_si32(at + (count & 6) * sizeof(float), (__m128i)rest);
}

INLINE void store_floats(uint8_t *at, embq_dtype dtype, int count, floats vector) {
  if (dtype == EMBQ_DTYPE_F32 && count == LANES) {
    _mm256_storeu_ps((float *)at, vector);
  } else if (dtype == EMBQ_DTYPE_F32) {
    store_first_floats(at, count, vector);
  } else {
    const __m128i halves = dtype == EMBQ_DTYPE_F16
                               ? _mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT)
                               : narrow_lanes((__m256i)bf16_bits(vector));
    memcpy(at, &halves, 2 * (size_t)count);
  }
}

INLINE void stream_floats(uint8_t *at, floats vector) {
  _mm256_stream_ps((float *)at, vector);
}

INLINE vector_params load_half_params(const uint8_t *at) {
  const __m256 pairs = _mm256_cvtph_ps((__m128i)_mm_broadcast_ss((const float *)at));
  return (vector_params){_mm256_moveldup_ps(pairs), _mm256_movehdup_ps(pairs)};
}

INLINE floats load_signed_bytes(const int8_t *at) {
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(at)));
}

INLINE floats load_unsigned_shorts(const uint8_t *at) {
  return _mm256_cvtepi32_ps(_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)at)));
}

INLINE floats round_down(floats vector) {
  return _mm256_floor_ps(vector);
}

INLINE floats round_to_f16(floats vector) {
  return _mm256_cvtph_ps(_mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT));
}

INLINE floats load_codes(const uint8_t *at, int bits) {
  if (bits == 8)
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(at)));
  const words lanes = {0, 1, 2, 3, 4, 5, 6, 7};
  const words codes = (words)_mm256_set1_epi32(load_int32(at)) >> (lanes * (uint32_t)bits);
  if (bits == 4)
    return _mm256_cvtepi32_ps((__m256i)(codes & 15));
  /* This permute reads only an index's low two bits, so it masks and converts in one step. */
  return _mm256_permutevar_ps((floats){0, 1, 2, 3, 0, 1, 2, 3}, (__m256i)codes);
}

/* Where each lane's code lies in its 32 bits. None may reach the sign, so at 4 bits the even and
 * the odd lanes take a word each, and the next vector starts a byte later. */
INLINE ints code_places(int bits) {
  return bits == 4 ? (ints){0, 0, 4, 4, 16, 16, 20, 20} : (ints){0, 2, 4, 6, 8, 10, 12, 14};
}

/* A mask runs on any of the vector units, and a shift by lanes on few, or slowly. */
INLINE floats load_pooled_codes(const uint8_t *codes, int vector, int bits) {
  if (bits == 8)
    return load_codes(codes + (int64_t)vector * LANES, bits);
  const __m256i copies =
      bits == 4 ? _mm256_set1_epi64x(load_int64(codes + (int64_t)(vector / 2) * 8 + vector % 2))
                : _mm256_set1_epi32(load_int32(codes + (int64_t)vector * 2));
  return _mm256_cvtepi32_ps(copies & (__m256i)(((1 << bits) - 1) << code_places(bits)));
}

INLINE floats code_units(int bits) {
  return bits == 8 ? splat(1) : (floats)((127 - code_places(bits)) << 23);
}

INLINE void restore_codes(floats *step, int bits) {
  if (bits != 4)
    return;
  const floats evens = _mm256_shuffle_ps(step[0], step[1], 0x88);
  step[1] = _mm256_shuffle_ps(step[0], step[1], 0xdd);
  step[0] = evens;
}

INLINE bool adds_by_multiplier(int vectors, int vector, int bits) {
  (void)vectors, (void)vector, (void)bits;
  return false;
}

typedef uint16_t shorts __attribute__((vector_size(32)));

/* GCC would build each of these anew at every use, in three instructions, if it could see them. */
typedef struct window_constants {
  shorts low_mask;
  shorts high_mask;
  shorts quarter;
} window_constants;

INLINE const window_constants *hidden_constants(void) {
#define SIXTEEN(a)                                                                                 \
  { a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a }
  static const window_constants constants = {SIXTEEN(0x003f), SIXTEEN(0x3f00), SIXTEEN(0x1010)};
#undef SIXTEEN
  const window_constants *hidden = &constants;
  __asm__("" : "+r"(hidden));
  return hidden;
}

/* A group's windows, one to a byte. Each 16 bits take the two bytes in which two windows lie.
 * Shuffles stay within a half of the register, so each half gets the columns that it will widen. */
INLINE __m256i load_windows(const uint8_t *at, int bits) {
  const shorts first_bits =
      (shorts){0, 2, 8, 10, 16, 18, 24, 26, 4, 6, 12, 14, 20, 22, 28, 30} * (uint16_t)bits;
  const shorts bytes = first_bits / 8;
  const shorts next_bytes = (bytes & 8) | (bytes + 1) % 8;
  const __m256i copies = bits == 4
                             ? _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)at))
                             : _mm256_set1_epi64x(load_int64(at));
  const shorts pairs = (shorts)_mm256_shuffle_epi8(copies, (__m256i)(next_bytes << 8 | bytes));
  const shorts high = pairs * ((uint16_t)(256 >> bits) - (first_bits & 4) * 15);
  const shorts low = bits == 4 ? pairs : high >> (8 - bits);
  return (__m256i)((low & hidden_constants()->low_mask) | (high & hidden_constants()->high_mask));
}

/* A shuffle looks among 16 bytes, and gives zero for a negative index. So each quarter of the table
 * holds its difference from the one before, which every window from that quarter on picks up. */
INLINE level_group look_up_group(const uint8_t *at, int bits) {
  static const int8_t tables[2][EMBQ_WINDOWS] = {{EMBQ_TQ2_LEVELS}, {EMBQ_TQ4_LEVELS}};
  __m256i windows = load_windows(at, bits);
  __m256i levels = {0};
  __m256i previous = {0};
  UNROLLED for (int first = 0; first < EMBQ_WINDOWS; first += 16) {
    __m128i quarter;
    memcpy(&quarter, tables[bits == 4] + first, sizeof quarter);
    const __m256i both = {quarter[0], quarter[1], quarter[0], quarter[1]};
    levels ^= _mm256_shuffle_epi8(both ^ previous, windows);
    windows = _mm256_sub_epi8(windows, (__m256i)hidden_constants()->quarter);
    previous = both;
  }
  return (level_group){{(words)levels}};
}

/* A level goes to the top byte of its lane, which spares extending its sign. */
INLINE floats widen_levels(level_group group, int part) {
  const words to_top = ((words){0, 1, 2, 3, 0, 1, 2, 3} + 4 * (uint32_t)part) << 24 | 0x808080;
  return _mm256_cvtepi32_ps(_mm256_shuffle_epi8((__m256i)*group.parts, (__m256i)to_top));
}

INLINE void restore_group(floats group[GROUP_VECTORS], int bits) {
  (void)group;
  (void)bits;
}

INLINE floats pick_level(const float *levels, int stride, int count, ints index) {
#define LEVEL(at) (char)(int8_t)levels[(int64_t)stride * ((at) % count)]
#define FOUR(at) LEVEL(at), LEVEL((at) + 1), LEVEL((at) + 2), LEVEL((at) + 3)
  const __v32qi table = {FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(0), FOUR(4), FOUR(8), FOUR(12)};
#undef FOUR
#undef LEVEL
  const ints picked = (ints)_mm256_shuffle_epi8((__m256i)table, (__m256i)(index << 24));
  return _mm256_cvtepi32_ps((__m256i)(picked >> 24));
}

INLINE void store_some_codes(uint8_t *at, floats steps, int count, int bits) {
  const __m128i codes = narrow_lanes(_mm256_cvtps_epi32(steps));
  store_byte_codes(at, _mm_packus_epi16(codes, _mm_setzero_si128()), count, bits);
}

/* Packing works within halves of the register, which leaves runs of four codes out of order. */
INLINE void store_codes(uint8_t *at, const floats steps[4], int bits) {
  const __m256i low =
      _mm256_packs_epi32(_mm256_cvtps_epi32(steps[0]), _mm256_cvtps_epi32(steps[1]));
  const __m256i high =
      _mm256_packs_epi32(_mm256_cvtps_epi32(steps[2]), _mm256_cvtps_epi32(steps[3]));
  const __m256i bytes = _mm256_packus_epi16(low, high);
  if (bits == 8) {
    const ints run_order = {0, 4, 1, 5, 2, 6, 3, 7};
    _mm256_storeu_si256((__m256i *)at, _mm256_permutevar8x32_epi32(bytes, (__m256i)run_order));
    return;
  }
  const __m256i pairs = _mm256_maddubs_epi16(bytes, _mm256_set1_epi16((int16_t)(1 | 256 << bits)));
  const __m256i runs = _mm256_madd_epi16(pairs, _mm256_set1_epi32(1 | 65536 << 2 * bits));
  const __m128i ordered = _mm_or_si128(_mm256_castsi256_si128(runs),
                                       _mm_slli_epi32(_mm256_extracti128_si256(runs, 1), 4 * bits));
  if (bits == 4)
    _mm_storeu_si128((__m128i *)at, ordered);
  else
    _mm_storeu_si64(at, _mm_packus_epi32(ordered, ordered));
}

INLINE longs load_widened(const uint8_t *at) {
  return (longs)_mm256_cvtepu32_epi64(_mm_loadu_si128((const __m128i *)at));
}

INLINE longs multiply_low_halves(longs vector, uint32_t factor) {
  return (longs)_mm256_mul_epu32((__m256i)vector, _mm256_set1_epi64x(factor));
}

#endif
