/* docs/formats.md written out plainly. It shares no code with the library, and rounds with libm
 * where the library works on bits. Arrays that it returns are temporaries. */
#ifndef EMBQ_TESTS_ORACLE_H
#define EMBQ_TESTS_ORACLE_H

#include "embq/embq.h"

bool oracle_is_trellis(embq_format format);
bool oracle_has_codes(embq_format format);        /* with a scale and a bias */
embq_dtype oracle_float_type(embq_format format); /* of those two, or of a float format's values */
int oracle_bits(embq_format format);
int64_t oracle_code_bytes(embq_format format, int64_t dim);
int64_t oracle_row_bytes(embq_format format, int64_t dim);

float oracle_round(float value, embq_dtype dtype);
void *oracle_narrow(const float *values, int64_t count, embq_dtype dtype);
float *oracle_widen(const void *elements, int64_t count, embq_dtype dtype);

/* Writes one zeroed portable row from its codes, rounding the parameters. */
void oracle_pack(embq_format format, const uint8_t *codes, int64_t dim, float scale, float bias,
                 uint8_t *row);

uint8_t *oracle_quantize(embq_format format, const float *values, int64_t rows, int64_t dim);

/* Each row's least and greatest. */
float *oracle_ranges(const float *values, int64_t rows, int64_t dim);

/* `ranges` are an observer's, and `mask` gets whether each value is unclipped. Both may be NULL. */
uint8_t *oracle_quantize_within(embq_format format, const float *values, const float *ranges,
                                int64_t rows, int64_t dim, uint8_t *mask);

float *oracle_decode(embq_format format, const uint8_t *packed, int64_t rows, int64_t dim);

/* One step of a weighted sum. */
void oracle_add_row(embq_format format, const uint8_t *row, int64_t dim, float weight, float *sums);

/* With -0 below +0. */
float oracle_greater(float a, float b);

#endif
