/* Included ahead of the CPU kernels so that the AVX-512 ones run on any machine with AVX2. Each
 * intrinsic is written lane by lane from Intel's description. SIMDe 0.7 lacks half of these. */
#include <immintrin.h>
#include <stdint.h>
#include <string.h>

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the names are Intel's
#define EMULATED static __attribute__((noinline, unused))

/* Defines a function whose result has `type`, and whose lane `i` is `value`. */
#define LANEWISE(name, type, lane_type, parameters, value)                                         \
  EMULATED type name parameters {                                                                  \
    lane_type lanes[sizeof(type) / sizeof(lane_type)];                                             \
    for (unsigned i = 0; i < sizeof lanes / sizeof *lanes; i++)                                    \
      lanes[i] = (lane_type)(value);                                                               \
    type result;                                                                                   \
    memcpy(&result, lanes, sizeof result);                                                         \
    return result;                                                                                 \
  }
#define I32(vector, i) (((__v16si)(vector))[i])
#define I16(vector, i) (((__v32hi)(vector))[i])
#define U16(vector, i) (((__v16hu)(vector))[i])
#define FLOAT_LANES(name, parameters, value) LANEWISE(name, __m512, float, parameters, value)
#define INT_LANES(name, parameters, value) LANEWISE(name, __m512i, int32_t, parameters, value)

EMULATED void masked_copy(void *to, const void *from, __mmask16 mask, size_t lane_bytes) {
  for (size_t i = 0; i < 16; i++)
    if (mask >> i & 1)
      memcpy((char *)to + i * lane_bytes, (const char *)from + i * lane_bytes, lane_bytes);
}

EMULATED int32_t reduce(__m512i a, int greatest) {
  int32_t result = I32(a, 0);
  for (int i = 1; i < 16; i++)
    result = (I32(a, i) > result) == greatest ? I32(a, i) : result;
  return result;
}

EMULATED int32_t clamp(int32_t value, int32_t least, int32_t most) {
  return value < least ? least : value > most ? most : value;
}

#define MASKED_LOAD(type, mask, at)                                                                \
  __extension__({                                                                                  \
    type loaded_ = {0};                                                                            \
    masked_copy(&loaded_, at, mask, sizeof loaded_ / 16);                                          \
    loaded_;                                                                                       \
  })
#define _mm512_loadu_ps(at) MASKED_LOAD(__m512, 0xffff, at)
#define _mm512_maskz_loadu_ps(mask, at) MASKED_LOAD(__m512, mask, at)
#define _mm256_maskz_loadu_epi16(mask, at) MASKED_LOAD(__m256i, mask, at)
#define _mm512_mask_storeu_ps(at, mask, a) masked_copy(at, (__m512[]){a}, mask, 4)
#define _mm256_mask_storeu_epi16(at, mask, a) masked_copy(at, (__m256i[]){a}, mask, 2)
#define _mm512_stream_ps(at, a) (*(__m512 *)(at) = (a))
#define _mm512_reduce_min_epi32(a) reduce(a, 0)
#define _mm512_reduce_max_epi32(a) reduce(a, 1)

#define _mm512_set1_ps emulated_set1_ps
#define _mm512_set1_epi32 emulated_set1_epi32
#define _mm512_broadcastq_epi64 emulated_broadcastq_epi64
#define _mm512_fmadd_ps emulated_fmadd_ps
#define _mm512_floor_ps emulated_floor_ps
#define _mm512_min_ps emulated_min_ps
#define _mm512_max_ps emulated_max_ps
#define _mm512_min_epi32 emulated_min_epi32
#define _mm512_max_epi32 emulated_max_epi32
#define _mm512_max_epu32 emulated_max_epu32
#define _mm512_mask_mov_ps emulated_mask_mov_ps
#define _mm512_slli_epi32 emulated_slli_epi32
#define _mm512_permutexvar_ps emulated_permutexvar_ps
#define _mm512_permutevar_ps emulated_permutevar_ps
#define _mm512_cvtph_ps emulated_cvtph_ps
#define _mm512_cvtps_ph emulated_cvtps_ph
#define _mm512_cvtepi32_ps emulated_cvtepi32_ps
#define _mm512_cvtps_epi32 emulated_cvtps_epi32
#define _mm512_cvtepi8_epi32 emulated_cvtepi8_epi32
#define _mm512_cvtepu8_epi32 emulated_cvtepu8_epi32
#define _mm512_cvtepu16_epi32 emulated_cvtepu16_epi32
#define _mm512_cvtepi32_epi16 emulated_cvtepi32_epi16
#define _mm512_cvtepi32_epi8 emulated_cvtepi32_epi8
#define _mm512_cvtepi16_epi8 emulated_cvtepi16_epi8
#define _mm512_permutex2var_epi32 emulated_permutex2var_epi32
#define _mm512_permutex2var_epi16 emulated_permutex2var_epi16
#define _mm512_broadcast_i32x4 emulated_broadcast_i32x4
#define _mm512_rorv_epi64 emulated_rorv_epi64
#define _mm512_packs_epi32 emulated_packs_epi32
#define _mm512_packus_epi16 emulated_packus_epi16
#define _mm512_maddubs_epi16 emulated_maddubs_epi16
#define _mm512_madd_epi16 emulated_madd_epi16
#define _mm512_cvtepu32_epi64 emulated_cvtepu32_epi64
#define _mm512_mul_epu32 emulated_mul_epu32

FLOAT_LANES(_mm512_set1_ps, (float a), a)
INT_LANES(_mm512_set1_epi32, (int a), a)
INT_LANES(_mm512_broadcastq_epi64, (__m128i a), ((__v4si)a)[i % 2])
FLOAT_LANES(_mm512_fmadd_ps, (__m512 a, __m512 b, __m512 c), __builtin_fmaf(a[i], b[i], c[i]))
FLOAT_LANES(_mm512_floor_ps, (__m512 a), __builtin_floorf(a[i]))
FLOAT_LANES(_mm512_min_ps, (__m512 a, __m512 b), a[i] < b[i] ? a[i] : b[i])
FLOAT_LANES(_mm512_max_ps, (__m512 a, __m512 b), a[i] > b[i] ? a[i] : b[i])
INT_LANES(_mm512_min_epi32, (__m512i a, __m512i b), I32(a, i) < I32(b, i) ? I32(a, i) : I32(b, i))
INT_LANES(_mm512_max_epi32, (__m512i a, __m512i b), I32(a, i) > I32(b, i) ? I32(a, i) : I32(b, i))
INT_LANES(_mm512_max_epu32, (__m512i a, __m512i b),
          (uint32_t)I32(a, i) > (uint32_t)I32(b, i) ? I32(a, i) : I32(b, i))
FLOAT_LANES(_mm512_mask_mov_ps, (__m512 b, __mmask16 mask, __m512 a), mask >> i & 1 ? a[i] : b[i])
INT_LANES(_mm512_slli_epi32, (__m512i a, unsigned bits), (uint32_t)I32(a, i) << bits)
FLOAT_LANES(_mm512_permutexvar_ps, (__m512i index, __m512 a), a[I32(index, i) & 15])
FLOAT_LANES(_mm512_permutevar_ps, (__m512 a, __m512i index), a[i / 4 * 4 + (I32(index, i) & 3)])
FLOAT_LANES(_mm512_cvtph_ps, (__m256i a), _cvtsh_ss(U16(a, i)))
LANEWISE(_mm512_cvtps_ph, __m256i, uint16_t, (__m512 a, int mode),
         mode == _MM_FROUND_TO_NEAREST_INT ? _cvtss_sh(a[i], _MM_FROUND_TO_NEAREST_INT) : 0)
FLOAT_LANES(_mm512_cvtepi32_ps, (__m512i a), I32(a, i))
INT_LANES(_mm512_cvtps_epi32, (__m512 a), _mm_cvtss_si32(_mm_set_ss(a[i])))
INT_LANES(_mm512_cvtepi8_epi32, (__m128i a), ((__v16qs)a)[i])
INT_LANES(_mm512_cvtepu8_epi32, (__m128i a), ((__v16qu)a)[i])
INT_LANES(_mm512_cvtepu16_epi32, (__m256i a), U16(a, i))
LANEWISE(_mm512_cvtepi32_epi16, __m256i, uint16_t, (__m512i a), I32(a, i))
LANEWISE(_mm512_cvtepi32_epi8, __m128i, uint8_t, (__m512i a), I32(a, i))
LANEWISE(_mm512_cvtepi16_epi8, __m256i, uint8_t, (__m512i a), I16(a, i))
INT_LANES(_mm512_permutex2var_epi32, (__m512i a, __m512i index, __m512i b),
          I32(I32(index, i) & 16 ? b : a, I32(index, i) & 15))
LANEWISE(_mm512_permutex2var_epi16, __m512i, int16_t, (__m512i a, __m512i index, __m512i b),
         I16(I16(index, i) & 32 ? b : a, I16(index, i) & 31))
INT_LANES(_mm512_broadcast_i32x4, (__m128i a), ((__v4si)a)[i % 4])
LANEWISE(_mm512_rorv_epi64, __m512i, uint64_t, (__m512i a, __m512i bits),
         (uint64_t)a[i] >> (bits[i] & 63) | (uint64_t)a[i] << (-bits[i] & 63))
LANEWISE(_mm512_packs_epi32, __m512i, int16_t, (__m512i a, __m512i b),
         clamp(I32(i & 4 ? b : a, i / 8 * 4 + i % 4), INT16_MIN, INT16_MAX))
LANEWISE(_mm512_packus_epi16, __m512i, uint8_t, (__m512i a, __m512i b),
         clamp(I16(i & 8 ? b : a, i / 16 * 8 + i % 8), 0, UINT8_MAX))
#define BYTE_PRODUCT(a, b, i) (((__v64qu)(a))[i] * (int8_t)((__v64qu)(b))[i])
LANEWISE(_mm512_maddubs_epi16, __m512i, int16_t, (__m512i a, __m512i b),
         clamp(BYTE_PRODUCT(a, b, 2 * i) + BYTE_PRODUCT(a, b, 2 * i + 1), INT16_MIN, INT16_MAX))
INT_LANES(_mm512_madd_epi16, (__m512i a, __m512i b),
          I16(a, 2 * i) * I16(b, 2 * i) + I16(a, 2 * i + 1) * I16(b, 2 * i + 1))
LANEWISE(_mm512_cvtepu32_epi64, __m512i, uint64_t, (__m256i a), ((__v8su)a)[i])
LANEWISE(_mm512_mul_epu32, __m512i, uint64_t, (__m512i a, __m512i b),
         (uint64_t)(uint32_t)a[i] * (uint32_t)b[i])
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)
