#include "tests/support/training.h"

static bool comes_first(const training *run, int64_t feature) {
  for (int64_t earlier = 0; earlier < feature; earlier++)
    if (run->tables[earlier] == run->tables[feature])
      return false;
  return true;
}

training begin_training(const scenario *model, const embq_optimizer_options *options) {
  training run = {NULL, *options, model->features, model->feature_count, .ranks = 1};
  cr_assert(run.feature_count <= MOST_TRAINED);
  uint64_t seed = options->seed;
  for (int64_t index = 0; index < run.feature_count; index++) {
    const test_table *table = run.features[index].table;
    for (int64_t earlier = 0; earlier < index; earlier++)
      if (run.features[earlier].table->handle == table->handle)
        run.tables[index] = run.tables[earlier];
    if (!run.tables[index]) {
      run.tables[index] = temporary(sizeof(oracle_trained));
      *run.tables[index] = oracle_begin_training(
          table, options->remainder_rows ? options->remainder_rows[index] : EMBQ_ALL_ROWS, seed++);
    }
  }
  embq_communicator_info info = {sizeof info, .ranks = 1};
  if (model->communicator)
    OK(embq_communicator_get_info(model->communicator, &info));
  run.rank = info.rank;
  run.ranks = info.ranks;
  embq_lookup *lookup = lookup_of(model);
  OK(embq_optimizer_create(&run.optimizer, lookup, options));
  embq_lookup_free(lookup);
  return run;
}

void end_training(training *run) {
  if (run->ranks > 1)
    meet();
  embq_optimizer_free(run->optimizer);
}

trained_batch with_gradient(const scenario *batch, embq_random *random) {
  const int64_t count = output_rows(batch) * output_columns(batch);
  float *gradient = temporary(count * 4);
  for (int64_t at = 0; at < count; at++)
    gradient[at] = oracle_round(embq_random_bell(random), output_dtype(batch));
  return (trained_batch){*batch, gradient};
}

typedef struct use_list {
  oracle_use *items;
  int64_t count;
} use_list;

static int64_t first_bag_of(const scenario *batch, int64_t feature) {
  int64_t first = 0;
  for (int64_t earlier = 0; earlier < feature; earlier++)
    first += bags_of(batch, earlier);
  return batch->first_bags.at ? batch->first_bags.at[feature] : first;
}

/* Each of a pooled feature's bags' gradient, in turn. */
static float *gradients_of_bags(const trained_batch *given, int64_t feature, embq_faults *faults) {
  const scenario *batch = &given->batch;
  const int64_t dim = batch->features[feature].table->dim;
  const int64_t bags = bags_of(batch, feature);
  const bool is_flat = batch->batch_sizes.at && !batch->inverse.at;
  const int64_t samples = is_flat ? bags : output_rows(batch);
  const float *first = given->gradient;
  for (int64_t earlier = 0; earlier < feature; earlier++)
    first += batch->features[earlier].table->dim * (is_flat ? bags_of(batch, earlier) : 1);
  float *sums = temporary(bags * dim * 4);
  for (int64_t sample = 0; sample < samples; sample++) {
    const int64_t bag = batch->inverse.at ? batch->inverse.at[feature * samples + sample] : sample;
    const float *row = first + sample * (is_flat ? dim : output_columns(batch));
    faults->bad_bags += bag < 0 || bag >= bags;
    for (int64_t column = 0; bag >= 0 && bag < bags && column < dim; column++)
      sums[bag * dim + column] =
          batch->inverse.at ? sums[bag * dim + column] + row[column] : row[column];
  }
  return sums;
}

static const float *over_the_wire(const training *run, const float *gradient, int64_t dim,
                                  int64_t divisor) {
  const embq_dtype wire = run->options.gradient_wire == EMBQ_WIRE_FP16   ? EMBQ_DTYPE_F16
                          : run->options.gradient_wire == EMBQ_WIRE_BF16 ? EMBQ_DTYPE_BF16
                                                                         : EMBQ_DTYPE_F32;
  float *sent = temporary(dim * 4);
  for (int64_t column = 0; column < dim; column++)
    sent[column] = oracle_round(gradient[column] / (float)divisor, wire);
  return sent;
}

static void list_bag(const training *run, const trained_batch *given, const test_feature *feature,
                     const int64_t *ends, const float *gradient, use_list *uses,
                     embq_faults *faults) {
  const scenario *batch = &given->batch;
  const int64_t dim = feature->table->dim;
  const int64_t first = uses->count;
  for (int64_t position = ends[0]; position < ends[1]; position++) {
    const int64_t row = row_for(feature, batch->ids.at[position], faults);
    if (row >= 0)
      uses->items[uses->count++] = (oracle_use){
          row, batch->weights ? batch->weights[position] : 1,
          gradient ? NULL : over_the_wire(run, given->gradient + position * dim, dim, 1)};
  }
  if (gradient && uses->count > first)
    gradient = over_the_wire(run, gradient, dim,
                             feature->pooling == EMBQ_POOLING_MEAN ? uses->count - first : 1);
  for (int64_t at = first; gradient && at < uses->count; at++)
    uses->items[at].gradient = gradient;
}

static void list_feature(const training *run, const trained_batch *given, int64_t index,
                         use_list *uses, embq_faults *faults) {
  const scenario *batch = &given->batch;
  const test_feature *feature = &run->features[index];
  const float *gradients =
      feature->pooling == EMBQ_POOLING_NONE ? NULL : gradients_of_bags(given, index, faults);
  int64_t bad_bags = 0;
  for (int64_t bag = 0; resolves(batch) && bag + 1 < batch->offsets.count; bag++)
    bad_bags += is_bad_bag(batch, batch->offsets.at + bag);
  faults->bad_bags += index == 0 ? bad_bags : 0;
  int64_t ids = 0;
  for (int64_t sample = 0; sample < bags_of(batch, index) && bad_bags == 0; sample++) {
    const int64_t *ends = batch->offsets.at + first_bag_of(batch, index) + sample;
    if (is_bad_bag(batch, ends))
      faults->bad_bags++;
    else if ((ids += ends[1] - ends[0]) > feature->id_capacity && feature->id_capacity)
      faults->dropped_bags += ends[1] > ends[0];
    else
      list_bag(run, given, feature, ends,
               gradients ? gradients + sample * feature->table->dim : NULL, uses, faults);
  }
}

embq_faults predict_step(training *run, const trained_batch *batches) {
  embq_faults faults = {0};
  int64_t most = 0;
  for (int32_t rank = 0; rank < run->ranks; rank++)
    most += 2 * batches[rank].batch.ids.count * run->feature_count;
  use_list uses = {temporary(most * (int64_t)sizeof(oracle_use)), 0};
  for (int64_t first = 0; first < run->feature_count; first++) {
    if (!comes_first(run, first))
      continue;
    uses.count = 0;
    for (int64_t index = first; index < run->feature_count; index++)
      for (int32_t rank = 0; rank < run->ranks && run->tables[index] == run->tables[first]; rank++)
        list_feature(run, &batches[rank], index, &uses,
                     rank == run->rank ? &faults : &(embq_faults){0});
    faults.kept_rows +=
        oracle_step(run->tables[first], &run->options, run->steps, uses.items, uses.count);
  }
  run->steps++;
  return faults;
}

static void expect_shard(const training *run, embq_table *table, const oracle_trained *expected,
                         const embq_shard *shard) {
  const embq_table_info info = info_of(shard->table);
  if (info.device.kind == EMBQ_DEVICE_META || info.rows == 0)
    return;
  const test_table whole = {expected->format, expected->rows, expected->dim, expected->packed,
                            NULL};
  const test_table rows =
      region_of(&whole, (embq_region){shard->first_row, info.rows, shard->first_column, info.dim});
  expect_rows(shard->table, &rows);
  const int64_t kept =
      embq_max(embq_min(expected->remainder_rows - shard->first_row, info.rows), 0);
  embq_trained_rows state = {sizeof state, shard->first_row, shard->first_column,
                             .remainder = embq_matrix(temporary(kept * info.dim), EMBQ_DTYPE_U8,
                                                      kept, info.dim, embq_cpu())};
  if (run->options.kind == ADAGRAD)
    state.sums = embq_vector(temporary(info.rows * 4), EMBQ_DTYPE_F32, info.rows, embq_cpu());
  OK(embq_optimizer_read(run->optimizer, table, &state));
  if (state.sums.data)
    SAME_BYTES(state.sums.data, expected->sums + shard->first_row, info.rows * 4);
  for (int64_t row = 0; row < kept; row++)
    SAME_BYTES((uint8_t *)state.remainder.data + row * info.dim,
               expected->remainder + (shard->first_row + row) * expected->dim + shard->first_column,
               info.dim);
}

void expect_trained(const training *run) {
  for (int64_t index = 0; index < run->feature_count; index++) {
    embq_table *table = run->features[index].table->handle;
    const int64_t count = info_of(table).shard_count;
    for (int64_t number = 0; comes_first(run, index) && number < embq_max(count, 1); number++) {
      embq_shard shard = {.table = table};
      if (count > 0)
        OK(embq_table_get_shard(table, number, &shard));
      expect_shard(run, table, run->tables[index], &shard);
    }
  }
  embq_optimizer_info info = {.struct_size = sizeof info};
  OK(embq_optimizer_get_info(run->optimizer, &info));
  cr_assert(info.steps == run->steps, "[%s]", what_is_tried());
}

guarded stage_gradient(const trained_batch *given, const staged_lookup *staged) {
  const embq_view shape = staged->output.view;
  const placement place = given->batch.place;
  return guard_input(oracle_narrow(given->gradient, shape.rows * shape.columns, shape.dtype),
                     shape.dtype, shape.rows, shape.columns,
                     (placement){place.shift, shape.columns > 1 ? place.gap : 0, place.tight});
}

step_outcome take_step(training *run, const trained_batch *batches) {
  const trained_batch *own = &batches[run->rank];
  staged_lookup staged = stage(&own->batch);
  guarded gradient = stage_gradient(own, &staged);
  if (run->ranks > 1)
    meet();
  if (!own->batch.communicator && !run->options.batch)
    OK(embq_optimizer_reserve(run->optimizer, &staged.batch, &gradient.view, NULL));
  step_outcome result = {embq_optimizer_step(run->optimizer, &staged.batch, &gradient.view, NULL),
                         .faults.struct_size = sizeof result.faults};
  result.error = text_of("%s", embq_last_error());
  const embq_status checked = embq_optimizer_check(run->optimizer, &result.faults, NULL);
  OK(target.kind == EMBQ_DEVICE_CPU ? checked : result.status);
  if (checked != EMBQ_OK)
    result = (step_outcome){checked, text_of("%s", embq_last_error()), result.faults};
  if (run->ranks > 1)
    meet();
  guard_release(&gradient);
  unstage(&staged);

  const embq_faults expected = predict_step(run, batches);
  const embq_faults *found = &result.faults;
  cr_assert(found->bad_ids == expected.bad_ids && found->bad_bags == expected.bad_bags &&
                found->dropped_bags == expected.dropped_bags &&
                found->unknown_keys == expected.unknown_keys &&
                (run->ranks > 1 ? found->kept_rows <= expected.kept_rows
                                : found->kept_rows == expected.kept_rows),
            "[%s]: %s", what_is_tried(), result.error);
  const bool fails = found->bad_bags || found->dropped_bags ||
                     (found->bad_ids && !own->batch.tolerate_bad_ids) ||
                     (found->kept_rows && !run->options.flags);
  cr_assert(fails == (result.status != EMBQ_OK), "[%s]: %s", what_is_tried(), result.error);
  expect_trained(run);
  return result;
}

trained_batch draw_batch(const scenario *model, embq_random *random, int64_t samples,
                         int64_t longest) {
  scenario batch = *model;
  int64_t bags = 0;
  for (int64_t index = 0; index < batch.feature_count; index++)
    bags += batch.batch_sizes.at ? batch.batch_sizes.at[index] : samples;
  int64_t *lengths = temporary(bags * 8);
  for (int64_t bag = 0; bag < bags; bag++)
    lengths[bag] = random_between(random, 0, longest);
  draw_bags(&batch, random, (numbers){lengths, bags});
  return with_gradient(&batch, random);
}

test_table bell_table(embq_random *random, embq_format format, int64_t rows, int64_t dim) {
  float *values = temporary(rows * dim * 4);
  for (int64_t at = 0; at < rows * dim; at++)
    values[at] = embq_random_bell(random);
  return owned_rows(table_of_values(format, values, rows, dim));
}
