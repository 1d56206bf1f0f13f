#include "tests/support/oracle_step.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/* SplitMix64's output number `index`, from 0. */
static uint64_t output_of(uint64_t state, int64_t index) {
  state += 0x9e3779b97f4a7c15 * (uint64_t)(index + 1);
  state = (state ^ state >> 30) * 0xbf58476d1ce4e5b9;
  state = (state ^ state >> 27) * 0x94d049bb133111eb;
  return state ^ state >> 31;
}

static uint64_t key_of_row(uint64_t seed, int64_t step, int64_t row) {
  return output_of(output_of(output_of(seed, 0) ^ (uint64_t)step, 0) ^ (uint64_t)row, 0);
}

static float rounded(float steps, unsigned random) {
  return floorf(steps) + (float)((steps - floorf(steps)) * 65536.0 > random + 0.5);
}

oracle_trained oracle_begin_training(const test_table *table, int64_t remainder_rows,
                                     uint64_t seed) {
  const int64_t bytes = table->rows * oracle_row_bytes(table->format, table->dim);
  const int64_t elements = table->rows * table->dim;
  return (oracle_trained){table->format,
                          table->rows,
                          table->dim,
                          memcpy(temporary(bytes), table->packed, (size_t)bytes),
                          temporary(table->rows * 4),
                          memset(temporary(elements), 128, (size_t)elements),
                          !oracle_has_codes(table->format) ? 0
                          : remainder_rows < 0             ? table->rows
                                                           : remainder_rows,
                          seed};
}

static uint8_t *row_of(const oracle_trained *table, int64_t row) {
  return table->packed + row * oracle_row_bytes(table->format, table->dim);
}

static float scale_of(const oracle_trained *table, int64_t row) {
  uint64_t aligned = 0;
  const int64_t codes = oracle_code_bytes(table->format, table->dim);
  memcpy(&aligned, row_of(table, row) + codes,
         (size_t)(oracle_row_bytes(table->format, table->dim) - codes));
  return *oracle_widen(&aligned, 1, oracle_float_type(table->format));
}

float *oracle_trained_values(const oracle_trained *table, int64_t row) {
  float *values = oracle_decode(table->format, row_of(table, row), 1, table->dim);
  const float unit = row < table->remainder_rows ? scale_of(table, row) / 254 : 0;
  for (int64_t column = 0; row < table->remainder_rows && column < table->dim; column++)
    values[column] =
        fmaf(unit, (float)(table->remainder[row * table->dim + column] - 128), values[column]);
  return values;
}

static bool store_floats(oracle_trained *table, int64_t row, float *values,
                         const unsigned *random) {
  const bool is_fp16 = table->format == EMBQ_FORMAT_FP16;
  const bool is_bf16 = table->format == EMBQ_FORMAT_BF16;
  for (int64_t column = 0; column < table->dim; column++) {
    float *value = &values[column];
    if (!(fabsf(*value) <= (is_fp16 ? 65504 : is_bf16 ? 0x1.fep127F : FLT_MAX)))
      return false;
    if (is_bf16) {
      uint32_t bits;
      memcpy(&bits, value, sizeof bits);
      bits = (bits + random[column]) & 0xffff0000;
      memcpy(value, &bits, sizeof bits);
    } else if (is_fp16) {
      const float step = ldexpf(1, ilogbf(fmaxf(fabsf(*value), 0x1p-14F)) - 10);
      *value = rounded(*value / step, random[column]) * step;
    }
  }
  memcpy(row_of(table, row), oracle_quantize(table->format, values, 1, table->dim),
         (size_t)oracle_row_bytes(table->format, table->dim));
  return true;
}

static void store_remainder(oracle_trained *table, int64_t row, const float *values,
                            const unsigned *random) {
  const float *decoded = oracle_decode(table->format, row_of(table, row), 1, table->dim);
  const float scale = scale_of(table, row);
  for (int64_t column = 0; column < table->dim; column++) {
    const float lost = values[column] - decoded[column];
    const float parts = scale == 0 || lost == 0 ? 0 : lost * (254 / scale);
    const float kept = isinf(parts) ? parts : rounded(parts, random[column]);
    table->remainder[row * table->dim + column] = (uint8_t)(fminf(fmaxf(kept, -127), 127) + 128);
  }
}

static bool store_codes(oracle_trained *table, int64_t row, const float *values,
                        const unsigned *random) {
  for (int64_t column = 0; column < table->dim; column++)
    if (!isfinite(values[column]))
      return false;
  const float *ends = oracle_ranges(values, 1, table->dim);
  const float top = (float)((1 << oracle_bits(table->format)) - 1);
  const embq_dtype dtype = oracle_float_type(table->format);
  const float bias = oracle_round(ends[0], dtype);
  float scale = oracle_round((ends[1] - bias) / top, dtype);
  scale = scale == 0 && dtype == EMBQ_DTYPE_F16 ? 1 : scale;
  const float inverse = dtype == EMBQ_DTYPE_F32 ? top / (ends[1] - bias + 1e-8F) : 1 / scale;
  if (!isfinite(fmaf(scale, top, bias)))
    return false;
  const int64_t bytes = oracle_row_bytes(table->format, table->dim);
  if (row < table->remainder_rows) {
    memcpy(row_of(table, row), oracle_quantize(table->format, values, 1, table->dim),
           (size_t)bytes);
    store_remainder(table, row, values, random);
    return true;
  }
  uint8_t *codes = temporary(table->dim);
  for (int64_t column = 0; column < table->dim; column++)
    codes[column] =
        (uint8_t)fminf(fmaxf(rounded((values[column] - bias) * inverse, random[column]), 0), top);
  oracle_pack(table->format, codes, table->dim, scale, bias,
              memset(row_of(table, row), 0, (size_t)bytes));
  return true;
}

static float add_uses(const oracle_use *const *uses, int64_t count, int64_t column) {
  float total = 0;
  float chunk = 0;
  for (int64_t at = 0; at < count; at++) {
    chunk = fmaf(uses[at]->weight, uses[at]->gradient[column], at % 256 ? chunk : 0);
    if (at % 256 == 255 || at == count - 1)
      total = at < 256 ? chunk : total + chunk;
  }
  return total;
}

static bool step_row(oracle_trained *table, const embq_optimizer_options *options, int64_t step,
                     const oracle_use *const *uses, int64_t count) {
  const int64_t row = uses[0]->row;
  float *values = oracle_trained_values(table, row);
  float *gradient = temporary(table->dim * 4);
  unsigned *random = temporary(table->dim * 4);
  float chains[8] = {0};
  for (int64_t column = 0; column < table->dim; column++) {
    gradient[column] = add_uses(uses, count, column);
    chains[column % 8] += gradient[column] * gradient[column];
    random[column] =
        output_of(key_of_row(table->seed, step, row), column / 4) >> column % 4 * 16 & 0xffff;
  }
  for (int width = 4; width > 0; width /= 2)
    for (int64_t at = 0; at < width; at++)
      chains[at] = chains[2 * at] + chains[2 * at + 1];
  const bool is_sgd = options->kind == EMBQ_OPTIMIZER_SGD;
  const float sum = is_sgd ? 0 : table->sums[row] + chains[0] / (float)table->dim;
  const float rate = options->learning_rate / (sqrtf(sum) + (options->eps ? options->eps : 1e-8F));
  for (int64_t column = 0; column < table->dim; column++)
    values[column] = is_sgd ? fmaf(-options->learning_rate, gradient[column], values[column])
                            : values[column] - rate * gradient[column];
  if (!isfinite(sum) ||
      !(oracle_has_codes(table->format) ? store_codes(table, row, values, random)
                                        : store_floats(table, row, values, random)))
    return false;
  table->sums[row] = sum;
  return true;
}

static int by_row_and_place(const void *left, const void *right) {
  const oracle_use *a = *(const oracle_use *const *)left;
  const oracle_use *b = *(const oracle_use *const *)right;
  return a->row != b->row ? (a->row > b->row) - (a->row < b->row) : (a > b) - (a < b);
}

int64_t oracle_step(oracle_trained *table, const embq_optimizer_options *options, int64_t step,
                    const oracle_use *uses, int64_t count) {
  const oracle_use **sorted = temporary(count * (int64_t)sizeof(void *));
  for (int64_t at = 0; at < count; at++)
    sorted[at] = &uses[at];
  qsort((void *)sorted, (size_t)count, sizeof(void *), by_row_and_place);
  int64_t kept = 0;
  for (int64_t first = 0, end = 0; first < count; first = end) {
    while (end < count && sorted[end]->row == sorted[first]->row)
      end++;
    kept += !step_row(table, options, step, sorted + first, end - first);
  }
  return kept;
}

float *oracle_random_values(const embq_random_options *options, int64_t rows, int64_t dim) {
  float *values = temporary(rows * dim * 4);
  for (int64_t at = 0; at < rows * dim; at++) {
    const uint64_t output = output_of(key_of_row(options->seed, -1, at / dim), at % dim / 2);
    const float share = ldexpf((float)(output >> (at % dim % 2 ? 40 : 8) & 0xffffff), -24);
    values[at] = fminf(fmaf(share, options->high - options->low, options->low), options->high);
  }
  return values;
}
