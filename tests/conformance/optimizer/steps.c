/* An optimizer's steps on one device, held to the oracle. */
#include "tests/support/training.h"

#include <math.h>

static void train(const scenario *model, const embq_optimizer_options *options, embq_random *random,
                  int steps, int64_t samples, int64_t longest) {
  training run = begin_training(model, options);
  for (int step = 0; step < steps; step++) {
    const trained_batch batch = draw_batch(model, random, samples, longest);
    take_step(&run, &batch);
  }
  end_training(&run);
}

CONFORMANCE(a_step_subtracts_the_weighted_gradients_of_a_rows_uses) {
  test_table table = owned_rows(table_of_values(EMBQ_FORMAT_FP32, SAMPLE, 3, 4));
  const scenario model = {&(test_feature){.table = &table}, 1, NUMBERS(2, 0, 2), NUMBERS(0, 2, 3),
                          .weights = (const float[]){1, 2, 4}};
  training run = begin_training(&model, OPTIMIZING(.learning_rate = 0.5F));
  take_step(&run, &(trained_batch){model, (float[]){1, 2, 3, 4, 10, 20, 30, 40}});
  const float expected[] = {-1, -1, -1, -1, 10, 11, 12, 13, -0.5F, -20, -39.5F, -59};
  SAME_BYTES(exported_rows(table.handle), expected, sizeof expected);
  end_training(&run);
}

/* Each format has a table for each size of a GPU's teams. The widest takes two panels. */
CONFORMANCE(steps_have_the_oracles_bytes_in_every_format_and_width) {
  embq_random random = {23};
  EACH_TRAINED_FORMAT(format) {
    const int64_t dims[] = {
        1,   random_between(&random, 2, 31),   32,
        64,  random_between(&random, 65, 128), random_between(&random, 129, 256),
        512, random_between(&random, 513, 600)};
    test_table tables[MOST_TRAINED];
    test_feature features[MOST_TRAINED];
    int64_t remainder_rows[MOST_TRAINED];
    for (embq_optimizer_kind kind = EMBQ_OPTIMIZER_SGD; kind <= ADAGRAD; kind++) {
      trying("%s, kind %d", embq_format_name(format), kind);
      for (int index = 0; index < MOST_TRAINED; index++) {
        tables[index] = owned_rows(random_table(&random, format, 5, dims[index]));
        features[index] = (test_feature){&tables[index], .pooling = (embq_pooling)(index % 2)};
        remainder_rows[index] = oracle_bits(format) == 8 ? 3 : EMBQ_ALL_ROWS;
      }
      train(&(scenario){features, MOST_TRAINED, .place = random_placement(&random)},
            OPTIMIZING(kind, 0.05F, .seed = embq_random_bits(&random),
                       .remainder_rows = remainder_rows),
            &random, 2, 3, 3);
    }
  }
}

static embq_format draw_format(embq_random *random) {
  for (;;)
    EACH_TRAINED_FORMAT(format) if (embq_random_below(random, 8) == 0) return format;
}

static void spoil(scenario *batch, embq_random *random) {
  if (batch->ids.count > 0)
    ((int64_t *)batch->ids.at)[embq_random_below(random, batch->ids.count)] = 1000;
  if (embq_random_below(random, 2) && batch->offsets.count > 2)
    ((int64_t *)batch->offsets.at)[random_between(random, 1, batch->offsets.count - 2)] = -3;
  if (batch->inverse.count > 0)
    ((int64_t *)batch->inverse.at)[embq_random_below(random, batch->inverse.count)] = 77;
}

static trained_batch draw_any_batch(scenario batch, embq_random *random, int form) {
  const bool pooled = batch.features->pooling != EMBQ_POOLING_NONE;
  const int64_t count = batch.feature_count;
  int64_t *sizes = temporary(count * 8);
  int64_t *firsts = temporary(count * 8);
  for (int64_t index = 0; index < count; index++)
    sizes[index] = random_between(random, 0, 6);
  if (form % 4 == 1 || form % 4 == 2)
    batch.batch_sizes = (numbers){sizes, count};
  batch = draw_batch(&batch, random, *sizes, 5).batch;
  if (pooled && form % 4 == 2)
    draw_inverse(&batch, random, random_between(random, 0, 9));
  if (pooled && form % 4 == 3) {
    for (int64_t index = 0; index < count; index++)
      firsts[index] = embq_random_below(random, count) * *sizes;
    batch.first_bags = (numbers){firsts, count};
    batch.samples = *sizes;
  }
  if (pooled && embq_random_below(random, 2))
    batch.weights = random_weights(random, batch.ids.count);
  if (embq_random_below(random, 3) == 0)
    spoil(&batch, random);
  batch.wide_ids = embq_random_below(random, 2);
  batch.wide_offsets = embq_random_below(random, 2);
  batch.output_dtype = (embq_dtype)random_between(random, EMBQ_DTYPE_F32, EMBQ_DTYPE_BF16);
  batch.place = random_placement(random);
  return with_gradient(&batch, random);
}

/* Shared tables, padding, mappings, wires, uneven batches, shared bags and faults, all at once. */
CONFORMANCE(steps_have_the_oracles_bytes_for_any_batch) {
  for (int round = 0; round < 12; round++) {
    trying("round %d", round);
    embq_random random = {(uint64_t)round};
    const bool pooled = round % 3 != 2;
    const int64_t common_dim = random_between(&random, 1, 40);
    test_table tables[4];
    test_feature features[4];
    for (int index = 0; index < 3; index++) {
      tables[index] = bell_table(&random, draw_format(&random), random_between(&random, 1, 9),
                                 pooled ? random_between(&random, 1, 40) : common_dim);
      features[index] = (test_feature){.table = &tables[index]};
      if (round % 2 && index < 2)
        mapped(tables[index].handle,
               features[index].mapping = random_mapping(&random, tables[index].rows, true));
    }
    features[3] = features[1];
    for (test_feature *one = features; one < features + 4; one++) {
      one->pooling = pooled ? (embq_pooling)embq_random_below(&random, 2) : EMBQ_POOLING_NONE;
      one->has_padding_id = embq_random_below(&random, 2);
      one->padding_id = one->has_padding_id ? draw_id(&random, one->mapping, one->table->rows) : 0;
    }
    const scenario model = {features, 4, .tolerate_bad_ids = round % 4 == 0};
    training run =
        begin_training(&model, OPTIMIZING((embq_optimizer_kind)(round / 2 % 2), 0.1F, 1e-3F,
                                          (embq_wire)(round % 4), .seed = UINT64_MAX - 1));
    for (int form = 0; form < 4; form++) {
      const trained_batch batch = draw_any_batch(model, &random, form + round);
      take_step(&run, &batch);
    }
    end_training(&run);
  }
}

CONFORMANCE(steps_take_bags_with_no_last_offset_or_with_none) {
  embq_random random = {4};
  const test_table table = bell_table(&random, EMBQ_FORMAT_INT8, 3, 5);
  for (int form = EMBQ_BAGS_STARTED; form <= EMBQ_BAGS_EQUAL + 1; form++) {
    const bool pooled = form <= EMBQ_BAGS_EQUAL;
    const test_table now = {table.format, 3, 5, exported_rows(table.handle), table.handle};
    const scenario model = {
        &(test_feature){&now, .pooling = pooled ? EMBQ_POOLING_MEAN : EMBQ_POOLING_NONE},
        1,
        NUMBERS(2, 0, 2, 1),
        pooled ? NUMBERS(0, 2, 4) : NUMBERS(0, 4),
        .omits_offsets = !pooled,
        .bag_form = pooled ? (embq_bag_form)form : EMBQ_BAGS_BOUNDED};
    training run = begin_training(&model, OPTIMIZING(ADAGRAD, 0.1F));
    const trained_batch batch = with_gradient(&model, &random);
    take_step(&run, &batch);
    end_training(&run);
  }
}

/* The rows' uses are shuffled together, so each run starts anywhere within a GPU's windows. */
static void train_rows_with_uses(numbers uses, embq_wire wire, int64_t dim) {
  enum { BAG_IDS = 50 };
  embq_random random = {(uint64_t)dim};
  int64_t count = 0;
  for (int64_t row = 0; row < uses.count; row++)
    count += uses.at[row];
  int64_t *ids = temporary(count * 8);
  for (int64_t row = 0, at = 0; row < uses.count; row++)
    for (int64_t use = 0; use < uses.at[row]; use++, at++) {
      const int64_t other = embq_random_below(&random, at + 1);
      ids[at] = ids[other];
      ids[other] = row;
    }
  const int64_t bags = embq_ceil_div(count, BAG_IDS);
  int64_t *offsets = temporary((bags + 1) * 8);
  for (int64_t bag = 0; bag <= bags; bag++)
    offsets[bag] = embq_min(bag * BAG_IDS, count);
  const test_table table = bell_table(&random, EMBQ_FORMAT_FP32, uses.count, dim);
  const scenario model = {&(test_feature){.table = &table},
                          1,
                          {ids, count},
                          {offsets, bags + 1},
                          .weights = random_weights(&random, count)};
  training run = begin_training(&model, OPTIMIZING(ADAGRAD, 0.1F, .gradient_wire = wire));
  const trained_batch batch = with_gradient(&model, &random);
  take_step(&run, &batch);
  end_training(&run);
}

CONFORMANCE(a_rows_uses_are_added_in_chunks_of_256) {
  train_rows_with_uses(NUMBERS(255, 256, 257, 1, 512, 0, 513, 767, 256), EMBQ_WIRE_FP32, 7);
  train_rows_with_uses(NUMBERS(256, 3, 600), EMBQ_WIRE_FP32, 530);
  train_rows_with_uses(NUMBERS(300, 2), EMBQ_WIRE_FP16, 9);
  train_rows_with_uses(NUMBERS(300, 2), EMBQ_WIRE_BF16, 9);
  train_rows_with_uses(NUMBERS(5, 100000, 9), EMBQ_WIRE_FP32, 2);
}

/* Floats that are added in another order give other bits, so this holds the sort to a stable one.
 */
CONFORMANCE(uses_stay_in_order_through_each_pass_of_the_sort) {
  const int64_t row_counts[] = {256, 257, 70000};
  for (int index = 0; index < EMBQ_COUNT_OF(row_counts); index++) {
    const int64_t rows = row_counts[index];
    embq_random random = {(uint64_t)rows};
    const test_table table = bell_table(&random, EMBQ_FORMAT_FP32, rows, 1);
    const scenario model = {&(test_feature){&table, .has_padding_id = true, .padding_id = -1},
                            .feature_count = 1};
    trained_batch batch = draw_batch(&model, &random, 300, 30);
    int64_t favourites[200];
    for (int at = 0; at < EMBQ_COUNT_OF(favourites); at++)
      favourites[at] = at < 20 ? -1 : at == 20 ? rows - 1 : embq_random_below(&random, rows);
    for (int64_t at = 0; at < batch.batch.ids.count; at++)
      ((int64_t *)batch.batch.ids.at)[at] = favourites[embq_random_below(&random, 200)];
    training run = begin_training(&model, OPTIMIZING(.learning_rate = 1));
    take_step(&run, &batch);
    end_training(&run);
  }
}

CPU_CASES(threads_share_a_steps_rows) {
  embq_random random = {8};
  OK(embq_set_num_threads(3));
  const test_table table = bell_table(&random, EMBQ_FORMAT_INT4, 700, 48);
  train(&(scenario){&(test_feature){.table = &table}, .feature_count = 1},
        OPTIMIZING(ADAGRAD, 0.1F), &random, 1, 400, 40);
}

CPU_CASES(row_shards_on_the_cpu_train_like_one_table) {
  embq_random random = {9};
  test_table table = bell_table(&random, EMBQ_FORMAT_INT8H, 5, 9);
  table.handle =
      sharded(table.handle, SHARDS(EMBQ_SHARD_ROW, embq_cpu(), embq_cpu(), embq_cpu(), embq_cpu()));
  train(&(scenario){&(test_feature){.table = &table}, .feature_count = 1},
        OPTIMIZING(ADAGRAD, 0.1F, .remainder_rows = (const int64_t[]){3}), &random, 2, 6, 4);
}

/* A scale this small has no finite reciprocal, and a constant row has no scale. */
CONFORMANCE(remainders_of_tiny_and_constant_rows_stay_in_range) {
  const float values[] = {0, 1e-36F, 3e-37F, 0, 5, 5, 5, 5};
  const test_table table = owned_rows(table_of_values(EMBQ_FORMAT_INT8, values, 2, 4));
  const scenario model = {&(test_feature){.table = &table}, 1, NUMBERS(0, 1),
                          .offsets = NUMBERS(0, 1, 2)};
  training run = begin_training(&model, OPTIMIZING(.learning_rate = 1));
  for (int step = 0; step < 2; step++)
    take_step(&run, &(trained_batch){model, (float[]){0, -1e-36F, -1e-37F, 0, 1, 1, 1, 1}});
  end_training(&run);
}

/* Each update is a small part of a step of the format, which rounding to nearest would lose. */
CPU_CASES(rounding_is_unbiased) {
  enum { ROWS = 100, DIM = 18, STEPS = 40 };
  float *values = temporary((int64_t)ROWS * DIM * 4);
  float *gradient = temporary((int64_t)DIM * 4);
  int64_t *ids = temporary((int64_t)ROWS * 8);
  for (int64_t at = 0; at < (int64_t)ROWS * DIM; at++) {
    values[at] = at % DIM == 0 ? -2.0F : at % DIM == 1 ? 2.0F : -1.25F;
    gradient[at % DIM] = at % DIM < 2 ? 0 : -1;
    ids[at / DIM] = at / DIM;
  }
  EACH_TRAINED_FORMAT(format) {
    const float step = format == EMBQ_FORMAT_FP16 ? 0x1p-10F
                       : oracle_bits(format) == 4 ? 0x1p-10F
                                                  : 0x1p-7F;
    const test_table table = owned_rows(table_of_values(format, values, ROWS, DIM));
    const scenario model = {
        &(test_feature){.table = &table}, 1, {ids, ROWS}, .offsets = NUMBERS(0, ROWS)};
    const int64_t remainder_rows = oracle_bits(format) == 8 ? 0 : EMBQ_ALL_ROWS;
    training run = begin_training(
        &model, OPTIMIZING(.learning_rate = step / 10, .remainder_rows = &remainder_rows));
    const float start = oracle_trained_values(run.tables[0], 0)[2];
    for (int count = 0; count < STEPS; count++)
      take_step(&run, &(trained_batch){model, gradient});
    double moved = 0;
    for (int64_t row = 0; row < ROWS; row++) {
      const float *now = oracle_trained_values(run.tables[0], row);
      for (int64_t column = 2; column < DIM; column++)
        moved += (now[column] - start) / (ROWS * (DIM - 2));
    }
    cr_assert(fabs(moved / (STEPS * step / 10) - 1) < 0.06, "%s moved by %g",
              embq_format_name(format), moved / (STEPS * step / 10));
    end_training(&run);
  }
}
