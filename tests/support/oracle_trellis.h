/* The oracle's trellis rows, from docs/trellis.md. A row has `bits` a value. */
#ifndef EMBQ_TESTS_ORACLE_TRELLIS_H
#define EMBQ_TESTS_ORACLE_TRELLIS_H

#include <stdint.h>

int64_t oracle_trellis_bytes(int bits, int64_t dim);
float oracle_trellis_scale(int bits, const uint8_t *row, int64_t dim);
float oracle_trellis_level(int bits, const uint8_t *row, int64_t column);

/* The row starts as zeros. */
void oracle_trellis_encode(int bits, const float *values, int64_t dim, uint8_t *row);

#endif
