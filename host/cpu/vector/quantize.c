/* Quantizing LANES rows at a time: find each row's range, work out all their parameters with one
 * row to a lane, then encode the rows while they are still in the cache. */
#include "host/cpu/vector/quantize_steps.h"

embq_range OF_SET(row_range)(const uint8_t *values, embq_dtype dtype, int32_t dim) {
  const lane_ranges lanes = keys_of(dtype == EMBQ_DTYPE_F32 ? scan_row(values, EMBQ_DTYPE_F32, dim)
                                                            : scan_row(values, dtype, dim));
  return (embq_range){least_lane(lanes.least), greatest_lane(lanes.greatest)};
}

/* A block prefetches as much as it reads, half in each pass, so that memory is never idle. A core
 * reads four pages faster than one, so a group of blocks fetches the next group's quarters side by
 * side. Blocks of wide rows are groups by themselves. */
typedef struct block_prefetcher {
  int64_t group_blocks;       /* a power of two */
  int64_t offsets[2 * LANES]; /* of the halves of rows that one block fetches, from its first */
} block_prefetcher;

INLINE block_prefetcher plan_prefetches(const embq_view *values, int64_t row_bytes,
                                        int64_t block_rows) {
  enum { GROUP_BYTES = 32 << 10 };
  const int64_t parts = block_rows == LANES ? 4 : 1;
  block_prefetcher plan = {parts, {0}};
  while (parts > 1 && plan.group_blocks * LANES * row_bytes < GROUP_BYTES)
    plan.group_blocks *= 2;
  const int64_t part_halves = 2 * block_rows * plan.group_blocks / parts;
  for (int64_t turn = 0; turn < 2 * block_rows; turn++)
    plan.offsets[turn] =
        half_row_offset(values, row_bytes, turn % parts * part_halves + turn / parts);
  return plan;
}

INLINE int64_t first_prefetched_row(const block_prefetcher *plan, int64_t block_rows,
                                    int64_t block) {
  const int64_t place = block & (plan->group_blocks - 1);
  return (block - place + plan->group_blocks) * block_rows + place * (LANES / 4);
}

/* The two views are copies, which stores cannot seem to change. */
INLINE int64_t quantize_as(embq_encoding encoding, embq_dtype dtype, int32_t dim, embq_view values,
                           const embq_observed *ranges, embq_row_view target, int64_t begin,
                           int64_t end) {
  enum { BLOCK_VALUES = 4096 }; /* wide rows go fewer at a time, to stay in the first-level cache */
  const int64_t block_rows = embq_max(1, embq_min(LANES, BLOCK_VALUES / dim));
  const int64_t row_bytes = (int64_t)dim * embq_float_bytes(dtype);
  const block_prefetcher plan = plan_prefetches(&values, row_bytes, block_rows);
  for (int64_t first = begin, number = 0; first < end; first += block_rows, number++) {
    const int rows = (int)embq_min(block_rows, end - first);
    const int64_t later_row = begin + first_prefetched_row(&plan, block_rows, number);
    const uint8_t *later =
        embq_wrapping_offset(values.data, half_row_offset(&values, row_bytes, 2 * later_row));
    lane_extremes scanned[LANES];
    for (int row = 0; row < LANES; row++) {
      if (row < rows)
        prefetch_half_row(embq_wrapping_offset(later, plan.offsets[row]), row_bytes);
      scanned[row] =
          row < rows ? scan_row(embq_view_row(&values, first + row), dtype, dim) : scanned[0];
    }
    lane_ranges keys = fold_rows(scanned);
    for (int row = 0; ranges && row < rows; row++) {
      const embq_range own = {keys.least[row], keys.greatest[row]};
      const embq_range range = embq_choose_range(own, ranges[first + row]);
      keys.least[row] = range.least_key;
      keys.greatest[row] = range.greatest_key;
    }
    const block_quantizers block =
        fit_quantizers(encoding, (floats)order_keys(keys.least), (floats)order_keys(keys.greatest));
    for (int row = 0; row < rows; row++) {
      if (!block.holds[row])
        return first + row;
      prefetch_half_row(embq_wrapping_offset(later, plan.offsets[rows + row]), row_bytes);
      uint8_t *codes = embq_row_codes(&target, first + row);
      encode_row(encoding, embq_view_row(&values, first + row), dtype, dim, splat(block.bias[row]),
                 splat(block.inverse_scale[row]), codes);
      store_params(encoding, block.scale[row], block.bias[row], codes + target.shape.code_bytes);
    }
  }
  return EMBQ_NO_BAD_ROW;
}

INLINE int64_t quantize_format(embq_encoding encoding, const embq_view *values,
                               const embq_observed *ranges, const embq_row_view *target,
                               int64_t begin, int64_t end) {
#define QUANTIZE_AS(dtype, dim)                                                                    \
  quantize_as(encoding, dtype, dim, *values, ranges, *target, begin, end)
  const int32_t dim = target->shape.dim;
  if (embq_is_trellis(encoding)) /* which trellis.c encodes */
    __builtin_unreachable();
  if (values->dtype == EMBQ_DTYPE_F16)
    return QUANTIZE_AS(EMBQ_DTYPE_F16, dim);
  if (values->dtype == EMBQ_DTYPE_BF16)
    return QUANTIZE_AS(EMBQ_DTYPE_BF16, dim);
  /* In rows this short, loops cost as much as the arithmetic. */
  if (embq_is_affine(encoding) && dim == 32)
    return QUANTIZE_AS(EMBQ_DTYPE_F32, 32);
  if (embq_is_affine(encoding) && dim == 64)
    return QUANTIZE_AS(EMBQ_DTYPE_F32, 64);
  if (embq_is_affine(encoding) && dim == 128)
    return QUANTIZE_AS(EMBQ_DTYPE_F32, 128);
  return QUANTIZE_AS(EMBQ_DTYPE_F32, dim);
#undef QUANTIZE_AS
}

int64_t OF_SET(quantize)(const embq_view *values, const embq_observed *ranges,
                         const embq_row_view *target, int64_t begin, int64_t end) {
  switch (target->shape.format) {
#define QUANTIZE_CASE(format, name, ...)                                                           \
  case format:                                                                                     \
    return quantize_format((embq_encoding){__VA_ARGS__}, values, ranges, target, begin, end);
    EMBQ_FOR_EACH_FORMAT(QUANTIZE_CASE)
  }
  __builtin_unreachable();
}
