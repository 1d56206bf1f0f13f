#include "tests/support/oracle.h"

#include "tests/support/expect.h"
#include "tests/support/oracle_trellis.h"

#include <math.h>

typedef struct oracle_format {
  int bits;
  bool has_codes;
  embq_dtype float_type; /* of the scale and bias, or of a float format's values; else NONE */
} oracle_format;

/* As docs/formats.md has them, and not as the library does. */
static oracle_format facts_of(embq_format format) {
  static const oracle_format formats[] = {
      [EMBQ_FORMAT_INT8] = {8, true, EMBQ_DTYPE_F32},
      [EMBQ_FORMAT_INT8H] = {8, true, EMBQ_DTYPE_F16},
      [EMBQ_FORMAT_INT4] = {4, true, EMBQ_DTYPE_F16},
      [EMBQ_FORMAT_INT2] = {2, true, EMBQ_DTYPE_F16},
      [EMBQ_FORMAT_FP16] = {16, false, EMBQ_DTYPE_F16},
      [EMBQ_FORMAT_BF16] = {16, false, EMBQ_DTYPE_BF16},
      [EMBQ_FORMAT_FP32] = {32, false, EMBQ_DTYPE_F32},
      [EMBQ_FORMAT_TQ4] = {4, false, EMBQ_DTYPE_NONE},
      [EMBQ_FORMAT_TQ2] = {2, false, EMBQ_DTYPE_NONE},
  };
  const bool is_known = (int)format < EMBQ_COUNT_OF(formats);
  if (!is_known)
    cr_assert(false, "the oracle does not know %s", embq_format_name(format));
  return formats[is_known ? format : 0];
}

bool oracle_has_codes(embq_format format) {
  return facts_of(format).has_codes;
}

embq_dtype oracle_float_type(embq_format format) {
  return facts_of(format).float_type;
}

static int64_t width(embq_dtype dtype) {
  return dtype == EMBQ_DTYPE_F32 ? 4 : 2;
}

bool oracle_is_trellis(embq_format format) {
  return oracle_float_type(format) == EMBQ_DTYPE_NONE;
}

int oracle_bits(embq_format format) {
  return facts_of(format).bits;
}

int64_t oracle_code_bytes(embq_format format, int64_t dim) {
  return oracle_is_trellis(format) ? oracle_trellis_bytes(oracle_bits(format), dim)
                                   : (dim * oracle_bits(format) + 7) / 8;
}

int64_t oracle_row_bytes(embq_format format, int64_t dim) {
  return oracle_code_bytes(format, dim) +
         (oracle_has_codes(format) ? 2 * width(oracle_float_type(format)) : 0);
}

float oracle_round(float value, embq_dtype dtype) {
  if (dtype == EMBQ_DTYPE_F32 || !isfinite(value) || value == 0)
    return value;
  const bool is_f16 = dtype == EMBQ_DTYPE_F16;
  const int exponent = (int)fmax(ilogbf(value), is_f16 ? -14 : -126);
  const double last_place = ldexp(1, exponent - (is_f16 ? 10 : 7));
  const double rounded = nearbyint(value / last_place) * last_place;
  return fabs(rounded) >= ldexp(1, is_f16 ? 16 : 128) ? copysignf(INFINITY, value) : (float)rounded;
}

static void put(uint8_t *at, float value, embq_dtype dtype) {
  value = oracle_round(value, dtype);
  if (dtype != EMBQ_DTYPE_F16) {
    memcpy(at, (const char *)&value + 4 - width(dtype), (size_t)width(dtype));
    return;
  }
  int bits = isnan(value) ? 0x7e00 : 0x7c00;
  if (isfinite(value)) {
    const int exponent = value == 0 ? -14 : (int)fmax(ilogbf(value), -14);
    bits = (exponent + 14) * 1024 + (int)ldexpf(fabsf(value), 10 - exponent);
  }
  at[0] = (uint8_t)(bits % 256);
  at[1] = (uint8_t)(bits / 256 + (signbit(value) ? 128 : 0));
}

static float get(const uint8_t *at, embq_dtype dtype) {
  float value = 0;
  if (dtype != EMBQ_DTYPE_F16) {
    memcpy((char *)&value + 4 - width(dtype), at, (size_t)width(dtype));
    return value;
  }
  const int exponent = at[1] / 4 % 32;
  const int fraction = at[1] % 4 * 256 + at[0];
  if (exponent == 31)
    value = fraction ? NAN : INFINITY;
  else
    value =
        exponent ? ldexpf((float)(1024 + fraction), exponent - 25) : ldexpf((float)fraction, -24);
  return at[1] >= 128 ? -value : value;
}

void *oracle_narrow(const float *values, int64_t count, embq_dtype dtype) {
  uint8_t *elements = temporary(count * width(dtype));
  for (int64_t index = 0; index < count; index++)
    put(elements + index * width(dtype), values[index], dtype);
  return elements;
}

float *oracle_widen(const void *elements, int64_t count, embq_dtype dtype) {
  float *values = temporary(count * 4);
  for (int64_t index = 0; index < count; index++)
    values[index] = get((const uint8_t *)elements + index * width(dtype), dtype);
  return values;
}

float oracle_greater(float a, float b) {
  return a > b || (a == b && !signbit(a)) ? a : b;
}

void oracle_pack(embq_format format, const uint8_t *codes, int64_t dim, float scale, float bias,
                 uint8_t *row) {
  const int bits = oracle_bits(format);
  for (int64_t column = 0; column < dim; column++)
    row[column * bits / 8] |= (uint8_t)(codes[column] << (column * bits % 8));
  uint8_t *params = row + oracle_code_bytes(format, dim);
  put(params, scale, oracle_float_type(format));
  put(params + width(oracle_float_type(format)), bias, oracle_float_type(format));
}

float *oracle_ranges(const float *values, int64_t rows, int64_t dim) {
  float *ranges = temporary(8 * rows);
  for (float *ends = ranges; ends < ranges + 2 * rows; ends += 2, values += dim) {
    ends[0] = ends[1] = values[0];
    for (int64_t column = 0; column < dim; column++) {
      ends[0] = -oracle_greater(-ends[0], -values[column]);
      ends[1] = oracle_greater(ends[1], values[column]);
    }
  }
  return ranges;
}

static void quantize_row(embq_format format, const float *values, const float *ends, int64_t dim,
                         uint8_t *codes, uint8_t *row, uint8_t *mask) {
  const float least = ends[0];
  const float greatest = ends[1];
  const float top = (float)((1 << oracle_bits(format)) - 1);
  const float bias = oracle_round(least, oracle_float_type(format));
  const float range = greatest - bias;
  float scale = range / top;
  float inverse = top / (range + 1e-8F);
  if (oracle_float_type(format) != EMBQ_DTYPE_F32) {
    scale = oracle_round(range == 0 ? 1 : scale, EMBQ_DTYPE_F16);
    scale = scale == 0 ? 1 : scale;
    inverse = 1 / scale;
  }
  for (int64_t column = 0; column < dim; column++) {
    const float code = nearbyintf((values[column] - bias) * inverse);
    codes[column] = (uint8_t)fminf(fmaxf(code, 0), top);
    if (mask)
      mask[column] = code >= 0 && code <= top;
  }
  oracle_pack(format, codes, dim, scale, bias, row);
}

static uint8_t *encode_trellis_rows(embq_format format, const float *values, int64_t rows,
                                    int64_t dim) {
  const int64_t row_bytes = oracle_row_bytes(format, dim);
  uint8_t *packed = temporary(rows * row_bytes);
  for (int64_t row = 0; row < rows; row++)
    oracle_trellis_encode(oracle_bits(format), values + row * dim, dim, packed + row * row_bytes);
  return packed;
}

uint8_t *oracle_quantize_within(embq_format format, const float *values, const float *ranges,
                                int64_t rows, int64_t dim, uint8_t *mask) {
  if (mask)
    memset(mask, 1, (size_t)(rows * dim));
  if (oracle_is_trellis(format))
    return encode_trellis_rows(format, values, rows, dim);
  if (!oracle_has_codes(format))
    return oracle_narrow(values, rows * dim, oracle_float_type(format));
  const int64_t row_bytes = oracle_row_bytes(format, dim);
  const float *own = oracle_ranges(values, rows, dim);
  uint8_t *packed = temporary(rows * row_bytes);
  uint8_t *codes = temporary(dim);
  for (int64_t row = 0; row < rows; row++) {
    const bool is_observed = ranges && ranges[2 * row] <= ranges[2 * row + 1];
    quantize_row(format, values + row * dim, (is_observed ? ranges : own) + 2 * row, dim, codes,
                 packed + row * row_bytes, mask ? mask + row * dim : NULL);
  }
  return packed;
}

uint8_t *oracle_quantize(embq_format format, const float *values, int64_t rows, int64_t dim) {
  return oracle_quantize_within(format, values, NULL, rows, dim, NULL);
}

static float element(embq_format format, const uint8_t *row, int64_t column) {
  const int bits = oracle_bits(format);
  if (oracle_is_trellis(format))
    return oracle_trellis_level(bits, row, column);
  const uint8_t *at = row + column * bits / 8;
  return oracle_has_codes(format) ? (float)((*at >> (column * bits % 8)) % (1 << bits))
                                  : get(at, oracle_float_type(format));
}

/* `which` is 0 for the scale and 1 for the bias. A float format's scale is 1. */
static float parameter(embq_format format, const uint8_t *row, int64_t dim, int which) {
  const embq_dtype dtype = oracle_float_type(format);
  if (oracle_is_trellis(format))
    return oracle_trellis_scale(oracle_bits(format), row, dim);
  return oracle_has_codes(format)
             ? get(row + oracle_code_bytes(format, dim) + which * width(dtype), dtype)
             : 1;
}

float *oracle_decode(embq_format format, const uint8_t *packed, int64_t rows, int64_t dim) {
  float *values = temporary(rows * dim * 4);
  for (int64_t index = 0; index < rows; index++) {
    const uint8_t *row = packed + index * oracle_row_bytes(format, dim);
    const float scale = parameter(format, row, dim, 0);
    const float bias = parameter(format, row, dim, 1);
    for (int64_t column = 0; column < dim; column++) {
      const float stored = element(format, row, column);
      values[index * dim + column] =
          oracle_has_codes(format) ? fmaf(scale, stored, bias) : scale * stored;
    }
  }
  return values;
}

void oracle_add_row(embq_format format, const uint8_t *row, int64_t dim, float weight,
                    float *sums) {
  const float scale = parameter(format, row, dim, 0);
  const float bias = parameter(format, row, dim, 1);
  for (int64_t column = 0; column < dim; column++) {
    const float stored = element(format, row, column);
    sums[column] = oracle_has_codes(format)
                       ? fmaf(weight * scale, stored, sums[column] + weight * bias)
                       : fmaf(weight * scale, stored, sums[column]);
  }
}
