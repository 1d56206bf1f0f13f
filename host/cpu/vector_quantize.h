/* Quantizing LANES rows at a time: find each row's range, work out all their parameters with one
 * row to a lane, then encode the rows while they are still in the cache. */
#ifndef EMBQ_CPU_VECTOR_QUANTIZE_H
#define EMBQ_CPU_VECTOR_QUANTIZE_H

#include "host/cpu/vector.h"

/* One row to a lane. */
typedef struct block_quantizers {
  floats scale;
  floats bias;
  floats inverse_scale;
  ints holds; /* nonzero where the row can be stored */
} block_quantizers;

/* embq_order_key, which is its own inverse. */
INLINE ints order_keys(ints bits) {
  return bits ^ (ints)((words)(bits >> 31) >> 1);
}

INLINE ints finite_lanes(floats vector) {
  return ((words)vector & ~EMBQ_F32_SIGN) < EMBQ_F32_INFINITY;
}

INLINE embq_range row_range(const uint8_t *values, embq_dtype dtype, int32_t dim) {
  const floats first = splat(embq_load_float(values, 0, dtype));
  ints least = order_keys((ints)first);
  ints greatest = least;
  const int64_t vector_bytes = (int64_t)LANES * embq_float_bytes(dtype);
  for (; dim >= LANES; dim -= LANES, values += vector_bytes) {
    const ints keys = order_keys((ints)load_floats(values, dtype, LANES));
    least = int_min(least, keys);
    greatest = int_max(greatest, keys);
  }
  if (dim) {
    const ints keys = order_keys((ints)keep_first(load_floats(values, dtype, dim), dim, first));
    least = int_min(least, keys);
    greatest = int_max(greatest, keys);
  }
  return (embq_range){least_lane(least), greatest_lane(greatest)};
}

static embq_range range_of_row(const uint8_t *values, embq_dtype dtype, int32_t dim) {
  return dtype == EMBQ_DTYPE_F32 ? row_range(values, EMBQ_DTYPE_F32, dim)
                                 : row_range(values, dtype, dim);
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
  if (!embq_has_codes(encoding))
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
  if (!embq_has_codes(encoding)) {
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
                       floats bias, floats inverse_scale, uint8_t *target, int64_t ahead_bytes) {
  const int64_t vector_bytes = (int64_t)LANES * embq_float_bytes(dtype);
  for (; dim >= LANES; dim -= LANES, values += vector_bytes, target += element_bytes(encoding, 1)) {
    embq_prefetch(values, ahead_bytes); /* the next block arrives while this one is encoded */
    encode_vector(encoding, load_floats(values, dtype, LANES), LANES, bias, inverse_scale, target);
  }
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

INLINE int64_t quantize_as(embq_encoding encoding, embq_dtype dtype, const embq_view *values,
                           const embq_observed *ranges, const embq_row_map *target, int64_t begin,
                           int64_t end) {
  enum { BLOCK_VALUES = 4096 }; /* wide rows go fewer at a time, to stay in the first-level cache */
  const int32_t dim = target->shape.dim;
  const int64_t block_rows = embq_max(1, embq_min(LANES, BLOCK_VALUES / dim));
  const int64_t ahead_bytes = block_rows * values->row_stride_bytes;
  for (int64_t first = begin; first < end; first += block_rows) {
    const int rows = (int)embq_min(block_rows, end - first);
    ints least = {0};
    ints greatest = {0};
    for (int row = 0; row < rows; row++) {
      embq_range range = row_range(embq_view_row(values, first + row), dtype, dim);
      if (ranges)
        range = embq_choose_range(range, ranges[first + row]);
      least[row] = range.least_key;
      greatest[row] = range.greatest_key;
    }
    const block_quantizers block =
        fit_quantizers(encoding, (floats)order_keys(least), (floats)order_keys(greatest));
    for (int row = 0; row < rows; row++) {
      if (!block.holds[row])
        return first + row;
      uint8_t *codes = embq_map_codes(target, first + row);
      encode_row(encoding, embq_view_row(values, first + row), dtype, dim, splat(block.bias[row]),
                 splat(block.inverse_scale[row]), codes, ahead_bytes);
      store_params(encoding, block.scale[row], block.bias[row], codes + target->shape.code_bytes);
    }
  }
  return EMBQ_NO_BAD_ROW;
}

INLINE int64_t quantize_format(embq_encoding encoding, const embq_view *values,
                               const embq_observed *ranges, const embq_row_map *target,
                               int64_t begin, int64_t end) {
  if (values->dtype == EMBQ_DTYPE_F32)
    return quantize_as(encoding, EMBQ_DTYPE_F32, values, ranges, target, begin, end);
  if (values->dtype == EMBQ_DTYPE_F16)
    return quantize_as(encoding, EMBQ_DTYPE_F16, values, ranges, target, begin, end);
  return quantize_as(encoding, EMBQ_DTYPE_BF16, values, ranges, target, begin, end);
}

static int64_t quantize(const embq_view *values, const embq_observed *ranges,
                        const embq_row_map *target, int64_t begin, int64_t end) {
  switch (target->shape.format) {
#define QUANTIZE_CASE(format, name, ...)                                                           \
  case format:                                                                                     \
    return quantize_format((embq_encoding){__VA_ARGS__}, values, ranges, target, begin, end);
    EMBQ_FOR_EACH_FORMAT(QUANTIZE_CASE)
  }
  __builtin_unreachable();
}

#endif
