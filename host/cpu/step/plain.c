/* The plainest statement of a row's step. */
#include "host/base/sizes.h"
#include "host/cpu/step/block.h"
#include "host/format/row_view.h"

static float add_uses(const embq_row_block *block, const embq_touched_row *touched,
                      int32_t column) {
  float gradient = 0;
  for (int32_t first = touched->first_use; first < touched->end_use; first += EMBQ_CHUNK_USES) {
    float chunk = 0;
    for (int32_t at = first; at < embq_min(first + EMBQ_CHUNK_USES, touched->end_use); at++) {
      const embq_use use = block->uses[at];
      chunk =
          fmaf(use.weight,
               embq_load_float(embq_gradient_of(block->job, use), column, block->job->wire), chunk);
    }
    gradient = first == touched->first_use ? chunk : gradient + chunk;
  }
  return gradient;
}

static embq_row_view view_of(const embq_trained_shard *shard, int64_t row) {
  const int64_t bytes = shard->shape.row_bytes;
  const embq_view view = {embq_trained_row(shard, row), 1, bytes, bytes, EMBQ_DTYPE_U8, embq_cpu()};
  return embq_view_rows(shard->shape, EMBQ_LAYOUT_PACKED, &view);
}

static void propose_row(const embq_row_block *block, embq_touched_row *touched) {
  const embq_trained_shard *shard = block->shard;
  const embq_step_settings *settings = block->job->settings;
  float chains[EMBQ_SQUARE_CHAINS] = {0};
  for (int32_t column = 0; column < shard->dim; column++) {
    const float gradient = touched->values[column] = add_uses(block, touched, column);
    chains[column % EMBQ_SQUARE_CHAINS] += gradient * gradient;
  }
  float rate = settings->learning_rate;
  if (shard->sums) {
    touched->sum_of_squares =
        embq_next_sum(shard->sums[touched->row], embq_add_chains(chains), shard->dim);
    rate = embq_adagrad_rate(rate, touched->sum_of_squares, settings->eps);
  }
  const embq_row_view old = view_of(shard, touched->row);
  const embq_params params = embq_row_params(&old, 0);
  const int8_t *remainder = embq_remainder_of(shard, touched->row);
  float *values = touched->values + shard->first_column;
  touched->range = embq_empty_range();
  for (int32_t column = 0; column < shard->shape.dim; column++) {
    float value = embq_decode(shard->shape.encoding, params, embq_row_element(&old, 0, column));
    if (remainder)
      value = fmaf(embq_remainder_unit(params), remainder[column], value);
    values[column] = embq_descend(shard->sums, rate, values[column], value);
    touched->range = embq_extend_range(touched->range, values[column]);
  }
}

void embq_propose_plainly(embq_row_block *block, const embq_row_block *next) {
  (void)next;
  for (int32_t index = 0; index < block->count; index++)
    propose_row(block, &block->rows[index]);
}

static void store_row(const embq_trained_shard *shard, const embq_touched_row *touched,
                      uint64_t random_key) {
  const embq_encoding encoding = shard->shape.encoding;
  const embq_quantizer quantizer = touched->quantizer;
  const embq_row_view target = view_of(shard, touched->row);
  int8_t *remainder = embq_remainder_of(shard, touched->row);
  memset(target.codes, 0, (size_t)shard->shape.code_bytes);
  for (int32_t column = 0; column < shard->shape.dim; column++) {
    const uint32_t in_table = (uint32_t)(shard->first_column + column);
    const float value = touched->values[in_table];
    const uint32_t random = (uint16_t)embq_draw_columns(random_key, in_table);
    const uint32_t element = remainder ? embq_encode(encoding, quantizer, value)
                                       : embq_encode_at_random(encoding, quantizer, value, random);
    embq_put_element(target.codes, column, encoding.bits, element);
    if (remainder)
      remainder[column] =
          (int8_t)embq_encode_remainder(value - embq_decode(encoding, quantizer.params, element),
                                        embq_remainder_gain(quantizer.params), random);
  }
  embq_row_finish(&target, 0, quantizer.params);
}

void embq_store_plainly(const embq_row_block *block, const embq_row_block *next) {
  (void)next;
  for (int32_t index = 0; index < block->count; index++)
    store_row(block->shard, &block->rows[index], embq_random_key(block, index));
}
