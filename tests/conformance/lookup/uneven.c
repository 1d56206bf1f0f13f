/* Batches in which each feature has its own number of bags. */
#include "tests/support/ranks.h"

CONFORMANCE(uneven_results_come_in_turn_or_expanded) {
  const test_table table = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4));
  const test_feature features[] = {{.table = &table}, {.table = &table}};
  scenario plan = {features, 2, NUMBERS(1, 2, 0, 2), NUMBERS(0, 2, 3, 4),
                   .batch_sizes = NUMBERS(1, 2)};
  const float in_turn[] = {30, 32, 34, 36, 0, 1, 2, 3, 20, 21, 22, 23};
  SAME_BYTES(run_scenario(&plan).values, in_turn, sizeof in_turn);
  plan.inverse = NUMBERS(0, 0, 1, 0);
  const float expanded[] = {30, 32, 34, 36, 20, 21, 22, 23, 30, 32, 34, 36, 0, 1, 2, 3};
  SAME_BYTES(run_scenario(&plan).values, expanded, sizeof expanded);
}

/* The even batch in which each sample has a copy of its bag. */
static scenario written_out(const scenario *uneven, int64_t longest_bag) {
  const int64_t bags = uneven->inverse.count;
  const int64_t samples = bags / uneven->feature_count;
  int64_t *offsets = temporary((bags + 1) * 8);
  int64_t *ids = temporary(bags * longest_bag * 8);
  float *weights = temporary(bags * longest_bag * 4);
  for (int64_t bag = 0, first_bag = 0; bag < bags; bag++) {
    const int64_t *ends = uneven->offsets.at + first_bag + uneven->inverse.at[bag];
    offsets[bag + 1] = offsets[bag] + ends[1] - ends[0];
    for (int64_t from = ends[0], to = offsets[bag]; from < ends[1]; from++, to++) {
      ids[to] = uneven->ids.at[from];
      weights[to] = uneven->weights ? uneven->weights[from] : 1;
    }
    first_bag += (bag + 1) % samples == 0 ? uneven->batch_sizes.at[bag / samples] : 0;
  }
  return (scenario){uneven->features,
                    uneven->feature_count,
                    {ids, offsets[bags]},
                    {offsets, bags + 1},
                    uneven->weights ? weights : NULL,
                    .output_dtype = uneven->output_dtype};
}

enum { MOST_FEATURES = 5, LONGEST_BAG = 7 };

static scenario draw_scenario(embq_random *random, bool pooled, int64_t fewest_bags) {
  const int64_t count = random_between(random, 1, MOST_FEATURES);
  const bool weighted = pooled && embq_random_below(random, 2);
  const int64_t common_dim = random_dim(random);
  test_table *tables = temporary(count * (int64_t)sizeof *tables);
  test_feature *features = temporary(count * (int64_t)sizeof *features);
  int64_t *sizes = temporary(count * 8);
  int64_t bags = 0;
  for (int64_t index = 0; index < count; index++) {
    const embq_format format = (embq_format)embq_random_below(random, format_count());
    tables[index] =
        owned_rows(random_table(random, format, 9, pooled ? random_dim(random) : common_dim));
    features[index] = (test_feature){
        &tables[index],
        pooled ? (embq_pooling)embq_random_below(random, weighted ? 2 : 3) : EMBQ_POOLING_NONE,
        .ids_per_bag = embq_random_below(random, LONGEST_BAG)};
    bags += sizes[index] =
        random_between(random, fewest_bags, embq_random_below(random, 4) ? 3 : 40);
  }
  int64_t *lengths = temporary(bags * 8);
  for (int64_t bag = 0; bag < bags; bag++)
    lengths[bag] = random_between(random, 0, LONGEST_BAG);
  scenario plan = {features, count, .batch_sizes = {sizes, count}};
  draw_bags(&plan, random, (numbers){lengths, bags});
  plan.weights = weighted ? random_weights(random, plan.ids.count) : NULL;
  plan.wide_ids = embq_random_below(random, 2);
  plan.wide_offsets = embq_random_below(random, 2);
  plan.output_dtype = (embq_dtype)random_between(random, EMBQ_DTYPE_F32, EMBQ_DTYPE_BF16);
  plan.place = random_placement(random);
  return plan;
}

static int seeds(void) {
  return target.kind == EMBQ_DEVICE_CPU ? 200 : 24;
}

CONFORMANCE(uneven_pooling_has_the_bits_of_the_expanded_batch) {
  for (int seed = 0; seed < seeds(); seed++) {
    trying("seed %d", seed);
    embq_random random = {(uint64_t)seed};
    scenario plan = draw_scenario(&random, true, 1);
    const int64_t samples = random_between(&random, 1, 70);
    draw_inverse(&plan, &random, samples);
    const scenario even = written_out(&plan, LONGEST_BAG);
    expect_values(&even, run_scenario(&plan).values);
  }
}

CONFORMANCE(uneven_batches_pool_or_not_with_empty_features_and_bad_ids_and_bags) {
  for (int seed = 0; seed < seeds(); seed++) {
    trying("seed %d", seed);
    embq_random random = {(uint64_t)seed};
    scenario plan = draw_scenario(&random, seed % 2, 0);
    if (seed % 3 == 1 && plan.ids.count > 0)
      ((int64_t *)plan.ids.at)[embq_random_below(&random, plan.ids.count)] = 9;
    if (seed % 3 == 2)
      ((int64_t *)plan.offsets.at)[embq_random_below(&random, plan.offsets.count)] = -1;
    run_scenario(&plan);
  }
}

/* More features than one list of places, more bags than a block, and a bag for a whole block. */
CONFORMANCE(uneven_pooling_takes_many_features_and_long_bags) {
  enum { FEATURES = 260, MANY = 300 };
  embq_random random = {1};
  const test_table table = owned_rows(random_table(&random, EMBQ_FORMAT_INT4, 9, 16));
  test_feature features[FEATURES];
  int64_t sizes[FEATURES];
  int64_t bags = 0;
  for (int index = 0; index < FEATURES; index++) {
    features[index] = (test_feature){.table = &table, .ids_per_bag = index ? 1 : 600};
    bags += sizes[index] = index == 129 ? MANY : 1 + index % 2;
  }
  int64_t *lengths = temporary(bags * 8);
  for (int64_t bag = 0; bag < bags; bag++)
    lengths[bag] = bag ? 1 : 600;
  scenario plan = {features, FEATURES, .batch_sizes = {sizes, FEATURES}};
  draw_bags(&plan, &random, (numbers){lengths, bags});
  run_scenario(&plan);
  draw_inverse(&plan, &random, 3);
  run_scenario(&plan);
}

CONFORMANCE(uneven_faults_name_the_feature_and_its_own_bag) {
  const test_table table = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4));
  test_feature features[] = {{.table = &table}, {.table = &table}, {.table = &table}};
  scenario plan = {features, 3, NUMBERS(1, 2, 7), NUMBERS(0, 1, 2, 3),
                   .batch_sizes = NUMBERS(1, 0, 2)};
  outcome result = run_scenario(&plan);
  cr_assert(result.faults.feature == 2 && result.faults.sample == 1 && result.faults.id == 7);
  plan.ids = NUMBERS(1, 2, 0);
  plan.offsets = NUMBERS(0, 1, 2, 9);
  for (int pooled = 1; pooled >= 0; pooled--) {
    for (int index = 0; index < 3; index++)
      features[index].pooling = pooled ? EMBQ_POOLING_SUM : EMBQ_POOLING_NONE;
    result = run_scenario(&plan);
    cr_assert(result.faults.feature == 2 && result.faults.sample == 1);
    MENTIONS(result.error, "feature 2", "bag 1 has offsets 2 and 9");
  }
}

CONFORMANCE(a_bad_inverse_index_gives_zeros_and_is_always_an_error) {
  const test_table table = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4));
  const test_feature features[] = {{.table = &table}, {.table = &table}};
  const int64_t bad[] = {2, -1, INT64_C(1) << 32, INT64_MIN};
  for (int index = 0; index < EMBQ_COUNT_OF(bad); index++) {
    const outcome result = run_scenario(
        &(scenario){features, 2, NUMBERS(1, 2, 0), NUMBERS(0, 1, 2, 3), .wide_offsets = true,
                    .tolerate_bad_ids = true, .batch_sizes = NUMBERS(1, 2),
                    .inverse = NUMBERS(0, 0, 0, 1, 0, bad[index])});
    cr_assert(result.faults.feature == 1 && result.faults.sample == 2 &&
              result.faults.id == bad[index]);
    MENTIONS(result.error, text_of("inverse_indices[1][2] is %lld", (long long)bad[index]),
             "2 bags");
  }
}

CONFORMANCE(an_uneven_batch_that_does_not_add_up_is_refused) {
  const test_table table = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4));
  test_feature features[] = {{.table = &table}, {.table = &table}};
  scenario plan = {features,
                   2,
                   NUMBERS(1, 2, 0),
                   NUMBERS(0, 1, 2, 3),
                   .batch_sizes = NUMBERS(1, 2),
                   .inverse = NUMBERS(0, 0, 1, 0)};
  staged_lookup staged = stage(&plan);
  BATCH_REFUSED(batch.batch_sizes = host_list(NUMBERS(3)), "1 batch_sizes for 2 features");
  BATCH_REFUSED(batch.batch_sizes = host_list(NUMBERS(4, -1)), "batch_sizes[1] is -1");
  BATCH_REFUSED(batch.batch_sizes = host_list(NUMBERS(1, INT64_MAX)), "batch_sizes[1]", "in all");
  BATCH_REFUSED(batch.batch_sizes = host_list(NUMBERS(1, INT32_MAX / 2)), "values", "at most");
  BATCH_REFUSED(batch.batch_sizes = host_list(NUMBERS(2, 2)), "add up to 4 bags", "there are 4");
  BATCH_REFUSED(batch.batch_sizes.dtype = EMBQ_DTYPE_F32, "batch_sizes", "F32");
  BATCH_REFUSED(batch.batch_sizes.device = embq_meta(), "batch_sizes", "cpu");
  BATCH_REFUSED(batch.batch_sizes = (embq_view){0}, "inverse_indices", "no batch_sizes");
  BATCH_REFUSED(batch.inverse_indices.rows = 1, "inverse_indices");
  BATCH_REFUSED(batch.inverse_indices.columns = 1, "output");
  BATCH_REFUSED(batch.inverse_indices = (embq_view){0}, "one vector", "output");
  BATCH_REFUSED(batch.workspace_bytes--, "uneven", "workspace");
  const int32_t narrow_sizes[] = {1, 2};
  staged.batch.batch_sizes = embq_vector(narrow_sizes, EMBQ_DTYPE_I32, 2, embq_cpu());
  OK(run_and_check(&staged, NULL));
  expect_values(&plan, unstage(&staged));

  features[0].pooling = features[1].pooling = EMBQ_POOLING_NONE;
  staged = stage(&plan);
  REFUSED(embq_lookup_run(staged.lookup, &staged.batch, NULL), "inverse_indices", "no pooling");
  unstage(&staged);
}

static void pass_a_features_batch(test_rank *self) {
  const embq_plan *plan = sample_plan(self->ranks, "", "'kind': 'row'");
  test_feature features[2] = {placed_feature(self, plan, 0, sample_table())};
  features[1] = features[0];
  features[0].batch = 1;
  scenario uneven = {features,
                     2,
                     NUMBERS(1, 2, 0),
                     NUMBERS(0, 1, 2, 3),
                     .communicator = self->communicator,
                     .plan = plan,
                     .batch_sizes = self->rank == 1 ? NUMBERS(2, 1) : NUMBERS(1, 2)};
  staged_lookup staged = stage(&uneven);
  if (self->rank == 1) {
    REFUSED(run_and_check(&staged, NULL), "feature 0 has 2 bags", "at most 1");
    unstage(&staged);
  } else {
    OK(run_and_check(&staged, NULL));
    expect_values(&uneven, unstage(&staged));
  }
  embq_feature unlike = {sizeof unlike, features->table->handle, .id_capacity = 4,
                         .batch = 1 + self->rank};
  const embq_lookup_options options = {sizeof options, .communicator = self->communicator,
                                       .plan = plan};
  embq_lookup *lookup;
  cr_assert(embq_lookup_create(&lookup, &unlike, 1, &options) != EMBQ_OK);
  MENTIONS(embq_last_error(), "features", "batch");
  unlike.batch = -1;
  REFUSED(embq_lookup_create(&lookup, &unlike, 1, &options), "its batch is -1");
}

CONFORMANCE(sharded_features_keep_to_their_own_batch_and_hold_up_no_one) {
  run_on_ranks(2, pass_a_features_batch, NULL);
}
