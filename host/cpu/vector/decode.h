/* Decoding one row. The row may be the last in a caller's buffer, so nothing past it is read. */
#ifndef EMBQ_CPU_VECTOR_DECODE_H
#define EMBQ_CPU_VECTOR_DECODE_H

#include "host/cpu/vector/set.h"

INLINE void decode_row_as(embq_encoding encoding, const embq_row_shape *shape, const uint8_t *row,
                          embq_dtype dtype, uint8_t *values) {
  const vector_params params = load_params(encoding, row + shape->code_bytes);
  const int64_t whole = shape->dim / LANES;
  const int64_t value_bytes = (int64_t)LANES * embq_float_bytes(dtype);
  for (int64_t vector = 0; vector < whole; vector++) {
    const floats decoded = decode_elements(encoding, params, row + element_bytes(encoding, vector));
    store_floats(values + vector * value_bytes, dtype, LANES,
                 restore_order(decoded, encoding.bits));
  }
  if (shape->dim % LANES) {
    uint8_t tail[sizeof(floats)] = {0};
    const int64_t done = element_bytes(encoding, whole);
    memcpy(tail, row + done, (size_t)(shape->code_bytes - done));
    store_floats(values + whole * value_bytes, dtype, shape->dim % LANES,
                 restore_order(decode_elements(encoding, params, tail), encoding.bits));
  }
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
  _Static_assert((family) <= EMBQ_FAMILY_FLOAT,                                                    \
                 "the vector kernels must learn the family of " name);
EMBQ_FOR_EACH_FORMAT(CHECK_FAMILY)

#endif
