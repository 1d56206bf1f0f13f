/* What an optimizer refuses, and what a step reports. */
#include "tests/support/files.h"
#include "tests/support/hot.h"
#include "tests/support/training.h"

#include <float.h>
#include <math.h>

static test_table named_sample(embq_format format) {
  test_table table = owned_rows(table_of_values(format, SAMPLE, 3, 4));
  OK(embq_table_to(&table.handle, table.handle, PLACING(.device = target, .name = "w"), NULL));
  return owned_rows(table);
}

CONFORMANCE(a_gradient_that_is_not_finite_leaves_its_row_and_state) {
  const float spoilers[] = {NAN, INFINITY, -FLT_MAX};
  EACH_TRAINED_FORMAT(format) {
    for (embq_optimizer_kind kind = EMBQ_OPTIMIZER_SGD; kind <= ADAGRAD; kind++) {
      const test_table table = named_sample(format);
      const scenario model = {&(test_feature){.table = &table}, 1, NUMBERS(0, 1, 2),
                              .offsets = NUMBERS(0, 1, 2, 3)};
      training run = begin_training(&model, OPTIMIZING(kind, 2));
      embq_random random = {1};
      const trained_batch batch = with_gradient(&model, &random);
      take_step(&run, &batch);
      const int64_t bytes = oracle_row_bytes(format, 4);
      const uint8_t *before = exported_rows(table.handle);
      batch.gradient[6] = spoilers[(format + kind) % 3];
      const step_outcome result = take_step(&run, &batch);
      cr_assert(result.status == EMBQ_ERROR_VALUE && result.faults.kept_rows == 1 &&
                result.faults.id == 1);
      MENTIONS(result.error, "step: feature 0, table 'w': the gradient of row 1 is not finite",
               embq_format_name(format), "stays as it was");
      SAME_BYTES(exported_rows(table.handle) + bytes, before + bytes, bytes);
      cr_assert(memcmp(exported_rows(table.handle), before, (size_t)bytes) != 0);
      end_training(&run);
    }
  }
}

/* A CPU writes such rows at once, and puts back one that turns out bad. */
CONFORMANCE(whole_vectors_of_fp32_keep_a_bad_row_and_the_signs_of_zeros) {
  enum { DIM = 32 };
  float values[4 * DIM], gradient[5 * DIM];
  for (int at = 0; at < 4 * DIM; at++)
    values[at] = at % 2 ? -0.0F : 0;
  for (int at = 0; at < 5 * DIM; at++)
    gradient[at] = (float[]){0, -0.0F, -0x1p-149F, 1, 0x1p-149F}[at % DIM % 5];
  gradient[3 * DIM + 9] = INFINITY;
  gradient[4 * DIM + 31] = NAN;
  const test_table table = owned_rows(table_of_values(EMBQ_FORMAT_FP32, values, 4, DIM));
  const scenario model = {&(test_feature){.table = &table}, 1, NUMBERS(0, 1, 1, 2, 3, 3),
                          .offsets = NUMBERS(0, 1, 2, 3, 4, 6),
                          .weights = (float[]){0.25F, 0.25F, 0.25F, 1, 1, 1}};
  training run = begin_training(&model, OPTIMIZING(.learning_rate = 1));
  cr_assert(take_step(&run, &(trained_batch){model, gradient}).faults.kept_rows == 2);
  end_training(&run);
}

CONFORMANCE(values_that_the_format_cannot_hold_leave_their_row) {
  const struct {
    embq_format format;
    float held;
    float refused;
  } limits[] = {{EMBQ_FORMAT_FP16, -65504, -65505},
                {EMBQ_FORMAT_FP16, 65504, 65505},
                {EMBQ_FORMAT_BF16, 0x1.fep127F, 0x1.fe0002p127F},
                {EMBQ_FORMAT_INT8H, -65000, -66000}};
  for (int index = 0; index < EMBQ_COUNT_OF(limits); index++) {
    const test_table table = owned_rows(table_of_values(limits[index].format, (float[4]){0}, 2, 2));
    const scenario model = {&(test_feature){.table = &table}, 1, NUMBERS(0, 1),
                            .offsets = NUMBERS(0, 1, 2)};
    training run = begin_training(
        &model, OPTIMIZING(.learning_rate = 1, .flags = EMBQ_OPTIMIZER_TOLERATE_BAD_GRADIENTS));
    const step_outcome result = take_step(
        &run,
        &(trained_batch){model, (float[]){-limits[index].held, 0, 0, -limits[index].refused}});
    cr_assert(result.status == EMBQ_OK && result.faults.kept_rows == 1);
    end_training(&run);
  }
}

CONFORMANCE(a_step_names_a_bad_id_or_bag_and_trains_the_rest) {
  const test_table table = named_sample(EMBQ_FORMAT_INT8);
  scenario model = {&(test_feature){&table, .pooling = EMBQ_POOLING_MEAN}, 1, NUMBERS(0, 3, 2),
                    .offsets = NUMBERS(0, 2, 3)};
  training run = begin_training(&model, OPTIMIZING(ADAGRAD, 1));
  float gradient[12] = {1, 2, 3, 4, 5, 6, 7, 8};
  MENTIONS(take_step(&run, &(trained_batch){model, gradient}).error,
           "step: feature 0, table 'w': id 3 at indices[1] is outside the table's 3 rows");
  model.ids = NUMBERS(0, 1, 2);
  model.offsets = NUMBERS(0, 1, 4);
  MENTIONS(take_step(&run, &(trained_batch){model, gradient}).error, "bag 1 has offsets 1 and 4");
  end_training(&run);
}

/* The bad bag between the features' is neither's, so only the overflow tells of it. */
CONFORMANCE(bags_that_overlap_cannot_pass_the_capacity) {
  const test_table table = named_sample(EMBQ_FORMAT_FP32);
  const test_feature features[] = {{.table = &table}, {.table = &table}};
  const scenario model = {
      features,    2, NUMBERS(0, 1, 2), NUMBERS(0, 3, 0, 3), .first_bags = NUMBERS(0, 2),
      .samples = 1};
  training run =
      begin_training(&model, OPTIMIZING(.learning_rate = 1, .batch = 1, .id_capacity = 2));
  staged_lookup staged = stage(&model);
  guarded gradient =
      stage_gradient(&(trained_batch){model, (float[]){1, 1, 1, 1, 2, 2, 2, 2}}, &staged);
  embq_faults faults = {.struct_size = sizeof faults};
  embq_status status = embq_optimizer_step(run.optimizer, &staged.batch, &gradient.view, NULL);
  status = status ? status : embq_optimizer_check(run.optimizer, &faults, NULL);
  FAILS(status, EMBQ_ERROR_INDEX, "feature 1", "bag 0 does not fit the capacity of 4 ids",
        "left out");
  const float expected[] = {-3, -2, -1, 0, 9, 10, 11, 12, 19, 20, 21, 22};
  SAME_BYTES(exported_rows(table.handle), expected, sizeof expected);
  guard_release(&gradient);
  unstage(&staged);
  end_training(&run);
}

CONFORMANCE(a_batch_that_is_refused_changes_nothing) {
  const test_table table = named_sample(EMBQ_FORMAT_INT4);
  const test_feature features[] = {{.table = &table}, {.table = &table}};
  const struct {
    scenario batch;
    const char *message;
  } refusals[] = {
      {{features, 2, NUMBERS(0, 1, 2, 0, 1), .offsets = NUMBERS(0, 1, 5)},
       "step: the batch has 5 ids, but the optimizer has a capacity of 4; raise its id_capacity"},
      {{features, 2, NUMBERS(0, 1, 2), NUMBERS(0, 3), .first_bags = NUMBERS(0, 0), .samples = 1},
       "6 ids, counted for each feature that shares bags"},
      {{features, 2, NUMBERS(0), NUMBERS(0, 1, 1, 1), .batch_sizes = NUMBERS(1, 2)},
       "feature 1 has 2 bags, but the optimizer was made for at most 1"},
      {{features, 2, NUMBERS(0), NUMBERS(0, 1, 1), .batch_sizes = NUMBERS(1, 1),
        .inverse = NUMBERS(0, 0, 0, 0, 0, 0)},
       "inverse_indices has 3 samples, but the optimizer was made for at most 2"}};
  training run =
      begin_training(&refusals->batch, OPTIMIZING(ADAGRAD, 1, .batch = 2, .id_capacity = 2,
                                                  .batches = (const int64_t[]){0, 1}));
  for (int index = 0; index < EMBQ_COUNT_OF(refusals); index++) {
    staged_lookup staged = stage(&refusals[index].batch);
    embq_view gradient = staged.output.view;
    REFUSED(embq_optimizer_step(run.optimizer, &staged.batch, &gradient, NULL),
            refusals[index].message);
    gradient.columns--;
    REFUSED(embq_optimizer_step(run.optimizer, &staged.batch, &gradient, NULL), "gradient");
    REFUSED(embq_optimizer_step(run.optimizer, &staged.batch, NULL, NULL), "gradient is NULL");
    unstage(&staged);
  }
  REFUSED(embq_optimizer_set_learning_rate(run.optimizer, -1, NULL), "the learning rate is -1");
  REFUSED(embq_optimizer_set_steps(run.optimizer, -1), "cannot have taken -1 steps");
  expect_trained(&run);
  end_training(&run);
}

static embq_status try_to_train(const test_feature *features, int64_t count,
                                const embq_optimizer_options *options) {
  embq_lookup *lookup = lookup_of(&(scenario){features, .feature_count = count});
  embq_optimizer *optimizer;
  const embq_status status = embq_optimizer_create(&optimizer, lookup, options);
  cr_assert((status == EMBQ_OK) == (optimizer != NULL));
  embq_lookup_free(lookup);
  embq_optimizer_free(optimizer);
  return status;
}

#define REMAINDERS(...) OPTIMIZING(.remainder_rows = (const int64_t[]){__VA_ARGS__})

CONFORMANCE(what_cannot_be_trained_is_refused_by_name) {
  EACH_FORMAT(format) {
    const test_table table = named_sample(format);
    const test_feature one = {.table = &table};
    if (oracle_is_trellis(format) || oracle_bits(format) < 4)
      REFUSED(try_to_train(&one, 1, NULL), "create optimizer: feature 0, table 'w': ",
              text_of("%s cannot be trained", embq_format_name(format)));
    else if (oracle_bits(format) == 4)
      REFUSED(try_to_train(&one, 1, REMAINDERS(2)),
              "does not learn without a remainder for every row");
    else if (oracle_bits(format) > 8)
      REFUSED(try_to_train(&one, 1, REMAINDERS(2)), "keeps no remainder");
  }
  const test_table table = named_sample(EMBQ_FORMAT_INT8);
  const test_feature two[] = {{.table = &table}, {.table = &table}};
  REFUSED(try_to_train(&(test_feature){&table, .pooling = EMBQ_POOLING_MAX}, 1, NULL),
          "max pooling");
  REFUSED(try_to_train(two, 2, REMAINDERS(1, 2)), "differ from those of feature 0");
  REFUSED(try_to_train(two, 1, REMAINDERS(-2)), "remainder_rows is -2");
  REFUSED(try_to_train(two, 1, OPTIMIZING(.kind = (embq_optimizer_kind)2)), "embq_optimizer_kind");
  REFUSED(try_to_train(two, 1, OPTIMIZING(.learning_rate = NAN)), "learning rate");
  REFUSED(try_to_train(two, 1, OPTIMIZING(.eps = -1)), "eps is -1");
  REFUSED(try_to_train(two, 1, OPTIMIZING(.gradient_wire = EMBQ_WIRE_INT8)), "int8 wire");
  REFUSED(try_to_train(two, 1, OPTIMIZING(.flags = 2)), "flags");
  REFUSED(try_to_train(two, 1, OPTIMIZING(.batch = -1)), "batch is -1");
  REFUSED(try_to_train(two, 2, OPTIMIZING(.id_capacity = 1 << 29)), "over 2^29 ids");

  test_table twin = table;
  const embq_table_info info = info_of(table.handle);
  OK(embq_table_open(&twin.handle, 3, 4,
                     PLACING(table.format, .device = target, .memory = info.memory,
                             .memory_bytes = (size_t)info.memory_bytes)));
  REFUSED(try_to_train((test_feature[]){{.table = &table}, {.table = &twin}}, 2, NULL),
          "feature 1: it shares its memory with another table");
  embq_table_free(twin.handle);
}

CPU_CASES(mapped_tables_and_too_many_rows_cannot_be_trained) {
  enter_scratch_folder();
  test_table table = named_sample(EMBQ_FORMAT_INT8);
  OK(save_tables("m", TABLES({"w", table.handle}), NULL));
  test_table from_file = {
      .handle = loaded("m", "w", LOADING(.flags = EMBQ_LOAD_MAP | EMBQ_LOAD_COPY_ON_WRITE))};
  REFUSED(try_to_train(&(test_feature){.table = &from_file}, 1, NULL), "mapped from a file",
          "EMBQ_LOAD_MAP");
  /* Nothing reads the memory that it is said to have. */
  test_table huge;
  OK(embq_table_open(
      &huge.handle, UINT32_MAX, 1,
      PLACING(EMBQ_FORMAT_FP16, .device = target, .memory = &huge, .memory_bytes = SIZE_MAX / 2)));
  REFUSED(try_to_train(&(test_feature){.table = &huge}, 1, NULL), "would train 4294967295 rows");
  embq_table_free(huge.handle);
}

GPU_CASE(hot_rows_cannot_be_trained) {
  test_table table;
  OK(embq_table_create(&table.handle, 100000, 64, PLACING(.device = target, .hot_bytes = 1 << 20),
                       NULL));
  REFUSED(try_to_train(&(test_feature){.table = &table}, 1, NULL), "hot rows cannot be trained");
  embq_table_free(table.handle);
}

CONFORMANCE(a_table_with_no_values_takes_no_step) {
  const test_table table = {EMBQ_FORMAT_FP32, 3, 4, (const uint8_t *)SAMPLE,
                            owned(blank_table(EMBQ_FORMAT_FP32, 3, 4, target))};
  const scenario model = {&(test_feature){.table = &table}, 1, NUMBERS(0),
                          .offsets = NUMBERS(0, 1)};
  training run = begin_training(&model, OPTIMIZING(.batch = 1, .id_capacity = 1));
  staged_lookup staged = stage(&model);
  REFUSED(embq_optimizer_step(run.optimizer, &staged.batch, &staged.output.view, NULL),
          "has no values");
  unstage(&staged);
  end_training(&run);
}
