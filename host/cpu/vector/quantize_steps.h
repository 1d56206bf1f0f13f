/* The steps of quantizing that both methods take. */
#ifndef EMBQ_CPU_VECTOR_QUANTIZE_STEPS_H
#define EMBQ_CPU_VECTOR_QUANTIZE_STEPS_H

#include "host/cpu/vector/set.h"

/* One row to a lane. */
typedef struct block_quantizers {
  floats scale;
  floats bias;
  floats inverse_scale;
  ints holds; /* nonzero where the row can be stored */
} block_quantizers;

/* embq_order_key, which is its own inverse. */
INLINE ints order_keys(ints bits) {
  return bits ^ ((bits >> 31) & INT32_MAX);
}

INLINE ints finite_lanes(floats vector) {
  return ((words)vector & ~EMBQ_F32_SIGN) < EMBQ_F32_INFINITY;
}

/* The keys of a range in each lane. */
typedef struct lane_ranges {
  ints least;
  ints greatest;
} lane_ranges;

INLINE lane_ranges scan_row(const uint8_t *values, embq_dtype dtype, int32_t dim) {
  ints least = (ints){0} + INT32_MAX;
  ints greatest = ~least;
  const int64_t vector_bytes = (int64_t)LANES * embq_float_bytes(dtype);
  for (; dim >= LANES; dim -= LANES, values += vector_bytes) {
    const ints keys = order_keys((ints)load_floats(values, dtype, LANES));
    least = int_min(least, keys);
    greatest = int_max(greatest, keys);
  }
  if (dim) {
    const floats keys = (floats)order_keys((ints)load_floats(values, dtype, dim));
    least = int_min(least, (ints)keep_first(keys, dim, (floats)least));
    greatest = int_max(greatest, (ints)keep_first(keys, dim, (floats)greatest));
  }
  return (lane_ranges){least, greatest};
}

/* Gives row `i`'s range in lane `i`. Halving rows in pairs is far cheaper than one at a time. */
INLINE lane_ranges fold_rows(lane_ranges rows[LANES]) {
  UNROLLED for (int count = LANES / 2; count > 0; count /= 2) {
    UNROLLED for (int64_t at = 0; at < count; at++) {
      const lane_ranges a = rows[2 * at];
      const lane_ranges b = rows[2 * at + 1];
      rows[at] = (lane_ranges){
          int_min(every_other(a.least, b.least, false), every_other(a.least, b.least, true)),
          int_max(every_other(a.greatest, b.greatest, false),
                  every_other(a.greatest, b.greatest, true))};
    }
  }
  return rows[0];
}

INLINE floats round_to_stored(floats vector, embq_dtype dtype) {
  if (dtype == EMBQ_DTYPE_F16)
    return round_to_f16(vector);
  return dtype == EMBQ_DTYPE_BF16 ? (floats)(bf16_bits(vector) << 16) : vector;
}

/* embq_fit_quantizer in each lane. */
INLINE block_quantizers fit_quantizers(embq_encoding encoding, floats least, floats greatest) {
  block_quantizers block = {splat(0), splat(0), splat(0), {0}};
  block.holds = finite_lanes(round_to_stored(least, encoding.stored_dtype)) &
                finite_lanes(round_to_stored(greatest, encoding.stored_dtype));
  if (embq_is_float(encoding))
    return block;
  const floats top = splat((float)embq_top_code(encoding));
  if (encoding.param_dtype == EMBQ_DTYPE_F32) {
    block.bias = least;
    block.scale = (greatest - least) / top;
    block.inverse_scale = top / (greatest - least + EMBQ_INT8_EPSILON);
  } else {
    block.bias = round_to_f16(least);
    const floats scale = round_to_f16((greatest - block.bias) / top);
    const ints is_zero = scale == 0;
    block.scale = (floats)(((ints)scale & ~is_zero) | ((ints)splat(1) & is_zero));
    block.inverse_scale = 1 / block.scale;
  }
  block.holds &= finite_lanes(fused(block.scale, top, block.bias));
  return block;
}

/* Packs one code to a byte down to `bits` each, at the start of the register. */
INLINE __m128i pack_codes(__m128i bytes, int bits) {
  if (bits == 8)
    return bytes;
  const __m128i pairs = _mm_maddubs_epi16(bytes, _mm_set1_epi16((int16_t)(1 | 256 << bits)));
  if (bits == 4)
    return _mm_packus_epi16(pairs, pairs);
  const __m128i fours = _mm_madd_epi16(pairs, _mm_set1_epi32(1 | 16 << 16));
  return _mm_shuffle_epi8(fours, _mm_cvtsi32_si128(0x0c080400));
}

INLINE void encode_vector(embq_encoding encoding, floats values, int count, floats bias,
                          floats inverse_scale, uint8_t *target) {
  if (embq_is_float(encoding)) {
    store_floats(target, encoding.stored_dtype, count, values);
    return;
  }
  floats steps = float_max((values - bias) * inverse_scale, splat(0));
  steps = float_min(steps, splat((float)embq_top_code(encoding)));
  if (count < LANES)
    steps = keep_first(steps, count, splat(0));
  const __m128i codes = pack_codes(round_to_bytes(steps), encoding.bits);
  memcpy(target, &codes, (size_t)(count * encoding.bits + 7) / 8);
}

INLINE void encode_row(embq_encoding encoding, const uint8_t *values, embq_dtype dtype, int32_t dim,
                       floats bias, floats inverse_scale, uint8_t *target) {
  const int64_t vector_bytes = (int64_t)LANES * embq_float_bytes(dtype);
  for (; embq_is_affine(encoding) && dim >= 4 * LANES;
       dim -= 4 * LANES, values += 4 * vector_bytes, target += element_bytes(encoding, 4)) {
    floats steps[4];
    UNROLLED for (int vector = 0; vector < 4; vector++) {
      const uint8_t *at = values + vector * vector_bytes;
      steps[vector] = float_min(splat((float)embq_top_code(encoding)),
                                (load_floats(at, dtype, LANES) - bias) * inverse_scale);
    }
    store_codes(target, steps, encoding.bits);
  }
  for (; dim >= LANES; dim -= LANES, values += vector_bytes, target += element_bytes(encoding, 1))
    encode_vector(encoding, load_floats(values, dtype, LANES), LANES, bias, inverse_scale, target);
  if (dim)
    encode_vector(encoding, load_floats(values, dtype, dim), dim, bias, inverse_scale, target);
}

INLINE void store_params(embq_encoding encoding, float scale, float bias, uint8_t *at) {
  const __m128 pair = {scale, bias, 0, 0};
  if (encoding.param_dtype == EMBQ_DTYPE_F32)
    _mm_storeu_si64(at, (__m128i)pair);
  else if (encoding.param_dtype == EMBQ_DTYPE_F16)
    _mm_storeu_si32(at, _mm_cvtps_ph(pair, _MM_FROUND_TO_NEAREST_INT));
}

/* `half` counts halves of rows, which may lie past the last. The processor fetches the rest of a
 * long one by itself. */
INLINE void prefetch_half_row(const embq_view *values, int64_t row_bytes, uint64_t half) {
  enum { MOST_BYTES = 2048 };
  const uint64_t start = half / 2 * (uint64_t)values->row_stride_bytes + half % 2 * (row_bytes / 2);
  for (int64_t byte = 0; byte < embq_min(row_bytes / 2, MOST_BYTES); byte += EMBQ_CACHE_LINE_BYTES)
    embq_prefetch(values->data, (int64_t)(start + byte), true);
}

#endif
