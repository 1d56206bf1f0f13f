/* The `mse` method. The oracle decodes and judges its rows, and the plain kernels say which bytes
 * every backend must give. */
#include "host/cpu/kernels.h"
#include "tests/support/observers.h"
#include "tests/support/ranks.h"

#include <float.h>
#include <math.h>

typedef struct matrix {
  const float *values;
  int64_t rows;
  int64_t dim;
  embq_dtype dtype; /* that it is given in, and that holds its values */
  placement place;
} matrix;

static embq_status try_mse(matrix source, embq_format format, uint8_t **packed) {
  guarded values = guard_input(oracle_narrow(source.values, source.rows * source.dim, source.dtype),
                               source.dtype, source.rows, source.dim, source.place);
  guarded rows =
      guard_output(EMBQ_DTYPE_U8, source.rows, oracle_row_bytes(format, source.dim), source.place);
  const embq_status status = embq_quantize(
      &values.view, &rows.view, QUANTIZING(format, EMBQ_METHOD_MSE, .name = "users"), NULL);
  guard_release(&values);
  *packed = guard_release(&rows);
  return status;
}

static uint8_t *plain_rows(matrix source, embq_format format) {
  embq_row_shape shape;
  OK(embq_make_row_shape(format, source.dim, &shape));
  const embq_view values = {(void *)source.values, source.rows,    source.dim,
                            4 * source.dim,        EMBQ_DTYPE_F32, embq_cpu()};
  const embq_view rows = {temporary(source.rows * shape.row_bytes),
                          source.rows,
                          shape.row_bytes,
                          shape.row_bytes,
                          EMBQ_DTYPE_U8,
                          embq_cpu()};
  const embq_row_view map = embq_view_rows(shape, EMBQ_LAYOUT_PACKED, &rows);
  cr_assert(embq_reference_kernels.quantize_mse(&values, &map, 0, source.rows) == EMBQ_NO_BAD_ROW);
  return rows.data;
}

static double distance(const float *values, const float *others, int64_t dim) {
  double sum = 0;
  for (int64_t column = 0; column < dim; column++)
    sum += pow((double)values[column] - (others ? others[column] : 0), 2);
  return sqrt(sum);
}

/* Gives the mean relative error over minmax's. */
static double expect_no_worse(matrix source, embq_format format) {
  const int64_t dim = source.dim;
  uint8_t *packed;
  OK(try_mse(source, format, &packed));
  SAME_BYTES(packed, plain_rows(source, format), source.rows * oracle_row_bytes(format, dim));
  const float *ours = oracle_decode(format, packed, source.rows, dim);
  const float *usual = oracle_decode(
      format, oracle_quantize(format, source.values, source.rows, dim), source.rows, dim);
  double sums[2] = {0, 0};
  for (int64_t at = 0; at < source.rows * dim; at += dim) {
    const double errors[] = {distance(source.values + at, ours + at, dim),
                             distance(source.values + at, usual + at, dim)};
    cr_assert(errors[0] <= errors[1], "%s: row %d has error %g, and minmax's %g", what_is_tried(),
              (int)(at / dim), errors[0], errors[1]);
    for (int side = 0; side < 2; side++)
      sums[side] += errors[side] / distance(source.values + at, NULL, dim);
  }
  embq_table *table; /* prepacking refuses a row of which any code would not decode */
  const embq_prepack_source rows = {sizeof rows, .dim = dim,
                                    .data = embq_matrix(packed, EMBQ_DTYPE_U8, source.rows,
                                                        oracle_row_bytes(format, dim), embq_cpu())};
  OK(embq_table_prepack(&table, &rows, PLACING(.format = format), NULL));
  embq_table_free(table);
  return sums[0] / sums[1];
}

static matrix gaussian(uint64_t seed, int64_t rows, int64_t dim) {
  embq_random random = {seed};
  float *values = temporary(4 * rows * dim);
  for (int64_t at = 0; at < rows * dim; at++) {
    const double radius =
        sqrt(-2 * log((double)(1 + embq_random_below(&random, 1 << 30)) / (1 << 30)));
    values[at] =
        (float)(radius * cos(M_PI * (double)embq_random_below(&random, 1 << 30) / (1 << 30)));
  }
  return (matrix){values, rows, dim, EMBQ_DTYPE_F32, {0}};
}

CONFORMANCE(mse_gives_the_same_bytes_everywhere_and_no_worse_a_row) {
  for (uint64_t seed = 0; seed < 24; seed++) {
    embq_random random = {seed};
    const embq_format format = (embq_format)(seed % 4);
    const embq_dtype dtype = EMBQ_DTYPE_F32 + seed % 3;
    const int64_t rows = random_between(&random, 1, seed < 4 ? 300 : 40);
    const int64_t dim = seed >= 20 ? random_between(&random, 760, 900) : random_dim(&random);
    trying("seed %d", (int)seed);
    const float *values = oracle_widen(
        oracle_narrow(random_values(&random, rows, dim), rows * dim, dtype), rows * dim, dtype);
    expect_no_worse((matrix){values, rows, dim, dtype, random_placement(&random)}, format);
    forget_temporaries();
  }
}

CONFORMANCE(mse_ends_on_rows_that_are_hard_to_search) {
  const float rows[][4] = {{1, 1, 1, 1.000001F},
                           {0, 0, 0, 0},
                           {0, -0.0F, 0, -0.0F},
                           {0.3F, 0.3F, 0.3F, 0.3F},
                           {0, 1e-45F, 0, 3e-45F},
                           {1e-38F, 2e-38F, 5e-38F, 3e-38F},
                           {0, 1e-8F, 3e-9F, 7e-9F},
                           {1e-20F, -2e-20F, 5e-20F, 0},
                           {-65504, 65504, 1, 2},
                           {65500, 65501, 65502, 65504},
                           {0, 0, 0, 60000},
                           {1000, 1000.001F, 1000.002F, 1000.004F},
                           /* for int8 alone */
                           {0, 1e38F, 2.1e38F, 3.3e38F},
                           {-FLT_MAX, -3e38F, -1e38F, -2.2e38F},
                           {-1.7e38F, 1.7e38F, 1, 1e37F}};
  EACH_INTEGER_FORMAT(format) {
    trying("%s", embq_format_name(format));
    const int64_t count = EMBQ_COUNT_OF(rows) - (format == EMBQ_FORMAT_INT8 ? 0 : 3);
    expect_no_worse((matrix){(const float *)rows, count, 4, EMBQ_DTYPE_F32, {0}}, format);
  }
}

CPU_CASES(mse_takes_the_widest_rows) {
  cr_assert(expect_no_worse(gaussian(1, 2, EMBQ_MAX_DIM), EMBQ_FORMAT_INT2) < 0.5);
}

/* The other backends give the same bytes. */
Test(avx2, mse_reaches_its_error_on_gaussian_rows) {
  static const double most[][3] = {[EMBQ_FORMAT_INT8] = {0.75, 0.90, 0.955},
                                   [EMBQ_FORMAT_INT8H] = {0.75, 0.90, 0.955},
                                   [EMBQ_FORMAT_INT4] = {0.84, 0.907, 0.897},
                                   [EMBQ_FORMAT_INT2] = {0.79, 0.718, 0.623}};
  use_cpu_kernels("avx2");
  for (embq_format format = 0; (int)format < EMBQ_COUNT_OF(most); format++) {
    for (int step = 0; step < 3; step++) {
      const int64_t dim = 16 << 2 * step;
      const double ratio = expect_no_worse(gaussian(7, 3000, dim), format);
      cr_assert(ratio <= most[format][step], "%s at dim %d: %f", embq_format_name(format), (int)dim,
                ratio);
      forget_temporaries();
    }
  }
}

CONFORMANCE(mse_names_the_first_row_that_cannot_be_held) {
  const matrix source = gaussian(2, 200, 5);
  float(*values)[5] = (void *)source.values;
  uint8_t *packed;
  values[199][0] = 1e6F;
  FAILS(try_mse(source, EMBQ_FORMAT_INT4, &packed), EMBQ_ERROR_VALUE, "'users'", "row 199", "int8");
  values[131][4] = NAN;
  values[140][0] = INFINITY;
  FAILS(try_mse(source, EMBQ_FORMAT_INT8, &packed), EMBQ_ERROR_VALUE, "row 131 has a NaN");
}

CONFORMANCE(mse_leaves_a_float_format_as_it_is) {
  const matrix source = gaussian(3, 3, 7);
  uint8_t *packed;
  OK(try_mse(source, EMBQ_FORMAT_FP16, &packed));
  SAME_BYTES(packed, oracle_quantize(EMBQ_FORMAT_FP16, source.values, 3, 7), 42);
}

CONFORMANCE(mse_is_heeded_by_tables_updates_and_models) {
  const embq_format format = EMBQ_FORMAT_INT2;
  const matrix source = gaussian(4, 3, 33);
  const test_table expected = {format, 3, 33, plain_rows(source, format), NULL};
  guarded values = guard_input(source.values, EMBQ_DTYPE_F32, 3, 33, (placement){0});
  embq_table *table;
  OK(embq_table_quantize(&table, &values.view, PLACING(format, .method = EMBQ_METHOD_MSE), NULL));
  expect_rows(owned(table), &expected);

  table = owned_rows(table_of_values(format, source.values, 3, 33)).handle;
  guarded ids = guard_input((int32_t[]){0, 1, 2}, EMBQ_DTYPE_I32, 3, 1, (placement){0});
  embq_update_options options = {sizeof options, .method = EMBQ_METHOD_MSE};
  OK(embq_table_update(table, &ids.view, &values.view, &options, NULL));
  expect_rows(table, &expected);

  embq_table *floats = owned_rows(table_of_values(EMBQ_FORMAT_FP32, source.values, 3, 33)).handle;
  embq_model *model = model_of(TABLES(
      {"whole", floats}, {"cut", sharded(floats, SHARDS(EMBQ_SHARD_COLUMN, target, target))}));
  OK(embq_model_quantize(model, NULL, QUANTIZING(format, .method = EMBQ_METHOD_MSE)));
  expect_rows(embq_model_table(model, "whole"), &expected);
  expect_rows(embq_model_table(model, "cut"), &expected);

  options.observer = new_observer(0, 3, NULL, SETTINGS(.format = format));
  REFUSED(embq_table_update(table, &ids.view, &values.view, &options, NULL), "mse", "observer");
  REFUSED(embq_table_quantize(&table, &values.view,
                              PLACING(format, EMBQ_METHOD_MSE, .observer = options.observer), NULL),
          "mse", "observer");
  embq_observer_free(options.observer);
  guard_release(&ids);
  guard_release(&values);
}

static void quantize_halves(test_rank *self) {
  guarded values = guard_input(SAMPLE, EMBQ_DTYPE_F32, 3, 4, (placement){0});
  const embq_table_options *options = PLACING(EMBQ_FORMAT_INT2, .method = EMBQ_METHOD_MSE);
  embq_table *table;
  const embq_float_shard rows = {sizeof rows, 6, 4, INT64_C(3) * self->rank, 0, values.view};
  OK(embq_table_quantize_together(&table, &rows, self->communicator, options, NULL));
  embq_table_free(table);
  const embq_float_shard columns = {sizeof columns, 3, 8, 0, INT64_C(4) * self->rank, values.view};
  REFUSED(embq_table_quantize_together(&table, &columns, self->communicator, options, NULL),
          "mse method needs whole rows");
  guard_release(&values);
}

CONFORMANCE(mse_on_ranks_needs_whole_rows) {
  run_on_ranks(2, quantize_halves, NULL);
}
