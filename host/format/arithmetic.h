/* The arithmetic of docs/formats.md, one fp32 operation at a time, for the host and the GPU. */
#ifndef EMBQ_FORMAT_ARITHMETIC_H
#define EMBQ_FORMAT_ARITHMETIC_H

#include "embq/lookup.h"
#include "host/format/formats.h"
#include "host/format/trellis.h"

/* Keeps int8's division finite on a constant row. PyTorch's CPU quantizer uses the same. */
#define EMBQ_INT8_EPSILON 1e-8F

typedef struct embq_params {
  float scale;
  float bias;
} embq_params;

typedef struct embq_quantizer {
  embq_params params; /* already rounded to their stored type */
  float inverse_scale;
  float top;
} embq_quantizer;

/* The least and the greatest of some values, as order keys. */
typedef struct embq_range {
  int32_t least_key;
  int32_t greatest_key;
} embq_range;

EMBQ_SCALAR embq_range embq_empty_range(void) {
  const embq_range range = {INT32_MAX, INT32_MIN};
  return range;
}

EMBQ_SCALAR embq_range embq_extend_range(embq_range range, float value) {
  const int32_t key = embq_order_key(value);
  range.least_key = key < range.least_key ? key : range.least_key;
  range.greatest_key = key > range.greatest_key ? key : range.greatest_key;
  return range;
}

EMBQ_SCALAR embq_quantizer embq_minmax_quantizer(embq_encoding encoding, float least,
                                                 float greatest) {
  embq_quantizer quantizer;
  quantizer.top = (float)embq_top_code(encoding);
  if (encoding.param_dtype == EMBQ_DTYPE_F32) {
    const float range = greatest - least;
    quantizer.params.bias = least;
    quantizer.params.scale = range / quantizer.top;
    quantizer.inverse_scale = quantizer.top / (range + EMBQ_INT8_EPSILON);
  } else {
    quantizer.params.bias = embq_round_to(least, EMBQ_DTYPE_F16);
    const float range = greatest - quantizer.params.bias;
    const float scale = embq_round_to(range / quantizer.top, EMBQ_DTYPE_F16);
    quantizer.params.scale = scale == 0 ? 1 : scale;
    quantizer.inverse_scale = 1 / quantizer.params.scale;
  }
  return quantizer;
}

/* Whether every code decodes to a finite number. A scale or bias that is not finite fails too. */
EMBQ_SCALAR bool embq_params_are_finite(embq_encoding encoding, embq_params params) {
  return embq_is_finite(fmaf(params.scale, (float)embq_top_code(encoding), params.bias));
}

/* Chooses a row's quantizer, and returns whether the format can hold the row. It and embq_encode
 * are not for the trellis formats, which trellis_search.h encodes. */
EMBQ_SCALAR bool embq_fit_quantizer(embq_encoding encoding, embq_range range,
                                    embq_quantizer *quantizer) {
  const float least = embq_from_order_key(range.least_key);
  const float greatest = embq_from_order_key(range.greatest_key);
  if (embq_is_float(encoding)) {
    memset(quantizer, 0, sizeof *quantizer);
    return embq_is_finite(embq_round_to(least, encoding.stored_dtype)) &&
           embq_is_finite(embq_round_to(greatest, encoding.stored_dtype));
  }
  *quantizer = embq_minmax_quantizer(encoding, least, greatest);
  return embq_params_are_finite(encoding, quantizer->params); /* as they are not if an end is not */
}

/* A value's code, or its bits in a float format. */
EMBQ_SCALAR uint32_t embq_encode(embq_encoding encoding, embq_quantizer quantizer, float value) {
  if (embq_is_float(encoding))
    return embq_narrow(value, encoding.stored_dtype);
  const float steps = (value - quantizer.params.bias) * quantizer.inverse_scale;
  const float above_zero = steps > 0 ? steps : 0;
  const float clamped = above_zero < quantizer.top ? above_zero : quantizer.top;
  /* Adding 2^23 rounds to the nearest integer, ties to even, and leaves it in the low bits. */
  return embq_f32_to_bits(clamped + 8388608.0F) & 0xffU;
}

EMBQ_SCALAR embq_params embq_trellis_params(const embq_row_shape *shape, const uint8_t *row) {
  const embq_params params = {
      embq_trellis_scale(embq_load_word(row + shape->row_bytes - EMBQ_WORD_BYTES)), 0};
  return params;
}

/* `element` is a code, a trellis format's window, or the bits of a float format's value. */
EMBQ_SCALAR float embq_decode(embq_encoding encoding, embq_params params, uint32_t element) {
  if (embq_is_trellis(encoding))
    return params.scale * embq_trellis_levels(encoding.bits)[element];
  return embq_is_affine(encoding) ? fmaf(params.scale, (float)element, params.bias)
                                  : embq_widen(element, encoding.stored_dtype);
}

EMBQ_SCALAR float embq_pool_start(embq_pooling pooling) {
  return embq_f32_from_bits(pooling == EMBQ_POOLING_MAX ? EMBQ_F32_SIGN | EMBQ_F32_INFINITY : 0);
}

/* The bias joins a sum row by row: adding the biases apart would be faster, but changes the bits
 * and loses accuracy on long bags. */
EMBQ_SCALAR float embq_pool_step(embq_pooling pooling, embq_encoding encoding, embq_params params,
                                 uint32_t element, float weight, float pooled) {
  if (pooling == EMBQ_POOLING_MAX)
    return embq_ordered_max(pooled, embq_decode(encoding, params, element));
  if (embq_is_trellis(encoding))
    return fmaf(weight * params.scale, embq_trellis_levels(encoding.bits)[element], pooled);
  return embq_is_affine(encoding)
             ? fmaf(weight * params.scale, (float)element, pooled + weight * params.bias)
             : fmaf(weight, embq_widen(element, encoding.stored_dtype), pooled);
}

EMBQ_SCALAR float embq_pool_finish(embq_pooling pooling, float pooled, int32_t counted) {
  if (counted == 0)
    return 0;
  return pooling == EMBQ_POOLING_MEAN ? pooled / (float)counted : pooled;
}

#endif
