/* Decoding one row. The row may be the last in a caller's buffer, so nothing past it is read. */
#ifndef EMBQ_CPU_VECTOR_DECODE_H
#define EMBQ_CPU_VECTOR_DECODE_H

#include "host/cpu/vector/set.h"

INLINE floats decode_elements(embq_encoding encoding, vector_params params, const uint8_t *at) {
  return embq_is_affine(encoding) ? fused(params.scale, load_codes(at, encoding.bits), params.bias)
                                  : load_floats(at, encoding.stored_dtype, LANES);
}

INLINE void decode_by_elements(embq_encoding encoding, const embq_row_shape *shape,
                               const uint8_t *row, embq_dtype dtype, uint8_t *values) {
  const vector_params params = load_params(encoding, row + shape->code_bytes);
  const int64_t whole = shape->dim / LANES;
  const int64_t value_bytes = (int64_t)LANES * embq_float_bytes(dtype);
  for (int64_t vector = 0; vector < whole; vector++) {
    const floats decoded = decode_elements(encoding, params, row + element_bytes(encoding, vector));
    store_floats(values + vector * value_bytes, dtype, LANES, decoded);
  }
  if (shape->dim % LANES) {
    uint8_t tail[sizeof(floats)] = {0};
    const int64_t done = element_bytes(encoding, whole);
    memcpy(tail, row + done, (size_t)(shape->code_bytes - done));
    store_floats(values + whole * value_bytes, dtype, shape->dim % LANES,
                 decode_elements(encoding, params, tail));
  }
}

INLINE void decode_group(int bits, floats scale, const uint8_t *at, int64_t columns,
                         embq_dtype dtype, uint8_t *values) {
  const level_group group = look_up_group(at, bits);
  floats levels[GROUP_VECTORS];
  UNROLLED for (int part = 0; part < GROUP_VECTORS; part++) levels[part] =
      widen_levels(group, part);
  restore_group(levels, bits);
  UNROLLED for (int64_t vector = 0; vector < GROUP_VECTORS; vector++) {
    if (vector * LANES < columns)
      store_floats(values + vector * LANES * embq_float_bytes(dtype), dtype,
                   (int)embq_min(LANES, columns - vector * LANES), scale * levels[vector]);
  }
}

INLINE void decode_trellis_row(embq_encoding encoding, const embq_row_shape *shape,
                               const uint8_t *row, embq_dtype dtype, uint8_t *values) {
  const floats scale = load_params(encoding, row + params_offset(encoding, shape)).scale;
  const int64_t whole = shape->dim / GROUP_COLUMNS;
  const int64_t group_bytes = element_bytes(encoding, GROUP_VECTORS);
  const int64_t value_bytes = (int64_t)GROUP_COLUMNS * embq_float_bytes(dtype);
  for (int64_t group = 0; group < whole; group++)
    decode_group(encoding.bits, scale, row + group * group_bytes, GROUP_COLUMNS, dtype,
                 values + group * value_bytes);
  if (shape->dim % GROUP_COLUMNS) {
    uint8_t tail[2 * EMBQ_WORD_BYTES] = {0};
    memcpy(tail, row + whole * group_bytes, (size_t)(shape->row_bytes - whole * group_bytes));
    decode_group(encoding.bits, scale, tail, shape->dim % GROUP_COLUMNS, dtype,
                 values + whole * value_bytes);
  }
}

INLINE void decode_row_as(embq_encoding encoding, const embq_row_shape *shape, const uint8_t *row,
                          embq_dtype dtype, uint8_t *values) {
  if (embq_is_trellis(encoding))
    decode_trellis_row(encoding, shape, row, dtype, values);
  else
    decode_by_elements(encoding, shape, row, dtype, values);
}

static void decode_row(const embq_row_shape *shape, const uint8_t *row, embq_dtype dtype,
                       uint8_t *values) {
  switch (shape->format) {
#define DECODE_CASE(format, name, ...)                                                             \
  case format:                                                                                     \
    decode_row_as((embq_encoding){__VA_ARGS__}, shape, row, dtype, values);                        \
    break;
    EMBQ_FOR_EACH_FORMAT(DECODE_CASE)
  }
}

#define CHECK_FAMILY(format, name, bits, param_dtype, stored_dtype, family)                        \
  _Static_assert((family) <= EMBQ_FAMILY_TRELLIS,                                                  \
                 "the vector kernels must learn the family of " name);
EMBQ_FOR_EACH_FORMAT(CHECK_FAMILY)

#endif
