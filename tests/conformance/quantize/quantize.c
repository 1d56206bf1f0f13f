/* Quantizing and dequantizing in the caller's buffers. */
#include "tests/support/tables.h"

#include <float.h>
#include <math.h>

typedef struct matrix {
  const float *values;
  int64_t rows;
  int64_t dim;
  embq_dtype dtype; /* that it is given in; F32 by default */
  placement place;
} matrix;

static embq_status try_quantize(matrix source, embq_format format, uint8_t **packed) {
  const embq_dtype dtype = source.dtype ? source.dtype : EMBQ_DTYPE_F32;
  guarded values = guard_input(oracle_narrow(source.values, source.rows * source.dim, dtype), dtype,
                               source.rows, source.dim, source.place);
  guarded rows =
      guard_output(EMBQ_DTYPE_U8, source.rows, oracle_row_bytes(format, source.dim), source.place);
  const embq_quantize_options options = {sizeof options, format, .name = "users"};
  const embq_status status = embq_quantize(&values.view, &rows.view, &options, NULL);
  guard_release(&values);
  *packed = guard_release(&rows);
  return status;
}

static void expect_decoding(const uint8_t *packed, embq_format format, matrix shape) {
  const int64_t count = shape.rows * shape.dim;
  const embq_dtype dtype = shape.dtype ? shape.dtype : EMBQ_DTYPE_F32;
  guarded rows = guard_input(packed, EMBQ_DTYPE_U8, shape.rows, oracle_row_bytes(format, shape.dim),
                             shape.place);
  guarded values = guard_output(dtype, shape.rows, shape.dim, shape.place);
  OK(embq_dequantize(&rows.view, format, &values.view, NULL));
  SAME_BYTES(guard_release(&values),
             oracle_narrow(oracle_decode(format, packed, shape.rows, shape.dim), count, dtype),
             count * embq_dtype_bytes(dtype));
  guard_release(&rows);
}

/* Holds both directions to the oracle, and gives the rows. */
static uint8_t *round_trip(matrix source, embq_format format) {
  uint8_t *packed;
  OK(try_quantize(source, format, &packed));
  const int64_t count = source.rows * source.dim;
  const embq_dtype dtype = source.dtype ? source.dtype : EMBQ_DTYPE_F32;
  const float *given = oracle_widen(oracle_narrow(source.values, count, dtype), count, dtype);
  cr_assert(embq_row_bytes(format, source.dim) == oracle_row_bytes(format, source.dim));
  SAME_BYTES(packed, oracle_quantize(format, given, source.rows, source.dim),
             source.rows * oracle_row_bytes(format, source.dim));
  expect_decoding(packed, format, source);
  return packed;
}

CONFORMANCE(quantize_gives_the_bytes_that_pytorch_gives) {
  const matrix row = {.values = SAMPLE + 4, 1, 4};
  SAME_BYTES(round_trip(row, EMBQ_FORMAT_INT8), "\x00\x55\xaa\xff\xc1\xc0\x40\x3c\x00\x00\x20\x41",
             12);
  SAME_BYTES(round_trip(row, EMBQ_FORMAT_INT4), "\x50\xfa\x66\x32\x00\x49", 6);
}

CONFORMANCE(quantize_names_a_row_that_is_not_finite) {
  const float values[][8] = {{0, 1, 2, 3, 1, NAN, 2, 3},
                             {0, 1, 2, 3, 1, -NAN, 2, 3},
                             {0, 1, 2, 3, 1, INFINITY, 2, 3},
                             {0, 1, 2, 3, 1, -INFINITY, 2, 3}};
  uint8_t *packed;
  EACH_FORMAT(format) EACH_FLOAT_DTYPE(dtype) for (int kind = 0; kind < 4; kind++) {
    FAILS(try_quantize((matrix){.values = values[kind], 2, 4, dtype}, format, &packed),
          EMBQ_ERROR_VALUE, "'users'", "row 1 ", kind < 2 ? "NaN" : "infinity", "column 1");
  }
}

CONFORMANCE(quantize_names_a_row_whose_range_overflows) {
  const matrix row = {.values = (const float[]){-3e38F, 0, 1, 3e38F}, 1, 4};
  uint8_t *packed;
  EACH_INTEGER_FORMAT(format) {
    FAILS(try_quantize(row, format, &packed), EMBQ_ERROR_VALUE, "row 0 ", "bf16 would hold it");
  }
  round_trip(row, EMBQ_FORMAT_BF16);
  const matrix largest = {.values = (const float[]){-FLT_MAX, FLT_MAX}, 1, 2};
  FAILS(try_quantize(largest, EMBQ_FORMAT_BF16, &packed), EMBQ_ERROR_VALUE, "fp32 would hold it");
  round_trip(largest, EMBQ_FORMAT_FP32);
}

CONFORMANCE(quantize_suggests_int8_where_fp16_parameters_overflow) {
  const float values[][4] = {{70000, 70001, 70002, 70003}, {0, 1e6F, 5e5F, 2e6F}};
  uint8_t *packed;
  for (int index = 0; index < 2; index++) {
    const matrix row = {.values = values[index], 1, 4};
    FAILS(try_quantize(row, EMBQ_FORMAT_INT4, &packed), EMBQ_ERROR_VALUE, "int8 would hold it");
    FAILS(try_quantize(row, EMBQ_FORMAT_INT2, &packed), EMBQ_ERROR_VALUE, "int8 would hold it");
    FAILS(try_quantize(row, EMBQ_FORMAT_FP16, &packed), EMBQ_ERROR_VALUE, "bf16 would hold it");
    round_trip(row, EMBQ_FORMAT_INT8);
  }
}

CONFORMANCE(quantize_names_the_first_of_several_bad_rows) {
  enum { ROWS = 3000, DIM = 70 };
  float *values = random_values(&(embq_random){1}, ROWS, DIM);
  values[2999 * DIM + 1] = values[1501 * DIM + 3] = values[1234 * DIM + 69] = NAN;
  uint8_t *packed;
  FAILS(try_quantize((matrix){.values = values, ROWS, DIM}, EMBQ_FORMAT_INT4, &packed),
        EMBQ_ERROR_VALUE, "row 1234 ", "column 69");
}

CONFORMANCE(quantize_takes_any_dim) {
  const int64_t dims[] = {1, 2, 3, 5, 33, 1023, 1024, 1025, 2052, EMBQ_MAX_DIM - 1, EMBQ_MAX_DIM};
  embq_random random = {2};
  EACH_FORMAT(format) for (int index = 0; index < EMBQ_COUNT_OF(dims); index++) {
    trying("%s, dim %d", embq_format_name(format), (int)dims[index]);
    round_trip(
        (matrix){.values = random_values_for(&random, format, 2, dims[index]), 2, dims[index]},
        format);
  }
}

/* At these dims a GPU's block holds its most rows, or its widest. */
CONFORMANCE(quantize_fills_many_rows_at_any_alignment) {
  const int64_t dims[] = {64, 1024};
  const placement places[] = {{.shift = 15}, {.shift = 15, .gap = 3}};
  embq_random random = {4};
  EACH_FORMAT(format) for (int kind = 0; kind < 4; kind++) {
    const int64_t dim = dims[kind / 2];
    const int64_t rows = 8192 / dim + 1;
    trying("%s, kind %d", embq_format_name(format), kind);
    round_trip((matrix){random_values_for(&random, format, rows, dim), rows, dim,
                        .place = places[kind % 2]},
               format);
  }
}

CONFORMANCE(a_strided_view_gives_the_bytes_of_a_copy) {
  EACH_FORMAT(format) {
    guarded whole = guard_input(SAMPLE, EMBQ_DTYPE_F32, 3, 4, (placement){0});
    embq_view left = whole.view;
    left.columns = 2;
    const int64_t row_bytes = oracle_row_bytes(format, 2);
    guarded rows = guard_output(EMBQ_DTYPE_U8, 3, row_bytes, (placement){0});
    OK(embq_quantize(&left, &rows.view,
                     &(embq_quantize_options){sizeof(embq_quantize_options), .format = format},
                     NULL));
    const matrix copy = {.values = (const float[]){0, 1, 10, 11, 20, 21}, 3, 2};
    SAME_BYTES(guard_release(&rows), round_trip(copy, format), 3 * row_bytes);
    guard_release(&whole);
  }
}

CONFORMANCE(narrow_inputs_give_the_bytes_of_fp32) {
  EACH_FORMAT(format) EACH_FLOAT_DTYPE(dtype) {
    SAME_BYTES(round_trip((matrix){.values = SAMPLE, 3, 4, dtype}, format),
               oracle_quantize(format, SAMPLE, 3, 4), 3 * oracle_row_bytes(format, 4));
  }
}

CONFORMANCE(quantize_accepts_degenerate_rows) {
  const float values[][4] = {{0.3F, 0.3F, 0.3F, 0.3F}, {1, 1, 1, 1.000001F},
                             {0, -0.0F, 0, -0.0F},     {-0.0F, -0.0F, -0.0F, -0.0F},
                             {0, 1e-8F, 0, 5e-9F},     {1e-45F, 0, 0, 0},
                             {-65504, 65504, 0, 1},    {2049, 2049, 2049, 2049}};
  EACH_FORMAT(format) {
    const int too_large = oracle_is_trellis(format) ? 2 : 0;
    round_trip((matrix){.values = (const float *)values, EMBQ_COUNT_OF(values) - too_large, 4},
               format);
    round_trip((matrix){.values = SAMPLE, 0, 4}, format);
  }
  const uint8_t *constant = round_trip((matrix){.values = values[0], 1, 4}, EMBQ_FORMAT_INT4);
  const float scale = *oracle_widen(constant + 2, 1, EMBQ_DTYPE_F16);
  cr_assert(scale < 0 && scale > -0x1p-14F, "the scale should be negative and subnormal");
}

CONFORMANCE(every_fp16_and_bf16_value_converts_exactly) {
  enum { PATTERNS = 65536 };
  uint16_t *patterns = temporary(PATTERNS * sizeof *patterns);
  for (embq_dtype dtype = EMBQ_DTYPE_F16; dtype <= EMBQ_DTYPE_BF16; dtype++) {
    const int infinity = dtype == EMBQ_DTYPE_F16 ? 0x7c00 : 0x7f80;
    for (int bits = 0; bits < PATTERNS; bits++)
      patterns[bits] = (uint16_t)((bits & 0x7fff) < infinity ? bits : 0);
    float *values = oracle_widen(patterns, PATTERNS, dtype);
    round_trip((matrix){.values = values, 256, 256, dtype}, EMBQ_FORMAT_FP32);
    for (int bits = 0; bits + 1 < PATTERNS; bits++) /* now the ties between neighbours */
      values[bits] = values[bits] / 2 + values[bits + 1] / 2;
    round_trip((matrix){.values = values, 256, 256},
               dtype == EMBQ_DTYPE_F16 ? EMBQ_FORMAT_FP16 : EMBQ_FORMAT_BF16);
  }
}

CONFORMANCE(quantize_matches_the_oracle_on_random_shapes) {
  for (int seed = 0; seed < 90 * format_count(); seed++) {
    trying("seed %d", seed);
    embq_random random = {(uint64_t)seed};
    matrix source = {.dtype = (embq_dtype)(EMBQ_DTYPE_F32 + seed / format_count() % 3)};
    const embq_format format = (embq_format)(seed % format_count());
    source.rows = random_between(&random, 1, 40);
    source.dim = random_dim(&random);
    if (oracle_is_trellis(format)) /* which takes a thousand times as long */
      source.rows = embq_min(source.rows, 1 + 1000 / source.dim);
    source.values = random_values_for(&random, format, source.rows, source.dim);
    source.place = random_placement(&random);
    round_trip(source, format);
    forget_temporaries();
  }
}
