/* A step's arithmetic on a block of touched rows. Their values go through scratch memory that stays
 * in L1, so one loop serves any dim. */
#include "host/cpu/lookahead.h"
#include "host/cpu/vector/quantize_steps.h"

typedef float chain_sums
    __attribute__((vector_size(4 * EMBQ_SQUARE_CHAINS), aligned(4), may_alias));
typedef int8_t signed_bytes __attribute__((vector_size(LANES)));

INLINE floats load(const float *at) {
  return load_floats((const uint8_t *)at, EMBQ_DTYPE_F32, LANES);
}

INLINE void store(float *at, floats vector) {
  store_floats((uint8_t *)at, EMBQ_DTYPE_F32, LANES, vector);
}

/* It reads and writes whole vectors, past `dim` too. */
INLINE void add_chunk(const embq_step_job *job, embq_dtype wire, const embq_use *uses,
                      int32_t count, int64_t dim, float *sums) {
  const int64_t bytes = embq_float_bytes(wire);
  const uint8_t *gradient = embq_gradient_of(job, uses[0]);
  floats weight = splat(uses[0].weight);
  _Pragma("GCC unroll 2") for (int64_t column = 0; column < dim; column += LANES) {
    store(sums + column,
          fused(weight, load_floats(gradient + column * bytes, wire, LANES), splat(0)));
  }
  for (int32_t at = 1; at < count; at++) {
    gradient = embq_gradient_of(job, uses[at]);
    weight = splat(uses[at].weight);
    _Pragma("GCC unroll 2") for (int64_t column = 0; column < dim; column += LANES) {
      store(sums + column, fused(weight, load_floats(gradient + column * bytes, wire, LANES),
                                 load(sums + column)));
    }
  }
}

INLINE void add_uses(const embq_row_block *block, embq_dtype wire, const embq_touched_row *touched,
                     int64_t dim) {
  float *values = touched->values;
  for (int32_t first = touched->first_use; first < touched->end_use; first += EMBQ_CHUNK_USES) {
    const bool is_first = first == touched->first_use;
    add_chunk(block->job, wire, block->uses + first,
              (int32_t)embq_min(EMBQ_CHUNK_USES, touched->end_use - first), dim,
              is_first ? values : block->spare);
    for (int64_t column = 0; !is_first && column < dim; column += LANES)
      store(values + column, load(values + column) + load(block->spare + column));
  }
}

INLINE float add_squares(const float *gradient, int32_t dim) {
  chain_sums chains = {0};
  int32_t column = 0;
  for (; column + EMBQ_SQUARE_CHAINS <= dim; column += EMBQ_SQUARE_CHAINS) {
    const chain_sums some = *(const chain_sums *)(gradient + column);
    chains += some * some;
  }
  float sums[EMBQ_SQUARE_CHAINS];
  memcpy(sums, &chains, sizeof sums);
  for (; column < dim; column++)
    sums[column % EMBQ_SQUARE_CHAINS] += gradient[column] * gradient[column];
  return embq_add_chains(sums);
}

INLINE void prefetch_touched(const embq_row_block *block, int32_t index) {
  const embq_trained_shard *shard = block->shard;
  const embq_touched_row *touched = &block->rows[index];
  const int8_t *remainder = embq_remainder_of(shard, touched->row);
  embq_prefetch_bytes(embq_trained_row(shard, touched->row), shard->shape.row_bytes, true);
  if (remainder)
    embq_prefetch_bytes((const uint8_t *)remainder, shard->shape.dim, true);
  if (shard->sums)
    embq_prefetch((const uint8_t *)(shard->sums + touched->row), 0, true);
}

INLINE void add_all_uses(embq_row_block *block, embq_dtype wire, const embq_row_block *next) {
  const int32_t dim = block->shard->dim;
  for (int32_t index = 0; index < block->count; index++) {
    if (index < next->count)
      prefetch_touched(next, index);
    add_uses(block, wire, &block->rows[index], dim);
  }
}

/* These two touch only the first `count` elements, which start on a byte. */
INLINE floats load_some_codes(const uint8_t *at, int count, int bits) {
  uint8_t tail[LANES + sizeof(int32_t)] = {0};
  if (count < LANES)
    at = memcpy(tail, at, (size_t)(count * bits + 7) / 8);
  return load_codes(at, bits);
}

INLINE floats load_remainder(const int8_t *at, int count) {
  signed_bytes bytes = {0};
  memcpy(&bytes, at, (size_t)count);
  bytes ^= INT8_MIN;
  return load_codes((const uint8_t *)&bytes, 8) - 128;
}

typedef struct old_row {
  const uint8_t *codes;
  const int8_t *remainder;
  vector_params params;
  floats unit;
  floats rate;
  bool is_adagrad;
} old_row;

/* Replaces a vector of the gradient with the new values. */
INLINE floats descend(embq_encoding encoding, const old_row *old, int64_t column, int count,
                      float *values) {
  const uint8_t *at = old->codes + element_bytes(encoding, column / LANES);
  floats value =
      embq_is_float(encoding)
          ? load_floats(at, encoding.stored_dtype, count)
          : fused(old->params.scale, load_some_codes(at, count, encoding.bits), old->params.bias);
  if (embq_is_affine(encoding) && old->remainder)
    value = fused(old->unit, load_remainder(old->remainder + column, count), value);
  const floats gradient = load(values + column);
  if (old->is_adagrad)
    value -= old->rate * gradient;
  else
    value = fused(-old->rate, gradient, value);
  store(values + column, value);
  return value;
}

INLINE lane_extremes descend_row(embq_encoding encoding, const embq_trained_shard *shard,
                                 const embq_touched_row *touched, float rate) {
  const int64_t columns = shard->shape.dim;
  float *values = touched->values + shard->first_column;
  old_row old = {embq_trained_row(shard, touched->row), embq_remainder_of(shard, touched->row),
                 .rate = splat(rate), .is_adagrad = shard->sums};
  old.params = load_params(encoding, old.codes + shard->shape.code_bytes);
  old.unit = splat(embq_remainder_unit((embq_params){old.params.scale[0], 0}));
  lane_extremes found = {(ints){0} + INT32_MAX, (ints){0} + INT32_MIN, {0}};
  int64_t column = 0;
  for (; column + LANES <= columns; column += LANES)
    found = join_extremes(found, extremes_of(descend(encoding, &old, column, LANES, values)));
  if (column < columns) {
    const floats last = descend(encoding, &old, column, (int)(columns - column), values);
    found = join_extremes(found,
                          extremes_of(keep_first(last, (int)(columns - column), splat(last[0]))));
  }
  return found;
}

INLINE void descend_rows(embq_encoding encoding, embq_row_block *block, const float *rates) {
  for (int32_t index = 0; index < block->count; index++) {
    embq_touched_row *touched = &block->rows[index];
    const lane_ranges keys = keys_of(descend_row(encoding, block->shard, touched, rates[index]));
    touched->range = (embq_range){least_lane(keys.least), greatest_lane(keys.greatest)};
  }
}

#define TRAINED_CASE(format, name, bits, param_dtype, stored_dtype, family)                        \
  case format:                                                                                     \
    if (embq_can_be_trained((embq_encoding){bits, param_dtype, stored_dtype, family}))             \
      TRAINED_CALL(((embq_encoding){bits, param_dtype, stored_dtype, family}));                    \
    break;

void OF_SET(propose_rows)(embq_row_block *block, const embq_row_block *next) {
  const embq_trained_shard *shard = block->shard;
  const embq_step_settings settings = *block->job->settings;
  if (block->job->wire == EMBQ_DTYPE_F32)
    add_all_uses(block, EMBQ_DTYPE_F32, next);
  else if (block->job->wire == EMBQ_DTYPE_F16)
    add_all_uses(block, EMBQ_DTYPE_F16, next);
  else
    add_all_uses(block, EMBQ_DTYPE_BF16, next);
  float rates[EMBQ_BLOCK_ROWS];
  for (int32_t index = 0; index < block->count; index++) {
    embq_touched_row *touched = &block->rows[index];
    rates[index] = settings.learning_rate;
    if (!shard->sums)
      continue;
    touched->sum_of_squares = embq_next_sum(shard->sums[touched->row],
                                            add_squares(touched->values, shard->dim), shard->dim);
    rates[index] = embq_adagrad_rate(settings.learning_rate, touched->sum_of_squares, settings.eps);
  }
#define TRAINED_CALL(encoding) descend_rows(encoding, block, rates)
  switch (shard->shape.format) { EMBQ_FOR_EACH_FORMAT(TRAINED_CASE) }
#undef TRAINED_CALL
}

/* Writes the 16 bits of each of the shard's columns, and gives the first's place. */
INLINE const uint8_t *draw_columns(const embq_trained_shard *shard, uint64_t key, float *spare) {
  const uint32_t first = (uint32_t)shard->first_column / EMBQ_DRAWN_COLUMNS;
  const int32_t skipped = shard->first_column % EMBQ_DRAWN_COLUMNS;
  uint64_t *outputs = (uint64_t *)spare;
  for (uint32_t at = 0; (int32_t)at * EMBQ_DRAWN_COLUMNS < skipped + shard->shape.dim; at++) {
    const uint64_t bits = embq_draw(key, first + at);
    memcpy(outputs + at, &bits, sizeof bits);
  }
  return (const uint8_t *)spare + skipped * sizeof(uint16_t);
}

/* embq_round_at_random. `random` has its bits in the top half of each lane. */
INLINE floats round_at_random(floats steps, words random) {
  const floats threshold = (floats)(random >> 9 | 0x3f800040) - 1;
  const floats nearest = steps + 0x1.8p23F - 0x1.8p23F;
  const floats below = nearest - (floats)((nearest > steps) & (ints)splat(1));
  return below + (floats)((steps - below > threshold) & (ints)splat(1));
}

INLINE floats round_float(embq_dtype dtype, floats value, words random) {
  if (dtype == EMBQ_DTYPE_BF16)
    return (floats)(((words)value + (random >> 16)) & 0xffff0000);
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

/* Gives the codes or the values, and in *kept the remainders plus 128. */
INLINE floats round_vector(embq_encoding encoding, const new_row *row, bool has_remainder,
                           int64_t column, floats *kept) {
  const floats value = load(row->values + column);
  if (encoding.stored_dtype == EMBQ_DTYPE_F32)
    return value;
  const words random =
      (words)load_floats(row->random + column * sizeof(uint16_t), EMBQ_DTYPE_BF16, LANES);
  if (embq_is_float(encoding))
    return round_float(encoding.stored_dtype, value, random);
  const floats steps =
      float_min(float_max((value - row->params.bias) * row->inverse_scale, splat(0)),
                splat((float)embq_top_code(encoding)));
  if (!has_remainder)
    return round_at_random(steps, random);
  const floats code = steps + 0x1p23F - 0x1p23F;
  const floats lost = value - fused(row->params.scale, code, row->params.bias);
  const floats parts = (floats)((ints)(lost * row->gain) & (lost != 0));
  const floats most = splat(EMBQ_MOST_REMAINDER);
  *kept = round_at_random(float_min(float_max(parts, -most), most), random) + 128;
  return code;
}

INLINE void store_vector(embq_encoding encoding, const new_row *row, bool has_remainder,
                         int64_t column, int count) {
  floats kept;
  const floats rounded = round_vector(encoding, row, has_remainder, column, &kept);
  uint8_t *at = row->codes + element_bytes(encoding, column / LANES);
  if (embq_is_float(encoding))
    store_floats(at, encoding.stored_dtype, count, rounded);
  else
    store_some_codes(at, count < LANES ? keep_first(rounded, count, splat(0)) : rounded, count,
                     encoding.bits);
  if (has_remainder) {
    signed_bytes bytes;
    store_some_codes((uint8_t *)&bytes, kept, LANES, 8);
    bytes ^= INT8_MIN;
    memcpy(row->remainder + column, &bytes, (size_t)count);
  }
}

INLINE void store_vectors(embq_encoding encoding, const new_row *row, bool has_remainder,
                          int64_t columns) {
  int64_t column = 0;
  for (; column + LANES <= columns; column += LANES)
    store_vector(encoding, row, has_remainder, column, LANES);
  if (column < columns)
    store_vector(encoding, row, has_remainder, column, (int)(columns - column));
}

INLINE void store_block(embq_encoding encoding, const embq_row_block *block) {
  const embq_trained_shard *shard = block->shard;
  for (const embq_touched_row *touched = block->rows; touched < block->rows + block->count;
       touched++) {
    const embq_params params = touched->quantizer.params;
    new_row row = {embq_trained_row(shard, touched->row),
                   embq_remainder_of(shard, touched->row),
                   .values = touched->values + shard->first_column,
                   .params = {splat(params.scale), splat(params.bias)},
                   .inverse_scale = splat(touched->quantizer.inverse_scale),
                   .gain = splat(embq_remainder_gain(params))};
    if (encoding.stored_dtype != EMBQ_DTYPE_F32)
      row.random = draw_columns(shard, touched->random_key, block->spare);
    if (embq_is_affine(encoding) && row.remainder)
      store_vectors(encoding, &row, true, shard->shape.dim);
    else
      store_vectors(encoding, &row, false, shard->shape.dim);
    store_params(encoding, params.scale, params.bias, row.codes + shard->shape.code_bytes);
  }
}

void OF_SET(store_rows)(const embq_row_block *block) {
#define TRAINED_CALL(encoding) store_block(encoding, block)
  switch (block->shard->shape.format) { EMBQ_FOR_EACH_FORMAT(TRAINED_CASE) }
#undef TRAINED_CALL
}
