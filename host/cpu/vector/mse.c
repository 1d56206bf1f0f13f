/* Quantizing by the `mse` search, with a row to each lane. */
#include "host/cpu/vector/quantize_steps.h"

/* They stay in the first-level cache. A wider row is staged again for each pass. */
enum { STAGED_COLUMNS = (24 << 10) / sizeof(floats) };

typedef struct mse_rows {
  const uint8_t *values[LANES];
  embq_dtype dtype;
  int32_t dim;
  int32_t first_staged; /* -1 if none are */
  floats columns[STAGED_COLUMNS];
} mse_rows;

INLINE void transpose(floats square[LANES]) {
  UNROLLED for (int round = 1; round < LANES; round *= 2) {
    floats dealt[LANES];
    UNROLLED for (int64_t at = 0; at < LANES / 2; at++) {
      dealt[at] = (floats)every_other((ints)square[2 * at], (ints)square[2 * at + 1], false);
      dealt[at + LANES / 2] =
          (floats)every_other((ints)square[2 * at], (ints)square[2 * at + 1], true);
    }
    UNROLLED for (int at = 0; at < LANES; at++) square[at] = dealt[at];
  }
}

static __attribute__((noinline)) void stage_anew(mse_rows *rows, int32_t first, int32_t count) {
  rows->first_staged = first;
  for (int32_t done = 0; done < count; done += LANES) {
    const int64_t byte = (int64_t)(first + done) * embq_float_bytes(rows->dtype);
    const int columns = (int)embq_min(LANES, count - done);
    for (int row = 0; row < LANES; row++)
      rows->columns[done + row] = load_floats(rows->values[row] + byte, rows->dtype, columns);
    transpose(rows->columns + done);
  }
}

INLINE int32_t stage_columns(mse_rows *rows, int32_t first) {
  const int32_t count = (int32_t)embq_min(STAGED_COLUMNS, rows->dim - first);
  if (first != rows->first_staged)
    stage_anew(rows, first, count);
  return count;
}

INLINE floats staged_column(const mse_rows *rows, int32_t index) {
  return rows->columns[index];
}

INLINE floats choose(ints takes_first, floats first, floats second) {
  return (floats)(((ints)first & takes_first) | ((ints)second & ~takes_first));
}

#include "host/format/mse_search.h"

int64_t OF_SET(quantize_mse)(const embq_view *values, const embq_row_view *target, int64_t begin,
                             int64_t end) {
  const embq_row_shape shape = target->shape;
  const embq_mse_starts *starts = embq_mse_starts_for(&shape);
  mse_rows rows;
  rows.dtype = values->dtype;
  rows.dim = shape.dim;
  for (int64_t first = begin; first < end; first += LANES) {
    lane_ranges scanned[LANES];
    for (int row = 0; row < LANES; row++) {
      rows.values[row] = embq_view_row(values, embq_min(first + row, end - 1));
      scanned[row] = scan_row(rows.values[row], rows.dtype, rows.dim);
    }
    rows.first_staged = -1;
    const lane_ranges keys = fold_rows(scanned);
    const floats least = (floats)order_keys(keys.least);
    const floats greatest = (floats)order_keys(keys.greatest);
    const block_quantizers minmax = fit_quantizers(shape.encoding, least, greatest);
    const mse_quantizer best =
        search_quantizer(&rows, &shape, starts, least, greatest,
                         (mse_quantizer){minmax.scale, minmax.bias, minmax.inverse_scale});
    for (int row = 0; row < embq_min(LANES, end - first); row++) {
      if (!minmax.holds[row])
        return first + row;
      for (int half = 0; half < 2; half++)
        prefetch_half_row(values, (int64_t)rows.dim * embq_float_bytes(rows.dtype),
                          2 * (first + LANES + row) + half);
      uint8_t *codes = embq_row_codes(target, first + row);
      encode_row(shape.encoding, rows.values[row], rows.dtype, rows.dim, splat(best.bias[row]),
                 splat(best.inverse_scale[row]), codes);
      store_params(shape.encoding, best.scale[row], best.bias[row], codes + shape.code_bytes);
    }
  }
  return EMBQ_NO_BAD_ROW;
}
