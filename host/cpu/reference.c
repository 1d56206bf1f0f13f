/* The plain kernels: the arithmetic of docs/formats.md, one element at a time, on any CPU. */
#include "host/base/sizes.h"
#include "host/cpu/block_scan.h"
#include "host/cpu/kernels.h"
#include "host/cpu/key_search.h"
#include "host/cpu/plain_mse.h"
#include "host/cpu/plain_trellis.h"

static embq_params row_params(const embq_row_shape *shape, const uint8_t *row) {
  if (embq_is_trellis(shape->encoding))
    return embq_trellis_params(shape, row);
  if (embq_is_float(shape->encoding))
    return (embq_params){0, 0};
  const uint8_t *params = row + shape->code_bytes;
  return (embq_params){embq_load_float(params, 0, shape->encoding.param_dtype),
                       embq_load_float(params, 1, shape->encoding.param_dtype)};
}

static uint32_t row_element(const embq_row_shape *shape, const uint8_t *row, int64_t column) {
  const int32_t bits = shape->encoding.bits;
  return embq_is_trellis(shape->encoding) ? embq_row_window(row, bits, column)
                                          : embq_element_at(row, column * bits, bits);
}

static embq_range range_of_row(const uint8_t *values, embq_dtype dtype, int32_t dim) {
  embq_range range = embq_empty_range();
  for (int32_t column = 0; column < dim; column++)
    range = embq_extend_range(range, embq_load_float(values, column, dtype));
  return range;
}

static bool quantize_row(const uint8_t *values, embq_dtype dtype, embq_method method,
                         const embq_observed *ranges, const embq_row_view *target, int64_t row) {
  const embq_row_shape *shape = &target->shape;
  embq_range range = range_of_row(values, dtype, shape->dim);
  if (ranges)
    range = embq_choose_range(range, ranges[row]);
  embq_quantizer quantizer;
  if (!embq_fit_quantizer(shape->encoding, range, &quantizer))
    return false;
  if (method == EMBQ_METHOD_MSE)
    quantizer = improve(quantizer, range, values, dtype, shape);
  uint8_t *codes = embq_row_codes(target, row);
  memset(codes, 0, (size_t)shape->code_bytes);
  for (int32_t column = 0; column < shape->dim; column++) {
    const float value = embq_load_float(values, column, dtype);
    embq_put_element(codes, column, shape->encoding.bits,
                     embq_encode(shape->encoding, quantizer, value));
  }
  embq_row_finish(target, row, quantizer.params);
  return true;
}

static int64_t quantize_by(embq_method method, const embq_view *values, const embq_observed *ranges,
                           const embq_row_view *target, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; row++)
    if (!quantize_row(embq_view_row(values, row), values->dtype, method, ranges, target, row))
      return row;
  return EMBQ_NO_BAD_ROW;
}

static int64_t quantize(const embq_view *values, const embq_observed *ranges,
                        const embq_row_view *target, int64_t begin, int64_t end) {
  return quantize_by(EMBQ_METHOD_MINMAX, values, ranges, target, begin, end);
}

static int64_t quantize_mse(const embq_view *values, const embq_row_view *target, int64_t begin,
                            int64_t end) {
  return quantize_by(EMBQ_METHOD_MSE, values, NULL, target, begin, end);
}

static int64_t quantize_trellis(const embq_view *values, const embq_row_view *target, int64_t begin,
                                int64_t end) {
  for (int64_t row = begin; row < end; row++)
    if (!encode_trellis_row(embq_view_row(values, row), values->dtype, &target->shape,
                            embq_row_codes(target, row)))
      return row;
  return EMBQ_NO_BAD_ROW;
}

static void decode_row(const embq_row_shape *shape, const uint8_t *row, embq_dtype dtype,
                       uint8_t *values) {
  const embq_params params = row_params(shape, row);
  for (int32_t column = 0; column < shape->dim; column++)
    embq_store_float(values, column, dtype,
                     embq_decode(shape->encoding, params, row_element(shape, row, column)));
}

/* Up to EMBQ_CARRIED_COLUMNS columns of one bag. */
static void pool_panel(const embq_pool_piece *piece, int32_t bag, int32_t first_column,
                       int32_t columns) {
  const embq_pooling pooling = piece->feature->pooling;
  const embq_row_shape *shape = &piece->feature->table.shape;
  float pooled[EMBQ_CARRIED_COLUMNS];
  for (int32_t column = 0; column < columns; column++)
    pooled[column] = piece->resumes_from ? piece->resumes_from[column] : embq_pool_start(pooling);
  for (int32_t at = piece->borders[bag]; at < piece->borders[bag + 1]; at++) {
    const uint8_t *row = piece->rows[at];
    const embq_params params = row_params(shape, row);
    const float weight = piece->weights ? piece->weights[at] : 1;
    for (int32_t column = 0; column < columns; column++)
      pooled[column] =
          embq_pool_step(pooling, shape->encoding, params,
                         row_element(shape, row, first_column + column), weight, pooled[column]);
  }
  if (piece->suspends_to) {
    memcpy(piece->suspends_to, pooled, (size_t)columns * sizeof *pooled);
    return;
  }
  const int32_t counted = piece->rows_before + piece->borders[bag + 1] - piece->borders[bag];
  uint8_t *output = piece->output.first_row + bag * piece->output.stride_bytes;
  for (int32_t column = 0; column < columns; column++)
    embq_store_float(output, first_column + column, piece->output.dtype,
                     embq_pool_finish(pooling, pooled[column], counted));
}

static void pool(const embq_pool_piece *piece) {
  for (int32_t bag = 0; bag < piece->count; bag++)
    for (int32_t done = 0; done < piece->columns; done += EMBQ_CARRIED_COLUMNS)
      pool_panel(piece, bag, piece->first_column + done,
                 (int32_t)embq_min(EMBQ_CARRIED_COLUMNS, piece->columns - done));
}

/* These kernels neither prefetch nor stream. */
static int32_t rows_ahead(const embq_row_shape *shape, bool is_far) {
  (void)shape, (void)is_far;
  return 0;
}

static void end_streaming(void) {}

static void dot_rows(const float *vector, const float *others, int64_t count, int64_t length,
                     float *products) {
  for (int64_t row = 0; row < count; row++) {
    products[row] = 0;
    for (int64_t at = 0; at < length; at++)
      products[row] += vector[at] * others[row * length + at];
  }
}

const embq_cpu_kernels embq_reference_kernels = {.name = "scalar",
                                                 .quantize = quantize,
                                                 .quantize_mse = quantize_mse,
                                                 .quantize_trellis = quantize_trellis,
                                                 .row_range = range_of_row,
                                                 .decode_row = decode_row,
                                                 .list_rows = embq_list_rows_plainly,
                                                 .pool = pool,
                                                 .rows_ahead = rows_ahead,
                                                 .end_streaming = end_streaming,
                                                 .hash = hash_bytes,
                                                 .are_plainly_valid = are_plainly_valid,
                                                 .dot_rows = dot_rows,
                                                 .find_homes = find_homes,
                                                 .search_buckets = search_buckets,
                                                 .propose_rows = embq_propose_plainly,
                                                 .store_rows = embq_store_plainly};
