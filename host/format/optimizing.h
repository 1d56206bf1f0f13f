/* The arithmetic of docs/optimizers.md, one fp32 operation at a time, for the host and the GPU. */
#ifndef EMBQ_FORMAT_OPTIMIZING_H
#define EMBQ_FORMAT_OPTIMIZING_H

#include "host/base/splitmix.h"
#include "host/format/observing.h"

enum {
  EMBQ_CHUNK_USES = 256,
  EMBQ_SQUARE_CHAINS = 8,
  EMBQ_DRAWN_COLUMNS = 4, /* that share one output of the random stream */
  /* With 256 parts, a byte could not reach half a step, and small updates would stick there. */
  EMBQ_REMAINDER_PARTS = 254,
  EMBQ_MOST_REMAINDER = 127,
  EMBQ_REMAINDER_ZERO = 128 /* outside an optimizer, a remainder's bytes are this much greater */
};

#define EMBQ_MOST_STEPS (INT64_MAX / 2)

/* The step whose stream a random fill takes. */
#define EMBQ_FILL_STEP UINT64_MAX

/* SplitMix64's outputs from `key`, of which the first has index 0. */
EMBQ_SCALAR uint64_t embq_draw(uint64_t key, uint32_t index) {
  uint64_t bits = key + (index + UINT64_C(1)) * EMBQ_SPLITMIX_STEP;
  return EMBQ_MIX_BITS(bits);
}

EMBQ_SCALAR uint64_t embq_step_key(uint64_t seed, uint64_t step) {
  return embq_draw(embq_draw(seed, 0) ^ step, 0);
}

EMBQ_SCALAR uint64_t embq_row_key(uint64_t step_key, int64_t row) {
  return embq_draw(step_key ^ (uint64_t)row, 0);
}

/* The 16 random bits of `column`, and above them those of the next three. */
EMBQ_SCALAR uint64_t embq_draw_columns(uint64_t row_key, uint32_t column) {
  const uint64_t first = embq_draw(row_key, column / EMBQ_DRAWN_COLUMNS);
  const uint32_t shift = column % EMBQ_DRAWN_COLUMNS * 16;
  return shift == 0
             ? first
             : first >> shift | embq_draw(row_key, column / EMBQ_DRAWN_COLUMNS + 1) << (64 - shift);
}

/* A random fill's value, which takes the top 24 bits of one half of an output. */
EMBQ_SCALAR float embq_draw_value(uint64_t row_key, uint32_t column, float least, float greatest) {
  const uint32_t bits = (uint32_t)(embq_draw(row_key, column / 2) >> column % 2 * 32);
  const float value = fmaf((float)(bits >> 8) * 0x1p-24F, greatest - least, least);
  return value < greatest ? value : greatest;
}

EMBQ_SCALAR float embq_add_chains(const float chains[EMBQ_SQUARE_CHAINS]) {
  return ((chains[0] + chains[1]) + (chains[2] + chains[3])) +
         ((chains[4] + chains[5]) + (chains[6] + chains[7]));
}

EMBQ_SCALAR float embq_next_sum(float sum_of_squares, float squares, int32_t dim) {
  return sum_of_squares + squares / (float)dim;
}

EMBQ_SCALAR float embq_adagrad_rate(float learning_rate, float sum_of_squares, float eps) {
  return learning_rate / (sqrtf(sum_of_squares) + eps);
}

/* For Adagrad, `rate` is the row's own. */
EMBQ_SCALAR float embq_descend(bool is_adagrad, float rate, float gradient, float value) {
  return is_adagrad ? value - rate * gradient : fmaf(-rate, gradient, value);
}

EMBQ_SCALAR float embq_remainder_unit(embq_params params) {
  return params.scale / (float)EMBQ_REMAINDER_PARTS;
}

EMBQ_SCALAR float embq_remainder_gain(embq_params params) {
  return params.scale == 0 ? 0 : (float)EMBQ_REMAINDER_PARTS / params.scale;
}

/* As embq_fit_quantizer. Rounding at random may go up, so a float must not pass the largest. */
EMBQ_SCALAR bool embq_fit_trained_row(embq_encoding encoding, embq_range range,
                                      embq_quantizer *quantizer) {
  if (!embq_is_float(encoding))
    return embq_fit_quantizer(encoding, range, quantizer);
  const int32_t largest = encoding.stored_dtype == EMBQ_DTYPE_F16    ? 0x477fe000
                          : encoding.stored_dtype == EMBQ_DTYPE_BF16 ? 0x7f7f0000
                                                                     : 0x7f7fffff;
  memset(quantizer, 0, sizeof *quantizer);
  return range.least_key >= ~largest && range.greatest_key <= largest;
}

/* `steps` is small, and `random` has 16 bits. */
EMBQ_SCALAR float embq_round_at_random(float steps, uint32_t random) {
  const float below = floorf(steps);
  return below + ((steps - below) * 65536 > (float)random + 0.5F ? 1.0F : 0.0F);
}

/* The bits of the distance between the fp16 numbers around a value. */
EMBQ_SCALAR uint32_t embq_f16_step_bits(float value) {
  const uint32_t exponent = embq_f32_to_bits(value) & EMBQ_F32_INFINITY;
  return (exponent > 0x38800000U ? exponent : 0x38800000U) - (10U << 23);
}

/* The fp16 number below or above a value, as a float. */
EMBQ_SCALAR float embq_f16_neighbour(float value, uint32_t random) {
  const uint32_t step = embq_f16_step_bits(value);
  const float steps = value * embq_f32_from_bits((254U << 23) - step);
  return embq_round_at_random(steps, random) * embq_f32_from_bits(step);
}

/* As embq_encode, for a row that keeps no remainder. */
EMBQ_SCALAR uint32_t embq_encode_at_random(embq_encoding encoding, embq_quantizer quantizer,
                                           float value, uint32_t random) {
  if (encoding.stored_dtype == EMBQ_DTYPE_F32)
    return embq_f32_to_bits(value);
  if (encoding.stored_dtype == EMBQ_DTYPE_BF16)
    return (embq_f32_to_bits(value) + random) >> 16;
  if (encoding.stored_dtype == EMBQ_DTYPE_F16)
    return embq_f32_to_f16(embq_f16_neighbour(value, random));
  const float steps = (value - quantizer.params.bias) * quantizer.inverse_scale;
  const float above_zero = steps > 0 ? steps : 0;
  return (uint32_t)embq_round_at_random(above_zero < quantizer.top ? above_zero : quantizer.top,
                                        random);
}

/* `lost` is a value less what its code decodes to. A tiny scale's gain is infinite. */
EMBQ_SCALAR int32_t embq_encode_remainder(float lost, float gain, uint32_t random) {
  const float most = (float)EMBQ_MOST_REMAINDER;
  const float parts = lost == 0 ? 0 : lost * gain;
  const float above = parts > -most ? parts : -most;
  return (int32_t)embq_round_at_random(above < most ? above : most, random);
}

#endif
