/* The build compiles each file of this folder once for each instruction set, and names that set's
 * header in EMBQ_VECTOR_SET. This declares what the files give each other. */
#ifndef EMBQ_CPU_VECTOR_SET_H
#define EMBQ_CPU_VECTOR_SET_H

#include EMBQ_VECTOR_SET

int64_t OF_SET(quantize)(const embq_view *values, const embq_observed *ranges,
                         const embq_row_view *target, int64_t begin, int64_t end);
int64_t OF_SET(quantize_mse)(const embq_view *values, const embq_row_view *target, int64_t begin,
                             int64_t end);
int64_t OF_SET(quantize_trellis)(const embq_view *values, const embq_row_view *target,
                                 int64_t begin, int64_t end);
embq_range OF_SET(row_range)(const uint8_t *values, embq_dtype dtype, int32_t dim);
void OF_SET(pool)(const embq_pool_piece *piece);
int32_t OF_SET(rows_ahead)(const embq_row_shape *shape, bool is_far);
void OF_SET(propose_rows)(embq_row_block *block, const embq_row_block *next);
void OF_SET(store_rows)(const embq_row_block *block, const embq_row_block *next);

#endif
