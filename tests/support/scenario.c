#include "tests/support/scenario.h"

#include "tests/support/hot.h"

#include <math.h>

static bool is_pooled(const scenario *plan) {
  return plan->features->pooling != EMBQ_POOLING_NONE;
}

int64_t bags_of(const scenario *plan, int64_t feature) {
  return plan->batch_sizes.at  ? plan->batch_sizes.at[feature]
         : plan->first_bags.at ? plan->samples
                               : (plan->offsets.count - 1) / plan->feature_count;
}

static int64_t samples_of(const scenario *plan) {
  return plan->inverse.at ? plan->inverse.count / plan->feature_count : bags_of(plan, 0);
}

static bool is_flat(const scenario *plan) {
  return is_pooled(plan) && plan->batch_sizes.at && !plan->inverse.at;
}

int64_t output_rows(const scenario *plan) {
  int64_t values = 0;
  for (int64_t index = 0; index < plan->feature_count; index++)
    values += bags_of(plan, index) * plan->features[index].table->dim;
  return is_flat(plan) ? values : is_pooled(plan) ? samples_of(plan) : plan->ids.count;
}

int64_t output_columns(const scenario *plan) {
  int64_t columns = 0;
  for (int64_t index = 0; index < (is_pooled(plan) ? plan->feature_count : 1); index++)
    columns += plan->features[index].table->dim;
  return is_flat(plan) ? 1 : columns;
}

embq_dtype output_dtype(const scenario *plan) {
  return plan->output_dtype ? plan->output_dtype : EMBQ_DTYPE_F32;
}

static guarded guard_numbers(numbers list, int64_t rows, int64_t columns, bool wide,
                             placement place) {
  int32_t *narrow = temporary(list.count * 4);
  for (int64_t index = 0; index < list.count && !wide; index++) {
    cr_assert(list.at[index] >= INT32_MIN && list.at[index] <= INT32_MAX);
    narrow[index] = (int32_t)list.at[index];
  }
  return wide ? guard_input(list.at, EMBQ_DTYPE_I64, rows, columns, place)
              : guard_input(narrow, EMBQ_DTYPE_I32, rows, columns, place);
}

bool resolves(const scenario *plan) {
  for (const test_feature *one = plan->features; one < plan->features + plan->feature_count; one++)
    if (one->mapping || ((!one->planned || one->planned->placement == EMBQ_PLACE_REPLICATE) &&
                         one->table->handle && hot_info_of(one->table->handle).slots > 0))
      return true;
  return false;
}

embq_lookup *lookup_of(const scenario *plan) {
  embq_feature *features = temporary(plan->feature_count * (int64_t)sizeof *features);
  for (int64_t index = 0; index < plan->feature_count; index++) {
    const test_feature *given = &plan->features[index];
    features[index] = (embq_feature){
        sizeof *features,  given->table->handle, given->pooling,     given->has_padding_id,
        given->padding_id, given->ids_per_bag,   given->id_capacity, given->batch};
  }
  const embq_lookup_options options = {
      sizeof options, .flags = plan->tolerate_bad_ids ? EMBQ_LOOKUP_TOLERATE_BAD_IDS : 0,
      plan->communicator, plan->plan};
  embq_lookup *lookup;
  OK(embq_lookup_create(&lookup, features, plan->feature_count, &options));
  return lookup;
}

staged_lookup stage(const scenario *plan) {
  staged_lookup staged = {.lookup = lookup_of(plan)};
  size_t workspace_bytes;
  OK(embq_lookup_workspace_size(staged.lookup, samples_of(plan), plan->ids.count,
                                &workspace_bytes));
  const placement vector = {.shift = plan->place.shift, .tight = plan->place.tight};
  staged.ids = guard_numbers(plan->ids, plan->ids.count, 1, plan->wide_ids, vector);
  staged.offsets =
      guard_numbers(plan->offsets, plan->offsets.count - (plan->bag_form == EMBQ_BAGS_STARTED), 1,
                    plan->wide_offsets, vector);
  staged.weights =
      guard_input(plan->weights, EMBQ_DTYPE_F32, plan->weights ? plan->ids.count : 0, 1, vector);
  staged.output = guard_output(output_dtype(plan), output_rows(plan), output_columns(plan),
                               is_flat(plan) ? vector : plan->place);
  staged.inverse =
      guard_numbers(plan->inverse, plan->feature_count, plan->inverse.count / plan->feature_count,
                    plan->wide_offsets, plan->place);
  embq_batch uneven = {sizeof uneven, .output = staged.output.view};
  if (resolves(plan))
    uneven = (embq_batch){sizeof uneven,       staged.ids.view,
                          staged.offsets.view, plan->weights ? staged.weights.view : (embq_view){0},
                          staged.output.view,  .bag_form = plan->bag_form};
  if (plan->inverse.at)
    uneven.inverse_indices = staged.inverse.view;
  if (plan->batch_sizes.at)
    uneven.batch_sizes = host_list(plan->batch_sizes);
  if (plan->first_bags.at)
    uneven.first_bags = host_list(plan->first_bags);
  if (plan->batch_sizes.at || plan->first_bags.at)
    OK(embq_lookup_batch_workspace_size(staged.lookup, &uneven, &workspace_bytes));
  staged.workspace = guard_output(EMBQ_DTYPE_U8, (int64_t)workspace_bytes, 1, (placement){0});
  staged.batch = (embq_batch){.struct_size = sizeof staged.batch,
                              .indices = staged.ids.view,
                              .offsets = staged.offsets.view,
                              .weights = plan->weights ? staged.weights.view : (embq_view){0},
                              .output = staged.output.view,
                              .workspace = staged.workspace.view.data,
                              .workspace_bytes = workspace_bytes,
                              .batch_sizes = uneven.batch_sizes,
                              .inverse_indices = uneven.inverse_indices,
                              .first_bags = uneven.first_bags,
                              .bag_form = plan->bag_form};
  if (plan->bag_form == EMBQ_BAGS_EQUAL)
    staged.batch.offsets = (embq_view){0};
  if (plan->omits_offsets)
    staged.batch = (embq_batch){sizeof staged.batch, staged.ids.view, .output = staged.output.view,
                                resolves(plan) ? staged.batch.workspace : NULL,
                                resolves(plan) ? workspace_bytes : 0};
  if (plan->communicator) /* the buffers are allocated on every rank before any runs */
    OK(embq_communicator_agree(plan->communicator, EMBQ_OK));
  return staged;
}

float *unstage(staged_lookup *staged) {
  const embq_view output = staged->output.view;
  const void *elements = guard_release(&staged->output);
  guard_release(&staged->ids);
  guard_release(&staged->offsets);
  guard_release(&staged->weights);
  guard_release(&staged->workspace);
  guard_release(&staged->inverse);
  embq_lookup_free(staged->lookup);
  return oracle_widen(elements, output.rows * output.columns, output.dtype);
}

int64_t row_for(const test_feature *feature, int64_t id, embq_faults *faults) {
  if (feature->has_padding_id && id == feature->padding_id)
    return -1;
  return oracle_row_of(feature->mapping, feature->table->rows, id, faults);
}

static const uint8_t *row_at(const test_table *table, int64_t row) {
  return table->packed + row * oracle_row_bytes(table->format, table->dim);
}

/* Pools the bag's ids from `first_row` up to `end_row`, and gives their count. */
static int64_t pool_rows(const scenario *plan, const test_feature *feature, const int64_t *ends,
                         int64_t first_row, int64_t end_row, float *pooled, embq_faults *faults) {
  const test_table *table = feature->table;
  int64_t counted = 0;
  for (int64_t position = ends[0]; position < ends[1]; position++) {
    const int64_t number = row_for(feature, plan->ids.at[position], faults);
    if (number < first_row || number >= end_row)
      continue;
    const uint8_t *row = row_at(table, number);
    if (feature->pooling == EMBQ_POOLING_MAX) {
      const float *values = oracle_decode(table->format, row, 1, table->dim);
      for (int64_t column = 0; column < table->dim; column++)
        pooled[column] = counted ? oracle_greater(pooled[column], values[column]) : values[column];
    } else {
      oracle_add_row(table->format, row, table->dim, plan->weights ? plan->weights[position] : 1,
                     pooled);
    }
    counted++;
  }
  return counted;
}

static bool has_partial_results(const test_feature *feature) {
  const embq_plan_table *planned = feature->planned;
  if (!planned || planned->placement != EMBQ_PLACE_ROW || feature->pooling == EMBQ_POOLING_NONE)
    return false;
  int64_t filled = 0;
  for (int64_t shard = 0; shard < planned->shard_count; shard++)
    filled += planned->sizes[shard] > 0;
  return filled > 1;
}

static void add_partial_sums(const scenario *plan, const test_feature *feature, const int64_t *ends,
                             float *pooled) {
  const int64_t *size = feature->planned->sizes;
  for (int64_t first = 0; first < feature->table->rows; first += *size++) {
    float *part = temporary(feature->table->dim * 4);
    pool_rows(plan, feature, ends, first, first + *size, part, &(embq_faults){0});
    for (int64_t column = 0; column<feature->table->dim && * size> 0; column++)
      pooled[column] = first == 0 ? part[column] : pooled[column] + part[column];
  }
}

static void pass_over_wire(const scenario *plan, const test_feature *feature, float *values) {
  const embq_plan_table *planned = feature->planned;
  if (!planned || planned->placement == EMBQ_PLACE_REPLICATE || has_partial_results(feature))
    return;
  embq_plan_options options = {.struct_size = sizeof options};
  OK(embq_plan_get_options(plan->plan, &options));
  const embq_format formats[] = {[EMBQ_WIRE_FP32] = EMBQ_FORMAT_FP32,
                                 [EMBQ_WIRE_FP16] = EMBQ_FORMAT_FP16,
                                 [EMBQ_WIRE_BF16] = EMBQ_FORMAT_BF16,
                                 [EMBQ_WIRE_INT8] = EMBQ_FORMAT_INT8};
  const embq_format format = formats[options.wire];
  const int64_t *size = planned->placement == EMBQ_PLACE_COLUMN ? planned->sizes : &planned->dim;
  for (int64_t first = 0; first < planned->dim && format != EMBQ_FORMAT_FP32; first += *size++)
    memcpy(values + first,
           oracle_decode(format, oracle_quantize(format, values + first, 1, *size), 1, *size),
           (size_t)*size * sizeof *values);
}

static void pool_bag(const scenario *plan, const test_feature *feature, const int64_t *ends,
                     float *pooled, embq_faults *faults) {
  const test_table *table = feature->table;
  const int64_t counted = pool_rows(plan, feature, ends, 0, table->rows, pooled, faults);
  if (has_partial_results(feature) && feature->pooling != EMBQ_POOLING_MAX)
    add_partial_sums(plan, feature, ends, pooled);
  if (feature->pooling == EMBQ_POOLING_MEAN && counted > 0)
    for (int64_t column = 0; column < table->dim; column++)
      pooled[column] /= (float)counted;
  pass_over_wire(plan, feature, pooled);
}

static void decode_owned_ids(const scenario *plan, const test_feature *const *owners,
                             outcome *result) {
  for (int64_t position = 0; position < plan->ids.count; position++) {
    const test_feature *owner = owners[position];
    const int64_t row = owner ? row_for(owner, plan->ids.at[position], &result->faults) : -1;
    if (row >= 0)
      pass_over_wire(plan, owner,
                     memcpy(result->values + position * owner->table->dim,
                            oracle_decode(owner->table->format, row_at(owner->table, row), 1,
                                          owner->table->dim),
                            (size_t)owner->table->dim * sizeof(float)));
  }
}

/* Puts one feature's [bags, dim] results where the output has them. */
static void place_results(const scenario *plan, int64_t feature, const float *results,
                          int64_t first_column, outcome *result) {
  const int64_t dim = plan->features[feature].table->dim;
  const int64_t bags = bags_of(plan, feature);
  const int64_t samples = is_flat(plan) ? bags : samples_of(plan);
  const int64_t stride = is_flat(plan) ? dim : output_columns(plan);
  for (int64_t sample = 0; sample < samples; sample++) {
    const int64_t bag = plan->inverse.at ? plan->inverse.at[feature * samples + sample] : sample;
    if (bag < 0 || bag >= bags)
      result->faults.bad_bags++;
    else
      memcpy(result->values + first_column + sample * stride, results + bag * dim,
             (size_t)dim * sizeof(float));
  }
}

bool is_bad_bag(const scenario *plan, const int64_t *ends) {
  return ends[0] < 0 || ends[0] > ends[1] || ends[1] > plan->ids.count;
}

outcome predict(const scenario *plan) {
  const int64_t columns = output_columns(plan);
  outcome result = {.values = temporary(output_rows(plan) * columns * 4)};
  const test_feature **owners = temporary(plan->ids.count * (int64_t)sizeof(test_feature *));
  const int64_t *ends = plan->offsets.at;
  const bool is_resolved = resolves(plan);
  for (int64_t bag = 0; is_resolved && bag + 1 < plan->offsets.count; bag++)
    result.faults.bad_bags += is_bad_bag(plan, ends + bag);
  const bool is_emptied = result.faults.bad_bags > 0;
  for (int64_t index = 0, first_column = 0; index < plan->feature_count; index++) {
    const test_feature *feature = &plan->features[index];
    const int64_t dim = feature->table->dim;
    const int64_t bags = bags_of(plan, index);
    float *pooled = temporary(bags * dim * 4);
    ends = plan->first_bags.at ? plan->offsets.at + plan->first_bags.at[index] : ends;
    for (int64_t sample = 0; sample < bags && !is_emptied; sample++, ends++) {
      if (is_bad_bag(plan, ends))
        result.faults.bad_bags++;
      else if (is_pooled(plan))
        pool_bag(plan, feature, ends, pooled + sample * dim, &result.faults);
      else
        for (int64_t position = ends[0]; position < ends[1]; position++)
          owners[position] = feature;
    }
    if (is_pooled(plan))
      place_results(plan, index, pooled, first_column, &result);
    first_column += is_flat(plan) ? bags * dim : dim;
  }
  decode_owned_ids(plan, owners, &result);
  for (int64_t at = 0; at < output_rows(plan) * columns; at++)
    result.values[at] = oracle_round(result.values[at], output_dtype(plan));
  return result;
}

void expect_values(const scenario *plan, const float *values) {
  SAME_BYTES(values, predict(plan).values, output_rows(plan) * output_columns(plan) * 4);
}

outcome run_scenario(const scenario *plan) {
  staged_lookup staged = stage(plan);
  outcome result = {.faults.struct_size = sizeof result.faults, .error = ""};
  const embq_status run_status = embq_lookup_run(staged.lookup, &staged.batch, NULL);
  const embq_status check_status = embq_lookup_check(staged.lookup, &result.faults, NULL);
  const bool on_cpu = target.kind == EMBQ_DEVICE_CPU;
  OK(on_cpu ? check_status : run_status);
  const embq_status status = on_cpu ? run_status : check_status;
  if (status != EMBQ_OK)
    result.error = text_of("%s", embq_last_error());
  result.values = unstage(&staged);

  const outcome expected = predict(plan);
  const bool fails =
      expected.faults.bad_bags > 0 || (expected.faults.bad_ids > 0 && !plan->tolerate_bad_ids);
  cr_assert(status == (fails ? EMBQ_ERROR_INDEX : EMBQ_OK), "[%s]: status %d: %s", what_is_tried(),
            status, result.error);
  cr_assert(result.faults.bad_ids == expected.faults.bad_ids, "[%s]", what_is_tried());
  cr_assert(result.faults.bad_bags == expected.faults.bad_bags, "[%s]", what_is_tried());
  cr_assert(result.faults.unknown_keys == expected.faults.unknown_keys, "[%s]", what_is_tried());
  cr_assert((result.faults.feature >= 0) == fails, "[%s]", what_is_tried());
  SAME_BYTES(result.values, expected.values, output_rows(plan) * output_columns(plan) * 4);
  return result;
}

outcome run_bags(test_feature feature, numbers ids, numbers offsets, const float *weights) {
  return run_scenario(
      &(scenario){&feature, 1, ids, offsets, weights, .wide_ids = true, .wide_offsets = true});
}

void draw_bags(scenario *plan, embq_random *random, numbers lengths) {
  int64_t *offsets = temporary((lengths.count + 1) * 8);
  for (int64_t bag = 0; bag < lengths.count; bag++)
    offsets[bag + 1] = offsets[bag] + lengths.at[bag];
  int64_t *ids = temporary(offsets[lengths.count] * 8);
  plan->ids = (numbers){ids, offsets[lengths.count]};
  plan->offsets = (numbers){offsets, lengths.count + 1};
  for (int64_t index = 0, bag = 0; index < plan->feature_count; bag += bags_of(plan, index++))
    for (int64_t position = offsets[bag]; position < offsets[bag + bags_of(plan, index)];
         position++)
      ids[position] =
          draw_id(random, plan->features[index].mapping, plan->features[index].table->rows);
}

void draw_inverse(scenario *plan, embq_random *random, int64_t samples) {
  int64_t *inverse = temporary(plan->feature_count * samples * 8);
  for (int64_t at = 0; at < plan->feature_count * samples; at++)
    inverse[at] = embq_random_below(random, embq_max(bags_of(plan, at / samples), 1));
  plan->inverse = (numbers){inverse, plan->feature_count * samples};
}

const float *random_weights(embq_random *random, int64_t count) {
  float *weights = temporary(count * 4);
  for (int64_t index = 0; index < count; index++)
    weights[index] = embq_random_below(random, 16) ? embq_random_bell(random) : -0.0F;
  return weights;
}
