/* Quantizing by the `mse` search, with a row to each lane. */
#include "host/cpu/vector/quantize_steps.h"
#include "host/cpu/vector/row_lanes.h"

typedef row_lanes mse_rows;

#include "host/format/mse_search.h"

int64_t OF_SET(quantize_mse)(const embq_view *values, const embq_row_view *target, int64_t begin,
                             int64_t end) {
  const embq_row_shape shape = target->shape;
  const embq_mse_starts *starts = embq_mse_starts_for(&shape);
  const int64_t row_bytes = values->columns * embq_float_bytes(values->dtype);
  mse_rows rows;
  for (int64_t first = begin; first < end; first += LANES) {
    take_rows(&rows, values, first, end);
    lane_extremes scanned[LANES];
    for (int row = 0; row < LANES; row++)
      scanned[row] = scan_row(rows.values[row], rows.dtype, rows.dim);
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
        prefetch_half_row(
            embq_wrapping_offset(
                values->data, half_row_offset(values, row_bytes, 2 * (first + LANES + row) + half)),
            row_bytes);
      uint8_t *codes = embq_row_codes(target, first + row);
      encode_row(shape.encoding, rows.values[row], rows.dtype, rows.dim, splat(best.bias[row]),
                 splat(best.inverse_scale[row]), codes);
      store_params(shape.encoding, best.scale[row], best.bias[row], codes + shape.code_bytes);
    }
  }
  return EMBQ_NO_BAD_ROW;
}
