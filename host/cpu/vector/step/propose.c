/* The new values of a block of touched rows. They go through scratch memory that stays in L1, so
 * one loop serves any dim. */
#include "host/cpu/vector/step/shared.h"

typedef float chain_sums
    __attribute__((vector_size(4 * EMBQ_SQUARE_CHAINS), aligned(4), may_alias));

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

INLINE void add_all_uses(embq_row_block *block, embq_dtype wire) {
  const int32_t dim = block->shard->dim;
  for (int32_t index = 0; index < block->count; index++)
    add_uses(block, wire, &block->rows[index], dim);
}

/* These two touch only the first `count` elements, which start on a byte. */
INLINE floats load_some_codes(const uint8_t *at, int count, int bits) {
  uint8_t tail[LANES + sizeof(int32_t)] = {0};
  if (count < LANES)
    at = memcpy(tail, at, (size_t)(count * bits + 7) / 8);
  return load_codes(at, bits);
}

INLINE floats load_remainder(const int8_t *at, int count) {
  int8_t tail[LANES] = {0};
  return load_signed_bytes(count < LANES ? memcpy(tail, at, (size_t)count) : at);
}

typedef struct old_row {
  const uint8_t *codes;
  const int8_t *remainder;
  vector_params params;
  floats unit;
  /* SGD multiplies in the fused step and Adagrad before it, so one of the two is 1 or -1. */
  floats early_rate;
  floats fused_rate;
} old_row;

/* Replaces a vector of the gradient with the new values. */
INLINE floats descend(embq_encoding encoding, const old_row *old, bool has_remainder, size_t vector,
                      int count, float *values) {
  const uint8_t *at = old->codes + element_bytes(encoding, (int64_t)vector);
  floats value =
      embq_is_float(encoding)
          ? load_floats(at, encoding.stored_dtype, count)
          : fused(old->params.scale, load_some_codes(at, count, encoding.bits), old->params.bias);
  if (has_remainder)
    value = fused(old->unit, load_remainder(old->remainder + vector * LANES, count), value);
  value = fused(old->fused_rate, old->early_rate * load(values + vector * LANES), value);
  store(values + vector * LANES, value);
  return value;
}

INLINE lane_extremes descend_vectors(embq_encoding encoding, const old_row *old, bool has_remainder,
                                     size_t columns, float *values) {
  lane_extremes found = {(ints){0} + INT32_MAX, (ints){0} + INT32_MIN, {0}};
  _Pragma("GCC unroll 2") for (size_t vector = 0; vector < columns / LANES; vector++) {
    found = join_extremes(
        found, extremes_of(descend(encoding, old, has_remainder, vector, LANES, values)));
  }
  const int rest = (int)(columns % LANES);
  if (rest) {
    const floats last = descend(encoding, old, has_remainder, columns / LANES, rest, values);
    found = join_extremes(found, extremes_of(keep_first(last, rest, splat(last[0]))));
  }
  return found;
}

INLINE lane_extremes descend_row(embq_encoding encoding, const embq_trained_shard *shard,
                                 const embq_touched_row *touched, float rate) {
  const size_t columns = (size_t)shard->shape.dim;
  float *values = touched->values + shard->first_column;
  old_row old = {embq_trained_row(shard, touched->row), embq_remainder_of(shard, touched->row),
                 .early_rate = splat(shard->sums ? rate : 1),
                 .fused_rate = splat(shard->sums ? -1 : -rate)};
  old.params = load_params(encoding, old.codes + shard->shape.code_bytes);
  old.unit = splat(embq_remainder_unit((embq_params){old.params.scale[0], 0}));
  return embq_is_affine(encoding) && old.remainder
             ? descend_vectors(encoding, &old, true, columns, values)
             : descend_vectors(encoding, &old, false, columns, values);
}

INLINE void descend_rows(embq_encoding encoding, embq_row_block *block, const float *rates,
                         const embq_row_block *next) {
  for (int32_t first = 0; first < block->count; first += LANES) {
    const int32_t count = (int32_t)embq_min(LANES, block->count - first);
    lane_extremes rows[LANES];
    for (int32_t at = 0; at < LANES; at++) {
      if (embq_is_float(encoding) || block->shard->ranges)
        prefetch_touched(next, first + at);
      rows[at] = at < count ? descend_row(encoding, block->shard, &block->rows[first + at],
                                          rates[first + at])
                            : rows[0];
    }
    const lane_ranges keys = fold_rows(rows);
    for (int32_t at = 0; at < count; at++)
      block->rows[first + at].range = (embq_range){keys.least[at], keys.greatest[at]};
  }
}

/* Gives the bits of the greatest magnitude. If that is not finite, the row is put back. */
INLINE int32_t update_in_place(const embq_row_block *block, const embq_touched_row *touched,
                               size_t dim, floats rate) {
  const embq_use first = block->uses[touched->first_use];
  const bool has_one_use = touched->end_use == touched->first_use + 1;
  if (!has_one_use)
    add_uses(block, EMBQ_DTYPE_F32, touched, (int64_t)dim);
  const float *source =
      has_one_use ? (const float *)embq_gradient_of(block->job, first) : touched->values;
  /* With 1 and -0, a sum comes through as it is. */
  const floats weight = splat(has_one_use ? first.weight : 1),
               zero = splat(has_one_use ? 0 : -0.0F);
  float *row = (float *)embq_trained_row(block->shard, touched->row), *old = block->spare;
  words doubled = {0};
  _Pragma("GCC unroll 4") for (size_t column = 0; column < dim; column += LANES) {
    const floats before = load(row + column);
    const floats after = fused(-rate, fused(weight, load(source + column), zero), before);
    store(old + column, before);
    store(row + column, after);
    doubled = word_max(doubled, (words)after << 1);
  }
  const int32_t greatest = greatest_lane((ints)(doubled >> 1));
  if (greatest >= (int32_t)EMBQ_F32_INFINITY)
    memcpy(row, old, dim * sizeof *row);
  return greatest;
}

INLINE void update_rows_in_place(embq_row_block *block, const embq_row_block *next) {
  enum { HALF = EMBQ_BLOCK_ROWS / 2 };
  const floats rate = splat(block->job->settings->learning_rate);
  const size_t dim = (size_t)block->shard->dim;
  for (int32_t index = 0; index < block->count; index++) {
    prefetch_touched(next, index);
    prefetch_touched(index < HALF ? block : next, index ^ HALF);
    block->rows[index].range =
        (embq_range){0, update_in_place(block, &block->rows[index], dim, rate)};
  }
}

void OF_SET(propose_rows)(embq_row_block *block, const embq_row_block *next) {
  const embq_trained_shard *shard = block->shard;
  const embq_step_settings settings = *block->job->settings;
  if (is_updated_in_place(block)) {
    update_rows_in_place(block, next);
    return;
  }
  if (block->job->wire == EMBQ_DTYPE_F32)
    add_all_uses(block, EMBQ_DTYPE_F32);
  else if (block->job->wire == EMBQ_DTYPE_F16)
    add_all_uses(block, EMBQ_DTYPE_F16);
  else
    add_all_uses(block, EMBQ_DTYPE_BF16);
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
#define TRAINED_CALL(encoding) descend_rows(encoding, block, rates, next)
  switch (shard->shape.format) { EMBQ_FOR_EACH_FORMAT(TRAINED_CASE) }
#undef TRAINED_CALL
}
