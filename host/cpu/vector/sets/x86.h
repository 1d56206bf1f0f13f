/* The operations of vector.h that AVX2 and AVX-512 do alike. */
#ifndef EMBQ_CPU_VECTOR_SETS_X86_H
#define EMBQ_CPU_VECTOR_SETS_X86_H

#include "host/cpu/vector/vector.h"

#include <immintrin.h>

INLINE floats quick_min(floats a, floats b) {
  return float_min(a, b);
}

/* Each maximum keeps one of two equal zeros, so their AND is -0 only if both are. */
INLINE floats greater_of(floats a, floats b) {
  return (floats)((ints)float_max(a, b) & (ints)float_max(b, a));
}

INLINE void end_streaming(void) {
  _mm_sfence();
}

INLINE void store_half_params(uint8_t *at, float scale, float bias) {
  const __m128 pair = {scale, bias, 0, 0};
  _mm_storeu_si32(at, _mm_cvtps_ph(pair, _MM_FROUND_TO_NEAREST_INT));
}

/* Packs one code to a byte down to `bits` each, and stores the first `count`. */
INLINE void store_byte_codes(uint8_t *at, __m128i codes, int count, int bits) {
  if (bits < 8) {
    const __m128i pairs = _mm_maddubs_epi16(codes, _mm_set1_epi16((int16_t)(1 | 256 << bits)));
    codes = bits == 4 ? _mm_packus_epi16(pairs, pairs)
                      : _mm_shuffle_epi8(_mm_madd_epi16(pairs, _mm_set1_epi32(1 | 16 << 16)),
                                         _mm_cvtsi32_si128(0x0c080400));
  }
  memcpy(at, &codes, (size_t)(count * bits + 7) / 8);
}

INLINE unsigned match_four_keys(const int64_t keys[4], int64_t key) {
  const __m256i four = _mm256_loadu_si256((const __m256i *)keys);
  return (unsigned)_mm256_movemask_pd((__m256d)_mm256_cmpeq_epi64(four, _mm256_set1_epi64x(key)));
}

#endif
