/* The operations of vector.h on AVX-512 (F, BW, DQ and VL): sixteen floats to a vector. */
#ifndef EMBQ_CPU_VECTOR_SETS_AVX512_H
#define EMBQ_CPU_VECTOR_SETS_AVX512_H

#include "host/cpu/kernels.h"

#define LANES 16
#define LEVEL_GAIN 1.0F
#define CODE_STEP(bits) 1
#define VECTORS_AHEAD 1024
#define SET_NAME "avx512"
#define OF_SET(name) embq_avx512_##name

#include "host/cpu/vector/sets/x86.h"

INLINE __mmask16 first_lanes(int count) {
  return (__mmask16)((1U << count) - 1);
}

INLINE floats splat(float value) {
  return _mm512_set1_ps(value);
}

INLINE floats fused(floats a, floats b, floats addend) {
  return _mm512_fmadd_ps(a, b, addend);
}

INLINE floats float_min(floats a, floats b) {
  return _mm512_min_ps(a, b);
}

INLINE floats float_max(floats a, floats b) {
  return _mm512_max_ps(a, b);
}

INLINE ints int_min(ints a, ints b) {
  return (ints)_mm512_min_epi32((__m512i)a, (__m512i)b);
}

INLINE ints int_max(ints a, ints b) {
  return (ints)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

INLINE words word_max(words a, words b) {
  return (words)_mm512_max_epu32((__m512i)a, (__m512i)b);
}

INLINE int32_t least_lane(ints vector) {
  return _mm512_reduce_min_epi32((__m512i)vector);
}

INLINE int32_t greatest_lane(ints vector) {
  return _mm512_reduce_max_epi32((__m512i)vector);
}

INLINE ints every_other(ints a, ints b, bool odd) {
  const ints evens = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
  return (ints)_mm512_permutex2var_epi32((__m512i)a, (__m512i)(evens + (int)odd), (__m512i)b);
}

INLINE floats keep_first(floats vector, int count, floats fill) {
  return _mm512_mask_mov_ps(fill, first_lanes(count), vector);
}

INLINE floats load_floats(const uint8_t *at, embq_dtype dtype, int count) {
  if (dtype == EMBQ_DTYPE_F32)
    return count == LANES ? _mm512_loadu_ps(at) : _mm512_maskz_loadu_ps(first_lanes(count), at);
  const __m256i halves = count == LANES ? _mm256_loadu_si256((const __m256i *)at)
                                        : _mm256_maskz_loadu_epi16(first_lanes(count), at);
  return dtype == EMBQ_DTYPE_F16 ? _mm512_cvtph_ps(halves)
                                 : (floats)_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16);
}

INLINE void store_floats(uint8_t *at, embq_dtype dtype, int count, floats vector) {
  if (dtype == EMBQ_DTYPE_F32) {
    _mm512_mask_storeu_ps(at, first_lanes(count), vector);
    return;
  }
  const __m256i halves = dtype == EMBQ_DTYPE_F16
                             ? _mm512_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT)
                             : _mm512_cvtepi32_epi16((__m512i)bf16_bits(vector));
  _mm256_mask_storeu_epi16(at, first_lanes(count), halves);
}

INLINE void stream_floats(uint8_t *at, floats vector) {
  _mm512_stream_ps((float *)at, vector);
}

INLINE vector_params load_half_params(const uint8_t *at) {
  const __m128 pair = _mm_cvtph_ps(_mm_cvtsi32_si128(load_int32(at)));
  return (vector_params){splat(pair[0]), splat(pair[1])};
}

INLINE floats load_signed_bytes(const int8_t *at) {
  return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)at)));
}

INLINE floats load_unsigned_shorts(const uint8_t *at) {
  return _mm512_cvtepi32_ps(_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)at)));
}

INLINE floats round_down(floats vector) {
  return _mm512_floor_ps(vector);
}

INLINE floats round_to_f16(floats vector) {
  return _mm512_cvtph_ps(_mm512_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT));
}

/* A permute reads only an index's low four bits, so it masks and converts in one step. */
INLINE floats load_pooled_codes(const uint8_t *row, int vector, int bits) {
  const uint8_t *at = row + (int64_t)vector * (LANES * bits / 8);
  if (bits == 8)
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)at)));
  if (bits == 4) {
    const words shifts = {0, 0, 4, 4, 8, 8, 12, 12, 16, 16, 20, 20, 24, 24, 28, 28};
    const floats values = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const words codes = (words)_mm512_broadcastq_epi64(_mm_loadu_si64(at)) >> shifts;
    return _mm512_permutexvar_ps((__m512i)codes, values);
  }
  const words shifts = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
  const floats values = {0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3};
  const words codes = (words)_mm512_set1_epi32(load_int32(at)) >> shifts;
  return _mm512_permutevar_ps(values, (__m512i)codes);
}

INLINE floats code_units(int bits) {
  (void)bits;
  return (floats){0} + 1;
}

INLINE void restore_codes(floats *step, int bits) {
  const ints lane_of_column = {0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15};
  if (bits == 4)
    *step = _mm512_permutexvar_ps((__m512i)lane_of_column, *step);
}

INLINE floats load_codes(const uint8_t *at, int bits) {
  floats codes = load_pooled_codes(at, 0, bits);
  restore_codes(&codes, bits);
  return codes;
}

/* Zen's adders are busy with decoding too, so its multipliers take over some additions. */
INLINE bool adds_by_multiplier(int vectors, int vector, int bits) {
  return vectors > 2 && (vector % 2 || bits < 8);
}

/* Half of the levels as bf16, which holds them exactly. */
INLINE __m512i half_of_levels(int bits, int half) {
  const float *levels = embq_trellis_levels(bits) + half * EMBQ_WINDOWS / 2;
#define PAIR(at) (embq_f32_to_bits(levels[at]) >> 16 | embq_f32_to_bits(levels[(at) + 1]))
#define FOUR_PAIRS(at) PAIR(at), PAIR((at) + 2), PAIR((at) + 4), PAIR((at) + 6)
  return (__m512i)(words){FOUR_PAIRS(0), FOUR_PAIRS(8), FOUR_PAIRS(16), FOUR_PAIRS(24)};
#undef FOUR_PAIRS
#undef PAIR
}

/* Copies of the words are rotated so that each 16 bits begin with a window. The permute reads only
 * six bits of each. */
INLINE level_group look_up_group(const uint8_t *at, int bits) {
  const __m512i copies = bits == 4 ? _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)at))
                                   : _mm512_broadcastq_epi64(_mm_loadu_si64(at));
  const __m512i turns =
      bits == 4 ? (__m512i){0, 0, 4, 4, 8, 8, 12, 12} : (__m512i){0, 2, 4, 6, 8, 10, 12, 14};
  return (level_group){{(words)_mm512_permutex2var_epi16(
      half_of_levels(bits, 0), _mm512_rorv_epi64(copies, turns), half_of_levels(bits, 1))}};
}

INLINE floats widen_levels(level_group group, int part) {
  return (floats)(part ? *group.parts & 0xffff0000 : *group.parts << 16);
}

INLINE void restore_group(floats group[GROUP_VECTORS], int bits) {
  const ints lane_of_column =
      bits == 4 ? (ints){0, 4, 8, 12, 16, 20, 24, 28, 1, 5, 9, 13, 17, 21, 25, 29}
                : (ints){0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
  const __m512i evens = (__m512i)group[0];
  const __m512i odds = (__m512i)group[1];
  group[0] = (floats)_mm512_permutex2var_epi32(evens, (__m512i)lane_of_column, odds);
  group[1] = (floats)_mm512_permutex2var_epi32(evens, (__m512i)(lane_of_column + bits / 2), odds);
}

INLINE floats pick_level(const float *levels, int stride, int count, ints index) {
#define LEVEL(at) levels[(int64_t)stride * ((at) % count)]
#define FOUR(at) LEVEL(at), LEVEL((at) + 1), LEVEL((at) + 2), LEVEL((at) + 3)
  return _mm512_permutexvar_ps((__m512i)index, (floats){FOUR(0), FOUR(4), FOUR(8), FOUR(12)});
#undef FOUR
#undef LEVEL
}

INLINE void store_some_codes(uint8_t *at, floats steps, int count, int bits) {
  store_byte_codes(at, _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(steps)), count, bits);
}

/* Packing works within quarters of the register, which leaves runs of four codes out of order. */
INLINE void store_codes(uint8_t *at, const floats steps[4], int bits) {
  const ints run_order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  const __m512i low =
      _mm512_packs_epi32(_mm512_cvtps_epi32(steps[0]), _mm512_cvtps_epi32(steps[1]));
  const __m512i high =
      _mm512_packs_epi32(_mm512_cvtps_epi32(steps[2]), _mm512_cvtps_epi32(steps[3]));
  const floats bytes =
      _mm512_permutexvar_ps((__m512i)run_order, (floats)_mm512_packus_epi16(low, high));
  if (bits == 8) {
    memcpy(at, &bytes, sizeof bytes);
    return;
  }
  const __m512i pairs =
      _mm512_maddubs_epi16((__m512i)bytes, _mm512_set1_epi32(0x10001 * (1 | 256 << bits)));
  if (bits == 4)
    _mm256_storeu_si256((__m256i *)at, _mm512_cvtepi16_epi8(pairs));
  else
    _mm_storeu_si128((__m128i *)at, _mm512_cvtepi32_epi8(
                                        _mm512_madd_epi16(pairs, _mm512_set1_epi32(1 | 16 << 16))));
}

INLINE longs load_widened(const uint8_t *at) {
  return (longs)_mm512_cvtepu32_epi64(_mm256_loadu_si256((const __m256i *)at));
}

INLINE longs multiply_low_halves(longs vector, uint32_t factor) {
  return (longs)_mm512_mul_epu32((__m512i)vector, (__m512i)((longs){0} + factor));
}

#endif
