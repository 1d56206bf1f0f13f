/* Rounding the new values of a block of touched rows, and storing them. */
#include "host/cpu/vector/step/shared.h"

typedef int8_t signed_bytes __attribute__((vector_size(LANES)));

INLINE void prefetch_gradient(const embq_row_block *block, int32_t index) {
  if (index < block->count)
    prefetch_lines(embq_gradient_of(block->job, block->uses[block->rows[index].first_use]),
                   (int64_t)block->shard->dim * embq_float_bytes(block->job->wire));
}

/* A row's random bits, as far as they are yet to be written. */
typedef struct drawing {
  uint64_t key;
  uint8_t *next;
  const uint8_t *end;
} drawing;

/* For the shard's columns, and for those before it that share an output. */
INLINE drawing start_drawing(const embq_row_block *block, int32_t index, uint8_t *random) {
  const embq_trained_shard *shard = block->shard;
  const uint32_t first = (uint32_t)shard->first_column / EMBQ_DRAWN_COLUMNS;
  const uint32_t last = (uint32_t)(shard->first_column + shard->shape.dim - 1) / EMBQ_DRAWN_COLUMNS;
  return (drawing){embq_random_key(block, index) + first * EMBQ_SPLITMIX_STEP, random,
                   random + (last - first + 1) * sizeof(uint64_t)};
}

INLINE void draw_outputs(drawing *stream, int count) {
  UNROLLED for (int at = 0; at < count; at++) {
    const uint64_t bits = embq_draw(stream->key, 0);
    memcpy(stream->next, &bits, sizeof bits);
    stream->key += EMBQ_SPLITMIX_STEP;
    stream->next += sizeof bits;
  }
}

INLINE void finish_drawing(drawing *stream) {
  while (stream->next < stream->end)
    draw_outputs(stream, 1);
}

/* embq_round_at_random. Taking the half from the other side is exact wherever it matters. */
INLINE floats round_at_random(floats steps, const uint8_t *random) {
  const floats below = round_down(steps);
  const ints goes_up =
      fused(steps - below, splat(65536), splat(-0.5F)) > load_unsigned_shorts(random);
  return below + (floats)(goes_up & (ints)splat(1));
}

INLINE floats round_float(embq_dtype dtype, floats value, const uint8_t *random) {
  if (dtype == EMBQ_DTYPE_BF16)
    return (floats)(((words)value + ((words)load_floats(random, dtype, LANES) >> 16)) & 0xffff0000);
  const words step =
      word_max((words)value & EMBQ_F32_INFINITY, (words){0} + 0x38800000) - (10 << 23);
  return round_at_random(value * (floats)((254U << 23) - step), random) * (floats)step;
}

typedef struct new_row {
  uint8_t *codes;
  int8_t *remainder;
  const uint8_t *random;
  const float *values;
  vector_params params;
  floats inverse_scale;
  floats gain;
} new_row;

INLINE const uint8_t *random_at(const new_row *row, size_t column) {
  return row->random + column * sizeof(uint16_t);
}

/* Gives the codes or the values. */
INLINE floats round_vector(embq_encoding encoding, const new_row *row, bool has_remainder,
                           size_t column) {
  const floats value = load(row->values + column);
  if (encoding.stored_dtype == EMBQ_DTYPE_F32)
    return value;
  if (embq_is_float(encoding))
    return round_float(encoding.stored_dtype, value, random_at(row, column));
  floats steps = (value - row->params.bias) * row->inverse_scale;
  /* With an exact bias and scale, the nearest code is never out of range. */
  if (!has_remainder || encoding.param_dtype != EMBQ_DTYPE_F32)
    steps = float_min(float_max(steps, splat(0)), splat((float)embq_top_code(encoding)));
  if (has_remainder)
    return steps + 0x1p23F - 0x1p23F;
  return round_at_random(steps, random_at(row, column));
}

INLINE floats lost_parts(const new_row *row, size_t column, floats codes, bool has_finite_gain) {
  const floats lost =
      load(row->values + column) - fused(row->params.scale, codes, row->params.bias);
  floats parts = lost * row->gain;
  if (!has_finite_gain)
    parts = (floats)((ints)parts & (lost != 0));
  const floats most = splat(EMBQ_MOST_REMAINDER);
  return float_min(float_max(parts, -most), most);
}

INLINE floats round_remainder(const new_row *row, size_t column, floats parts) {
  return round_at_random(parts, random_at(row, column)) + EMBQ_REMAINDER_ZERO;
}

INLINE void store_vector(embq_encoding encoding, const new_row *row, bool has_remainder,
                         size_t column, int count) {
  const floats rounded = round_vector(encoding, row, has_remainder, column);
  uint8_t *at = row->codes + element_bytes(encoding, (int64_t)(column / LANES));
  if (embq_is_float(encoding))
    store_floats(at, encoding.stored_dtype, count, rounded);
  else
    store_some_codes(at, count < LANES ? keep_first(rounded, count, splat(0)) : rounded, count,
                     encoding.bits);
  if (has_remainder) {
    signed_bytes bytes;
    store_some_codes((uint8_t *)&bytes,
                     round_remainder(row, column, lost_parts(row, column, rounded, false)), LANES,
                     8);
    bytes ^= INT8_MIN;
    memcpy(row->remainder + column, &bytes, (size_t)count);
  }
}

/* Each vector is one long chain, so four go through its parts side by side. The scalar units
 * meanwhile draw as many columns for the next row. */
INLINE void store_four_vectors(embq_encoding encoding, const new_row *row, bool has_remainder,
                               size_t column, drawing *ahead) {
  floats four[4];
  UNROLLED for (size_t at = 0; at < 4; at++) {
    four[at] = round_vector(encoding, row, has_remainder, column + at * LANES);
  }
  store_codes(row->codes + element_bytes(encoding, (int64_t)(column / LANES)), four, encoding.bits);
  draw_outputs(ahead, LANES / 2);
  if (has_remainder) {
    UNROLLED for (size_t at = 0; at < 4; at++) {
      four[at] = lost_parts(row, column + at * LANES, four[at], true);
    }
    UNROLLED for (size_t at = 0; at < 4; at++) {
      four[at] = round_remainder(row, column + at * LANES, four[at]);
    }
    words bytes;
    store_codes((uint8_t *)&bytes, four, 8);
    bytes ^= 0x80808080;
    memcpy(row->remainder + column, &bytes, sizeof bytes);
  }
  draw_outputs(ahead, LANES / 2);
}

INLINE void store_vectors(embq_encoding encoding, const new_row *row, bool has_remainder,
                          size_t columns, drawing *ahead) {
  const bool takes_fours = embq_is_affine(encoding) && embq_is_finite(row->gain[0]);
  size_t column = 0;
  for (; takes_fours && column + 4 * (size_t)LANES <= columns; column += 4 * (size_t)LANES)
    store_four_vectors(encoding, row, has_remainder, column, ahead);
  for (; column + LANES <= columns; column += LANES) {
    store_vector(encoding, row, has_remainder, column, LANES);
    if (encoding.stored_dtype != EMBQ_DTYPE_F32)
      draw_outputs(ahead, LANES / EMBQ_DRAWN_COLUMNS);
  }
  if (column < columns)
    store_vector(encoding, row, has_remainder, column, (int)(columns - column));
}

/* The random bits of a row and of the next lie in the two halves of the spare row, in turns. */
INLINE void store_block(embq_encoding encoding, const embq_row_block *block,
                        const embq_row_block *next) {
  const embq_trained_shard *shard = block->shard;
  const bool draws = encoding.stored_dtype != EMBQ_DTYPE_F32;
  const size_t columns = (size_t)shard->shape.dim;
  uint8_t *random[2] = {(uint8_t *)block->spare,
                        (uint8_t *)(block->spare + embq_scratch_row_floats(shard->dim) / 2)};
  const size_t skipped = (size_t)shard->first_column % EMBQ_DRAWN_COLUMNS * sizeof(uint16_t);
  drawing ahead = start_drawing(block, 0, random[0]);
  for (int32_t index = 0; index < block->count; index++) {
    if (draws)
      finish_drawing(&ahead);
    ahead = start_drawing(block, index + (index + 1 < block->count), random[(index + 1) % 2]);
    prefetch_touched(next, index);
    if (embq_is_affine(encoding))
      prefetch_gradient(next, index);
    const embq_touched_row *touched = &block->rows[index];
    const embq_params params = touched->quantizer.params;
    const new_row row = {embq_trained_row(shard, touched->row),
                         embq_remainder_of(shard, touched->row),
                         random[index % 2] + skipped,
                         touched->values + shard->first_column,
                         {splat(params.scale), splat(params.bias)},
                         splat(touched->quantizer.inverse_scale),
                         splat(embq_remainder_gain(params))};
    if (embq_is_affine(encoding) && row.remainder)
      store_vectors(encoding, &row, true, columns, &ahead);
    else
      store_vectors(encoding, &row, false, columns, &ahead);
    store_params(encoding, params.scale, params.bias, row.codes + shard->shape.code_bytes);
  }
}

void OF_SET(store_rows)(const embq_row_block *block, const embq_row_block *next) {
  if (is_updated_in_place(block))
    return;
#define TRAINED_CALL(encoding) store_block(encoding, block, next)
  switch (block->shard->shape.format) { EMBQ_FOR_EACH_FORMAT(TRAINED_CASE) }
#undef TRAINED_CALL
}
