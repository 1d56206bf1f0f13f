/* Encoding one trellis row, read where it lies. */
#ifndef EMBQ_CPU_PLAIN_TRELLIS_H
#define EMBQ_CPU_PLAIN_TRELLIS_H

#include "host/base/sizes.h"
#include "host/format/formats.h"
#include "host/format/trellis_search.h"

/* Gives the row's squared error at the scale `code`, and writes its words unless `row` is NULL. */
static float encode_at_code(const uint8_t *values, embq_dtype dtype, const embq_row_shape *shape,
                            int32_t code, uint8_t *row) {
  const int word_columns = embq_word_columns(shape->encoding.bits);
  const float scale = embq_scale_of_code((uint32_t)code);
  float cost = 0;
  for (int32_t first = 0; first < shape->dim; first += word_columns) {
    float targets[EMBQ_MOST_WORD_COLUMNS];
    uint32_t trail[EMBQ_MOST_WORD_COLUMNS];
    const embq_word_search search = {targets, trail, 1,
                                     (int)embq_min(word_columns, shape->dim - first),
                                     first + word_columns < shape->dim ? EMBQ_ANY_CODE : code};
    for (int column = 0; column < search.columns; column++)
      targets[column] = embq_load_float(values, first + column, dtype) * (1 / scale);
    uint64_t word;
    cost += shape->encoding.bits == 4 ? embq_search_word(4, &search, &word)
                                      : embq_search_word(2, &search, &word);
    if (row)
      embq_store_word(row + first / word_columns * sizeof word, word);
  }
  return cost * (scale * scale);
}

/* Returns whether the format can hold the row. It is flattened so that the bits are constants. */
static __attribute__((flatten)) bool encode_trellis_row(const uint8_t *values, embq_dtype dtype,
                                                        const embq_row_shape *shape, uint8_t *row) {
  embq_row_size size = {0};
  for (int32_t column = 0; column < shape->dim; column++)
    size = embq_extend_size(size, embq_load_float(values, column, dtype));
  memset(row, 0, (size_t)shape->row_bytes);
  if (size.peak_bits == 0 || !embq_trellis_holds(size.peak_bits))
    return size.peak_bits == 0;
  embq_scale_trials trials = embq_begin_trials(shape->encoding.bits, size, shape->dim);
  for (int trial = 0; trial <= EMBQ_SCALE_TRIALS; trial++)
    embq_end_trial(&trials, trial,
                   encode_at_code(values, dtype, shape, embq_trial_code(&trials, trial),
                                  trial == EMBQ_SCALE_TRIALS ? row : NULL));
  return true;
}

#endif
