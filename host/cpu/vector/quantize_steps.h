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

/* Of the values' own bits, as signed and unsigned numbers. That takes three operations a vector,
 * where making keys first would take five. */
typedef struct lane_extremes {
  ints least;
  ints greatest;
  words greatest_unsigned;
} lane_extremes;

INLINE lane_extremes extremes_of(floats values) {
  return (lane_extremes){(ints)values, (ints)values, (words)values};
}

INLINE lane_extremes join_extremes(lane_extremes a, lane_extremes b) {
  return (lane_extremes){int_min(a.least, b.least), int_max(a.greatest, b.greatest),
                         word_max(a.greatest_unsigned, b.greatest_unsigned)};
}

/* The least bits are the least value's if none is negative, and the greatest value's if all are. */
INLINE lane_ranges keys_of(lane_extremes bits) {
  return (lane_ranges){int_min(order_keys(bits.least), order_keys((ints)bits.greatest_unsigned)),
                       int_max(order_keys(bits.least), order_keys(bits.greatest))};
}

INLINE lane_extremes scan_row(const uint8_t *values, embq_dtype dtype, int32_t dim) {
  if (dim < LANES)
    return extremes_of(
        keep_first(load_floats(values, dtype, dim), dim, splat(embq_load_float(values, 0, dtype))));
  /* The last vector goes first, and may overlap the one before it. */
  const int64_t value_bytes = embq_float_bytes(dtype);
  lane_extremes found =
      extremes_of(load_floats(values + (dim - LANES) * value_bytes, dtype, LANES));
  _Pragma("GCC unroll 4") for (int64_t column = 0; column < dim - LANES; column += LANES) {
    found =
        join_extremes(found, extremes_of(load_floats(values + column * value_bytes, dtype, LANES)));
  }
  return found;
}

INLINE lane_extremes every_other_of(lane_extremes a, lane_extremes b, bool odd) {
  return (lane_extremes){
      every_other(a.least, b.least, odd), every_other(a.greatest, b.greatest, odd),
      (words)every_other((ints)a.greatest_unsigned, (ints)b.greatest_unsigned, odd)};
}

/* Gives row `i`'s range in lane `i`. Halving rows in pairs is far cheaper than one at a time. */
INLINE lane_ranges fold_rows(lane_extremes rows[LANES]) {
  UNROLLED for (int count = LANES / 2; count > 0; count /= 2) {
    UNROLLED for (int64_t at = 0; at < count; at++) {
      rows[at] = join_extremes(every_other_of(rows[2 * at], rows[2 * at + 1], false),
                               every_other_of(rows[2 * at], rows[2 * at + 1], true));
    }
  }
  return keys_of(rows[0]);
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
  store_some_codes(target, steps, count, encoding.bits);
}

INLINE void encode_row(embq_encoding encoding, const uint8_t *values, embq_dtype dtype, int32_t dim,
                       floats bias, floats inverse_scale, uint8_t *target) {
  const int64_t vector_bytes = (int64_t)LANES * embq_float_bytes(dtype);
  for (; embq_is_affine(encoding) && dim >= 4 * LANES;
       dim -= 4 * LANES, values += 4 * vector_bytes, target += element_bytes(encoding, 4)) {
    floats steps[4];
    UNROLLED for (int vector = 0; vector < 4; vector++) {
      const uint8_t *at = values + vector * vector_bytes;
      steps[vector] = quick_min(splat((float)embq_top_code(encoding)),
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
  const float pair[2] = {scale, bias};
  if (encoding.param_dtype == EMBQ_DTYPE_F32)
    memcpy(at, pair, sizeof pair);
  else if (encoding.param_dtype == EMBQ_DTYPE_F16)
    store_half_params(at, scale, bias);
}

/* From the first row to the start of a half of a row, which may lie past the last. */
INLINE int64_t half_row_offset(const embq_view *values, int64_t row_bytes, uint64_t half) {
  return (int64_t)(half / 2 * (uint64_t)values->row_stride_bytes + half % 2 * (row_bytes / 2));
}

/* The processor fetches the rest of a long one by itself. */
INLINE void prefetch_half_row(const uint8_t *start, int64_t row_bytes) {
  enum { MOST_BYTES = 2048 };
  const int64_t bytes = embq_min(row_bytes / 2, MOST_BYTES);
  _Pragma("GCC unroll 4") for (int64_t byte = 0; byte < bytes; byte += EMBQ_CACHE_LINE_BYTES) {
    embq_prefetch(start, byte, true);
  }
}

#endif
