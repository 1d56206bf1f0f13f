#include "host/format/mse_starts.h"

#include "host/base/sizes.h"

static const struct {
  int32_t bits;
  int32_t most_dim;
  embq_mse_starts starts;
} chosen[] = {
#include "host/format/mse_starts.inc"
};

const embq_mse_starts *embq_mse_starts_for(const embq_row_shape *shape) {
  int index = 0;
  while (index + 1 < EMBQ_COUNT_OF(chosen) &&
         (chosen[index].bits != shape->encoding.bits || chosen[index].most_dim < shape->dim))
    index++;
  return &chosen[index].starts;
}
