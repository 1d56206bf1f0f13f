/* The `mse` search for one row, read where it lies. */
#ifndef EMBQ_CPU_PLAIN_MSE_H
#define EMBQ_CPU_PLAIN_MSE_H

#include "host/format/observing.h"
#include "host/format/one_lane.h"

typedef struct mse_rows {
  const uint8_t *values;
  embq_dtype dtype;
  int32_t dim;
} mse_rows;

INLINE int32_t stage_columns(mse_rows *rows, int32_t first) {
  return rows->dim - first;
}

INLINE floats staged_column(const mse_rows *rows, int32_t index) {
  return embq_load_float(rows->values, index, rows->dtype);
}

#include "host/format/mse_search.h"

static embq_quantizer improve(embq_quantizer minmax, embq_range range, const uint8_t *values,
                              embq_dtype dtype, const embq_row_shape *shape) {
  mse_rows row = {values, dtype, shape->dim};
  const embq_observed ends = embq_ends_of(range);
  const mse_quantizer best = search_quantizer(
      &row, shape, embq_mse_starts_for(shape), ends.least, ends.greatest,
      (mse_quantizer){minmax.params.scale, minmax.params.bias, minmax.inverse_scale});
  return (embq_quantizer){{best.scale, best.bias}, best.inverse_scale, minmax.top};
}

#endif
