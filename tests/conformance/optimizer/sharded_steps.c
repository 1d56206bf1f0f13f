/* Steps over ranks. The oracle knows nothing of shards, so any plan must give one device's bytes.
 */
#include "tests/support/training.h"

#include <math.h>

enum { MOST_RANKS = 4, TABLE_COUNT = 4, MOST_SAMPLES = 5, LONGEST_BAG = 6 };

static test_table on_cpu(embq_random *random, embq_format format, int64_t rows, int64_t dim) {
  const embq_device own = target;
  target = embq_cpu();
  const test_table table = bell_table(random, format, rows, dim);
  target = own;
  return table;
}

/* A table of each placement, and a second feature for one of them. */
static const embq_plan *draw_model(const test_rank *self, embq_random *random, int round,
                                   test_feature *features, int64_t *remainder_rows) {
  const embq_format formats[] = {EMBQ_FORMAT_INT8, EMBQ_FORMAT_FP32,  EMBQ_FORMAT_INT4,
                                 EMBQ_FORMAT_BF16, EMBQ_FORMAT_INT8H, EMBQ_FORMAT_FP16};
  const bool pooled = round % 3 != 2;
  const int64_t common_dim = random_between(random, 2, 40);
  embq_plan_table tables[TABLE_COUNT];
  test_table wholes[TABLE_COUNT];
  for (int index = 0; index < TABLE_COUNT; index++) {
    const test_table *whole = &wholes[index];
    wholes[index] = on_cpu(random, formats[(round + index) % 6], random_between(random, 1, 12),
                           pooled ? random_between(random, 2, 40) : common_dim);
    tables[index] = (embq_plan_table){sizeof *tables,
                                      text_of("t%d", index),
                                      whole->rows,
                                      whole->dim,
                                      whole->format,
                                      (embq_placement)(1 + index),
                                      .ids_per_bag = LONGEST_BAG};
    cut_at_random(&tables[index], random, self->ranks);
    remainder_rows[index] =
        oracle_bits(whole->format) == 8 ? random_between(random, 0, whole->rows) : EMBQ_ALL_ROWS;
  }
  embq_plan *plan;
  OK(embq_plan_create(
      &plan, tables, TABLE_COUNT,
      PLANNING(self->ranks, .batch = MOST_SAMPLES,
               .flags = EMBQ_PLAN_TRAINING | (round % 2 ? EMBQ_PLAN_WEIGHTED : 0))));
  for (int index = 0; index < TABLE_COUNT; index++) {
    const test_mapping *mapping =
        round % 4 == 3 ? random_mapping(random, wholes[index].rows, true) : NULL;
    if (mapping)
      mapped(wholes[index].handle, mapping);
    features[index] = placed_feature(self, plan, index, wholes[index]);
    features[index].mapping = mapping;
  }
  features[TABLE_COUNT] = features[round % TABLE_COUNT];
  remainder_rows[TABLE_COUNT] = remainder_rows[round % TABLE_COUNT];
  for (test_feature *one = features; one <= features + TABLE_COUNT; one++) {
    one->pooling = pooled ? (embq_pooling)embq_random_below(random, 2) : EMBQ_POOLING_NONE;
    one->has_padding_id = embq_random_below(random, 2);
    one->padding_id = one->has_padding_id ? draw_id(random, one->mapping, one->table->rows) : 0;
    one->id_capacity = round % 5 == 4 ? 9 : (int64_t)MOST_SAMPLES * LONGEST_BAG;
  }
  return owned_plan(plan);
}

static trained_batch draw_own_batch(scenario batch, embq_random *random, bool weighted) {
  const bool pooled = batch.features->pooling != EMBQ_POOLING_NONE;
  int64_t *sizes = temporary(batch.feature_count * 8);
  for (int64_t index = 0; index < batch.feature_count; index++)
    sizes[index] = random_between(random, 0, MOST_SAMPLES);
  if (embq_random_below(random, 2))
    batch.batch_sizes = (numbers){sizes, batch.feature_count};
  batch = draw_batch(&batch, random, *sizes, LONGEST_BAG).batch;
  if (pooled && batch.batch_sizes.at && embq_random_below(random, 2))
    draw_inverse(&batch, random, random_between(random, 0, MOST_SAMPLES));
  if (pooled && weighted && embq_random_below(random, 4))
    batch.weights = random_weights(random, batch.ids.count);
  if (batch.ids.count > 0 && !resolves(&batch) && embq_random_below(random, 4) == 0)
    ((int64_t *)batch.ids.at)[embq_random_below(random, batch.ids.count)] = 1000;
  batch.output_dtype = (embq_dtype)random_between(random, EMBQ_DTYPE_F32, EMBQ_DTYPE_BF16);
  trained_batch drawn = with_gradient(&batch, random);
  const int64_t elements = output_rows(&batch) * output_columns(&batch);
  if (elements > 0 && embq_random_below(random, 4) == 0)
    drawn.gradient[embq_random_below(random, elements)] = INFINITY;
  return drawn;
}

static void train_at_random(test_rank *self) {
  const int *rounds = self->argument;
  for (int round = rounds[0]; round < rounds[1]; round++) {
    trying("round %d, rank %d of %d", round, self->rank, self->ranks);
    embq_random random = {(uint64_t)round};
    test_feature features[TABLE_COUNT + 1];
    int64_t remainder_rows[TABLE_COUNT + 1];
    const embq_plan *plan = draw_model(self, &random, round, features, remainder_rows);
    const scenario model = {features, TABLE_COUNT + 1, .communicator = self->communicator,
                            .plan = plan};
    training run = begin_training(&model, OPTIMIZING((embq_optimizer_kind)(round % 5 != 0), 0.1F,
                                                     .gradient_wire = (embq_wire)(round / 2 % 4),
                                                     .seed = 5, .remainder_rows = remainder_rows));
    for (int step = 0; step < 2; step++) {
      trained_batch batches[MOST_RANKS];
      for (int32_t rank = 0; rank < self->ranks; rank++)
        batches[rank] = draw_own_batch(model, &random, round % 2);
      take_step(&run, batches);
    }
    end_training(&run);
  }
}

CONFORMANCE(one_rank_steps_as_one_device_does) {
  run_on_ranks(1, train_at_random, (const int[]){0, 4});
}

CONFORMANCE(two_ranks_step_as_one_device_does) {
  run_on_ranks(2, train_at_random, (const int[]){4, 10});
}

CONFORMANCE(three_ranks_step_as_one_device_does) {
  run_on_ranks(3, train_at_random, (const int[]){10, 13});
}

CONFORMANCE(four_ranks_step_as_one_device_does) {
  run_on_ranks(4, train_at_random, (const int[]){13, 16});
}

/* The chunks of a row's uses count on from one rank's to the next. */
static void train_long_runs_in_columns(test_rank *self) {
  embq_random random = {3};
  const embq_plan *plan =
      plan_of("{'batch': 4, 'tables': [{'name': 'w', 'rows': 2, 'dim': 603, 'format': 'int4', "
              "'ids_per_bag': 300, 'kind': 'column', 'ranks': [1, 0, 1], 'sizes': [3, 530, 70]}]}",
              PLANNING(.ranks = 2));
  const test_feature feature =
      placed_feature(self, plan, 0, on_cpu(&random, EMBQ_FORMAT_INT4, 2, 603));
  const scenario model = {&feature, 1, .communicator = self->communicator, .plan = plan};
  training run = begin_training(&model, OPTIMIZING(ADAGRAD, 0.1F));
  trained_batch batches[2];
  for (int rank = 0; rank < 2; rank++)
    batches[rank] = draw_batch(&model, &random, 4, 300);
  cr_assert(batches[0].batch.ids.count + batches[1].batch.ids.count > 700);
  take_step(&run, batches);
  end_training(&run);
}

CONFORMANCE(column_shards_add_long_runs_alike) {
  run_on_ranks(2, train_long_runs_in_columns, NULL);
}

typedef struct sample_run {
  test_feature feature;
  scenario model;
  training run;
} sample_run;

static sample_run *begin_sample(const test_rank *self, const char *placement_keys) {
  sample_run *made = temporary(sizeof *made);
  const embq_plan *plan = sample_plan(self->ranks, "", placement_keys);
  made->feature = placed_feature(self, plan, 0, sample_table());
  int64_t *offsets = temporary(16);
  offsets[1] = 1;
  made->model =
      sharded_bags(self, plan, &made->feature, (numbers){offsets + 1, 1}, (numbers){offsets, 2});
  made->run = begin_training(&made->model, OPTIMIZING(.learning_rate = 1));
  return made;
}

static embq_status step_and_check(const training *run, const staged_lookup *staged,
                                  const embq_view *gradient) {
  const embq_status status = embq_optimizer_step(run->optimizer, &staged->batch, gradient, NULL);
  return status == EMBQ_OK ? embq_optimizer_check(run->optimizer, NULL, NULL) : status;
}

static void keep_a_row_in_all_columns(test_rank *self) {
  sample_run *sample = begin_sample(self, "'kind': 'column'");
  const trained_batch batches[] = {{sample->model, (float[]){1, 1, 1, 3e38F}},
                                   {sample->model, (float[]){1, 1, 1, 3e38F}}};
  const step_outcome result = take_step(&sample->run, batches);
  cr_assert(result.faults.kept_rows == (self->rank == 0));
  SAME_BYTES(sample->run.tables[0]->packed, SAMPLE, sizeof SAMPLE);
  end_training(&sample->run);
}

CONFORMANCE(a_row_that_overflows_in_one_column_shard_stays_in_all) {
  run_on_ranks(2, keep_a_row_in_all_columns, NULL);
}

static void refuse_one_batch_and_then_differ(test_rank *self) {
  sample_run *sample = begin_sample(self, "'kind': 'table', 'ranks': [1]");
  trained_batch batches[] = {{sample->model, (float[]){1, 2, 3, 4}},
                             {sample->model, .gradient = NULL}};
  staged_lookup staged = stage(&sample->model);
  guarded gradient = stage_gradient(&batches[0], &staged);
  meet();
  if (self->rank == 0) {
    OK(step_and_check(&sample->run, &staged, &gradient.view));
  } else {
    REFUSED(step_and_check(&sample->run, &staged, NULL), "gradient is NULL");
    OK(embq_optimizer_check(sample->run.optimizer, NULL, NULL));
  }
  meet();
  batches[1].batch.offsets = NUMBERS(0);
  (void)predict_step(&sample->run, batches);
  expect_trained(&sample->run);
  meet();
  OK(embq_optimizer_set_learning_rate(sample->run.optimizer, (float)self->rank, NULL));
  FAILS(step_and_check(&sample->run, &staged, &gradient.view), EMBQ_ERROR_VALUE,
        text_of("rank %d has another learning rate", 1 - self->rank));
  meet();
  guard_release(&gradient);
  unstage(&staged);
  end_training(&sample->run);
}

CONFORMANCE(a_rank_whose_batch_is_refused_takes_the_others_step_and_rates_must_agree) {
  run_on_ranks(2, refuse_one_batch_and_then_differ, NULL);
}

/* The last step's messages still lie where the next one's would have arrived. */
static void outlive_a_rank(test_rank *self) {
  sample_run *sample = begin_sample(self, self->argument);
  const trained_batch batch = {sample->model, (float[]){1, 2, 3, 4}};
  take_step(&sample->run, (trained_batch[]){batch, batch});
  staged_lookup staged = stage(&sample->model);
  guarded gradient = stage_gradient(&batch, &staged);
  meet();
  OK(embq_communicator_set_timeout(self->communicator, 200));
  if (self->rank == 0) {
    FAILS(step_and_check(&sample->run, &staged, &gradient.view), EMBQ_ERROR_PEER,
          "timed out after 0.2 s");
    FAILS(step_and_check(&sample->run, &staged, &gradient.view), EMBQ_ERROR_PEER, "is broken");
  }
  meet();
  expect_trained(&sample->run);
  guard_release(&gradient);
  unstage(&staged);
  end_training(&sample->run);
}

CONFORMANCE(a_dead_rank_fails_a_step_within_the_timeout_and_changes_nothing) {
  run_on_ranks(2, outlive_a_rank, "'kind': 'column'");
  run_on_ranks(2, outlive_a_rank, "'kind': 'table', 'ranks': [1]");
}

/* The two optimizers' messages have the same size, so no transport can tell them apart. */
static void fall_out_of_step(test_rank *self) {
  sample_run *both[] = {begin_sample(self, "'kind': 'row'"), begin_sample(self, "'kind': 'row'")};
  const trained_batch batch = {both[0]->model, (float[]){1, 2, 3, 4}};
  take_step(&both[0]->run, (trained_batch[]){batch, batch});
  staged_lookup staged = stage(&batch.batch);
  guarded gradient = stage_gradient(&batch, &staged);
  meet();
  FAILS(step_and_check(&both[self->rank]->run, &staged, &gradient.view), EMBQ_ERROR_PEER,
        "was not that of this step");
  meet();
  guard_release(&gradient);
  for (int index = 0; index < 2; index++)
    expect_trained(&both[index]->run);
  meet();
  unstage(&staged);
  for (int index = 0; index < 2; index++)
    end_training(&both[index]->run);
}

CONFORMANCE(ranks_that_take_different_steps_store_nothing) {
  run_on_ranks(2, fall_out_of_step, NULL);
}

static embq_status try_together(const test_rank *self, const embq_plan *plan, test_table whole,
                                const embq_optimizer_options *options) {
  const test_feature feature = placed_feature(self, plan, 0, whole);
  embq_lookup *lookup =
      lookup_of(&(scenario){&feature, 1, .communicator = self->communicator, .plan = plan});
  embq_optimizer *optimizer;
  const embq_status status = embq_optimizer_create(&optimizer, lookup, options);
  meet();
  embq_optimizer_free(optimizer);
  embq_lookup_free(lookup);
  return status;
}

static void hold_the_others_rows_too(test_rank *self) {
  const embq_plan *plan = sample_plan(2, "", "'kind': 'table', 'ranks': [0]");
  test_table whole = sample_table();
  OK(embq_table_to(&whole.handle, whole.handle, PLACING(.device = target, .name = "w"), NULL));
  embq_lookup *lookup = lookup_of(&(scenario){&(test_feature){.table = &whole}, 1,
                                              .communicator = self->communicator, .plan = plan});
  REFUSED(embq_optimizer_create(&(embq_optimizer *){NULL}, lookup, NULL),
          "gives rows 0 to 2 to another rank", "would go stale");
  embq_lookup_free(lookup);
  embq_table_free(whole.handle);
}

CONFORMANCE(a_copy_that_no_step_would_reach_is_refused) {
  run_on_ranks(2, hold_the_others_rows_too, NULL);
}

static void disagree(test_rank *self) {
  const embq_plan *plan = sample_plan(2, "", "'kind': 'row'");
  REFUSED(try_together(self, plan, sample_table(), OPTIMIZING(.seed = (uint64_t)self->rank)),
          "optimizers", "seed");
  REFUSED(try_together(self, plan, sample_table(), OPTIMIZING(.eps = (float)-self->rank)),
          "eps is -1");
  REFUSED(try_together(self, sample_plan(2, "'group_ranks': 1,", "'kind': 'table'"), sample_table(),
                       NULL),
          "groups of 1 of its 2 ranks", "EMBQ_PLAN_TRAINING");
  if (self->argument)
    REFUSED(try_together(self, sample_plan(2, "", "'kind': 'replicate'"),
                         *(const test_table *)self->argument, NULL),
            "trains the same memory; give each rank its own copy");
}

CONFORMANCE(ranks_that_cannot_train_together_are_all_refused) {
  test_table shared = sample_table();
  OK(embq_table_to(&shared.handle, shared.handle, PLACING(.device = embq_cpu(), .name = "w"),
                   NULL));
  run_on_ranks(2, disagree, target.kind == EMBQ_DEVICE_CPU ? &shared : NULL);
  embq_table_free(shared.handle);
}
