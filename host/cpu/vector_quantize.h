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

static embq_range range_of_row(const uint8_t *values, embq_dtype dtype, int32_t dim) {
  const lane_ranges lanes = dtype == EMBQ_DTYPE_F32 ? scan_row(values, EMBQ_DTYPE_F32, dim)
                                                    : scan_row(values, dtype, dim);
  return (embq_range){least_lane(lanes.least), greatest_lane(lanes.greatest)};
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
                       floats bias, floats inverse_scale, uint8_t *target) {
  const int64_t vector_bytes = (int64_t)LANES * embq_float_bytes(dtype);
  for (; embq_has_codes(encoding) && dim >= 4 * LANES;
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

/* The view and the map are copies, which stores cannot seem to change. */
INLINE int64_t quantize_as(embq_encoding encoding, embq_dtype dtype, int32_t dim, embq_view values,
                           const embq_observed *ranges, embq_row_map target, int64_t begin,
                           int64_t end) {
  enum { BLOCK_VALUES = 4096 }; /* wide rows go fewer at a time, to stay in the first-level cache */
  const int64_t block_rows = embq_max(1, embq_min(LANES, BLOCK_VALUES / dim));
  const int64_t rows_ahead = embq_max(block_rows, BLOCK_VALUES / dim);
  const int64_t row_bytes = (int64_t)dim * embq_float_bytes(dtype);
  for (int64_t first = begin; first < end; first += block_rows) {
    const int rows = (int)embq_min(block_rows, end - first);
    /* Half of a later block arrives during each pass, so that memory is never idle. */
    const int64_t first_half = 2 * (first + rows_ahead);
    lane_ranges scanned[LANES];
    for (int row = 0; row < LANES; row++) {
      if (row < rows)
        prefetch_half_row(&values, row_bytes, first_half + row);
      scanned[row] =
          row < rows ? scan_row(embq_view_row(&values, first + row), dtype, dim) : scanned[0];
    }
    lane_ranges keys = fold_rows(scanned);
    for (int row = 0; ranges && row < rows; row++) {
      const embq_range own = {keys.least[row], keys.greatest[row]};
      const embq_range range = embq_choose_range(own, ranges[first + row]);
      keys.least[row] = range.least_key;
      keys.greatest[row] = range.greatest_key;
    }
    const block_quantizers block =
        fit_quantizers(encoding, (floats)order_keys(keys.least), (floats)order_keys(keys.greatest));
    for (int row = 0; row < rows; row++) {
      if (!block.holds[row])
        return first + row;
      prefetch_half_row(&values, row_bytes, first_half + rows + row);
      uint8_t *codes = embq_map_codes(&target, first + row);
      encode_row(encoding, embq_view_row(&values, first + row), dtype, dim, splat(block.bias[row]),
                 splat(block.inverse_scale[row]), codes);
      store_params(encoding, block.scale[row], block.bias[row], codes + target.shape.code_bytes);
    }
  }
  return EMBQ_NO_BAD_ROW;
}

INLINE int64_t quantize_format(embq_encoding encoding, const embq_view *values,
                               const embq_observed *ranges, const embq_row_map *target,
                               int64_t begin, int64_t end) {
#define QUANTIZE_AS(dtype, dim)                                                                    \
  quantize_as(encoding, dtype, dim, *values, ranges, *target, begin, end)
  const int32_t dim = target->shape.dim;
  if (values->dtype == EMBQ_DTYPE_F16)
    return QUANTIZE_AS(EMBQ_DTYPE_F16, dim);
  if (values->dtype == EMBQ_DTYPE_BF16)
    return QUANTIZE_AS(EMBQ_DTYPE_BF16, dim);
  /* In rows this short, loops cost as much as the arithmetic. */
  if (embq_has_codes(encoding) && dim == 32)
    return QUANTIZE_AS(EMBQ_DTYPE_F32, 32);
  if (embq_has_codes(encoding) && dim == 64)
    return QUANTIZE_AS(EMBQ_DTYPE_F32, 64);
  return QUANTIZE_AS(EMBQ_DTYPE_F32, dim);
#undef QUANTIZE_AS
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
