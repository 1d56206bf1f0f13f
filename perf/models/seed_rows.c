#include "perf/models/seed_rows.h"

#include "host/base/memory.h"
#include "host/base/random.h"
#include "host/base/sizes.h"

#include <inttypes.h>
#include <math.h>

static embq_view rows_of(embq_view matrix, int64_t first, int64_t count) {
  matrix.data = (char *)matrix.data + first * matrix.columns * embq_dtype_bytes(matrix.dtype);
  matrix.rows = count;
  return matrix;
}

embq_status perf_repeat_rows(const embq_view *matrix) {
  for (int64_t filled = PERF_SEED_ROWS; filled < matrix->rows; filled *= 2) {
    const embq_view head = rows_of(*matrix, 0, embq_min(filled, matrix->rows - filled));
    const embq_view tail = rows_of(*matrix, filled, head.rows);
    EMBQ_TRY(embq_copy(&head, &tail, NULL));
  }
  return EMBQ_OK;
}

embq_status perf_make_repeated(embq_view *matrix, perf_trial *trial, const embq_view *period,
                               int64_t rows, embq_device device) {
  *matrix = embq_matrix(NULL, period->dtype, rows, period->columns, device);
  EMBQ_TRY(perf_arena_back(&trial->arena, matrix));
  const embq_view source = rows_of(*period, 0, embq_min(rows, PERF_SEED_ROWS));
  const embq_view head = rows_of(*matrix, 0, source.rows);
  EMBQ_TRY(embq_copy(&source, &head, NULL));
  return perf_repeat_rows(matrix);
}

/* Every later check trusts the seed, so it is held to the values themselves. The mse method
 * and a trellis clip single values, and keep to the bound only over a whole row. */
static embq_status check_rounding(const embq_view *values, const embq_view *decoded,
                                  embq_format format, embq_method method) {
  embq_format_traits traits = {.struct_size = sizeof traits};
  EMBQ_TRY(embq_format_get_traits(format, &traits));
  const float steps = (float)((1 << embq_min(traits.bits, 8)) - 1);
  for (int64_t row = 0; row < decoded->rows; row++) {
    const float *given = rows_of(*values, row, 1).data;
    const float *found = rows_of(*decoded, row, 1).data;
    float largest = 0;
    for (int64_t column = 0; column < decoded->columns; column++)
      largest = fmaxf(largest, fabsf(given[column]));
    float worst = 0;
    float squares = 0;
    for (int64_t column = 0; column < decoded->columns; column++) {
      const float miss = fabsf(found[column] - given[column]);
      worst = fmaxf(worst, miss);
      squares += miss * miss;
    }
    const float error = method == EMBQ_METHOD_MSE || traits.family == EMBQ_FAMILY_TRELLIS
                            ? sqrtf(squares / (float)decoded->columns)
                            : worst;
    if (isnan(squares) || error > largest * (1 / steps + 0x1p-8F))
      return EMBQ_FAIL(EMBQ_ERROR_VALUE, "wrong result: row %" PRId64 " was quantized %g away", row,
                       error);
  }
  return EMBQ_OK;
}

embq_status perf_seed_rows_make(perf_seed_rows *seed, perf_trial *trial, embq_format format,
                                int32_t dim, embq_dtype dtype) {
  perf_arena *arena = &trial->arena;
  embq_view drawn = embq_matrix(NULL, EMBQ_DTYPE_F32, PERF_SEED_ROWS, dim, embq_cpu());
  seed->decoded = drawn;
  EMBQ_TRY(perf_arena_back(arena, &drawn));
  EMBQ_TRY(perf_arena_back(arena, &seed->decoded));
  embq_random random = {trial->rig->seed};
  for (int64_t at = 0; at < drawn.rows * dim; at++)
    ((float *)drawn.data)[at] = embq_random_bell(&random);
  seed->values = drawn;
  if (dtype == EMBQ_DTYPE_F16) {
    embq_view bytes = embq_matrix(NULL, EMBQ_DTYPE_U8, drawn.rows, 2 * (int64_t)dim, embq_cpu());
    EMBQ_TRY(perf_arena_back(arena, &bytes));
    const embq_quantize_options narrow = {sizeof narrow, .format = EMBQ_FORMAT_FP16};
    EMBQ_TRY(embq_quantize(&drawn, &bytes, &narrow, NULL));
    seed->values = embq_matrix(bytes.data, dtype, drawn.rows, dim, embq_cpu());
  }
  embq_view twice;
  EMBQ_TRY(perf_make_repeated(&twice, trial, &seed->values, 2 * drawn.rows, embq_cpu()));
  const embq_table_options options = {sizeof options, format, .method = trial->timed.method};
  EMBQ_TRY(perf_arena_keep(arena, embq_table_quantize(&seed->table, &twice, &options, NULL),
                           &seed->table));
  EMBQ_TRY(embq_table_dequantize(seed->table, 0, &seed->decoded, NULL));
  return check_rounding(&drawn, &seed->decoded, format, options.method);
}

embq_status perf_seed_rows_export(const perf_seed_rows *seed, perf_trial *trial, embq_layout layout,
                                  embq_view *rows) {
  embq_table_info info = {.struct_size = sizeof info};
  EMBQ_TRY(embq_table_get_info(seed->table, &info));
  *rows = embq_matrix(NULL, EMBQ_DTYPE_U8, PERF_SEED_ROWS, info.row_bytes, embq_cpu());
  EMBQ_TRY(perf_arena_back(&trial->arena, rows));
  return embq_table_export(seed->table, 0, layout, rows, NULL);
}

embq_status perf_check_repeated(const perf_seed_rows *seed, perf_trial *trial,
                                const embq_table *table, const embq_view *matrix) {
  embq_view period;
  embq_view expected;
  EMBQ_TRY(perf_seed_rows_export(seed, trial, EMBQ_LAYOUT_PACKED, &period));
  const int64_t step = embq_min(trial->rows, INT64_C(16) * PERF_SEED_ROWS);
  EMBQ_TRY(perf_make_repeated(&expected, trial, &period, step, embq_cpu()));
  embq_view found = expected;
  EMBQ_TRY(perf_arena_back(&trial->arena, &found));
  for (int64_t first = 0; first < trial->rows; first += step) {
    found.rows = embq_min(step, trial->rows - first);
    if (table) {
      EMBQ_TRY(embq_table_export(table, first, EMBQ_LAYOUT_PACKED, &found, NULL));
    } else {
      const embq_view piece = rows_of(*matrix, first, found.rows);
      EMBQ_TRY(embq_copy(&piece, &found, NULL));
    }
    if (memcmp(found.data, expected.data, (size_t)(found.rows * found.columns)) != 0)
      return EMBQ_FAIL(EMBQ_ERROR_VALUE, "wrong result: rows %" PRId64 " to %" PRId64, first,
                       first + found.rows - 1);
  }
  return EMBQ_OK;
}
