/* Batches that say in another way where their bags lie: with fewer offsets, or with first bags. */
#include "tests/support/ranks.h"

enum { FEATURES = 3, ROWS = 9 };

static scenario draw_features(embq_random *random) {
  test_table *tables = temporary(FEATURES * sizeof *tables);
  test_feature *features = temporary(FEATURES * sizeof *features);
  for (int index = 0; index < FEATURES; index++) {
    const embq_format format = (embq_format)embq_random_below(random, format_count());
    tables[index] = owned_rows(random_table(random, format, ROWS, random_dim(random)));
    features[index] = (test_feature){&tables[index], (embq_pooling)embq_random_below(random, 2),
                                     .ids_per_bag = embq_random_below(random, 7)};
  }
  return (scenario){features, FEATURES, .wide_ids = embq_random_below(random, 2),
                    .wide_offsets = embq_random_below(random, 2),
                    .place = random_placement(random)};
}

/* With a negative `length` they vary. Some ids are bad. */
static void draw_any_bags(scenario *plan, embq_random *random, int64_t bags, int64_t length) {
  int64_t *offsets = temporary((bags + 1) * 8);
  for (int64_t bag = 0; bag < bags; bag++)
    offsets[bag + 1] = offsets[bag] + (length < 0 ? random_between(random, 0, 6) : length);
  int64_t *ids = temporary(offsets[bags] * 8);
  for (int64_t at = 0; at < offsets[bags]; at++)
    ids[at] = embq_random_below(random, 200) ? embq_random_below(random, ROWS) : ROWS;
  plan->ids = (numbers){ids, offsets[bags]};
  plan->offsets = (numbers){offsets, bags + 1};
  plan->weights = embq_random_below(random, 2) ? random_weights(random, plan->ids.count) : NULL;
}

CONFORMANCE(bags_with_implied_offsets_pool_to_the_same_bits) {
  for (int seed = 0; seed < 24; seed++) {
    trying("seed %d", seed);
    embq_random random = {(uint64_t)seed};
    scenario plan = draw_features(&random);
    plan.bag_form = seed % 2 ? EMBQ_BAGS_EQUAL : EMBQ_BAGS_STARTED;
    const int64_t samples = seed < 2 ? 0 : seed < 4 ? 1100 : random_between(&random, 1, 9);
    draw_any_bags(&plan, &random, FEATURES * samples, seed % 2 ? seed % 5 : -1);
    run_scenario(&plan);
  }
}

CONFORMANCE(a_bad_start_of_the_last_pooled_bag_is_reported) {
  const test_table table = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4));
  const test_feature feature = {.table = &table};
  const int64_t starts[] = {4, -1, INT64_C(1) << 32};
  for (int index = 0; index < EMBQ_COUNT_OF(starts); index++) {
    const outcome result =
        run_scenario(&(scenario){&feature, 1, NUMBERS(1, 2, 0), NUMBERS(starts[index], 3),
                                 .wide_offsets = true, .bag_form = EMBQ_BAGS_STARTED});
    MENTIONS(result.error, text_of("offsets %lld and 3", (long long)starts[index]));
  }
}

static void draw_first_bags(scenario *plan, embq_random *random, bool is_uneven) {
  enum { BAGS = 30 };
  int64_t *firsts = temporary(FEATURES * sizeof *firsts);
  int64_t *sizes = temporary(FEATURES * sizeof *sizes);
  plan->samples = random_between(random, 0, 3);
  for (int index = 0; index < plan->feature_count; index++) {
    sizes[index] = is_uneven ? random_between(random, 1, 3) : plan->samples;
    firsts[index] = random_between(random, 0, BAGS - sizes[index]);
  }
  plan->first_bags = (numbers){firsts, plan->feature_count};
  plan->batch_sizes = (numbers){is_uneven ? sizes : NULL, plan->feature_count};
  draw_any_bags(plan, random, BAGS, -1);
  if (embq_random_below(random, 3) == 0)
    ((int64_t *)plan->offsets.at)[firsts[0]] = -1;
  if (is_uneven && embq_random_below(random, 2))
    draw_inverse(plan, random, 5);
}

CONFORMANCE(features_pool_the_bags_that_first_bags_give_them) {
  const test_table table = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4));
  const test_feature features[] = {{.table = &table}, {.table = &table}};
  const outcome swapped =
      run_scenario(&(scenario){features, 2, NUMBERS(1, 7, 2), NUMBERS(0, 1, 2, 3),
                               .first_bags = NUMBERS(2, 0), .samples = 1});
  cr_assert(swapped.values[0] == 20 && swapped.values[4] == 10 && !*swapped.error);
  for (int seed = 0; seed < 30; seed++) {
    trying("seed %d", seed);
    embq_random random = {(uint64_t)seed};
    scenario plan = draw_features(&random);
    draw_first_bags(&plan, &random, seed % 2);
    run_scenario(&plan);
  }
}

static void bring_every_form(test_rank *self) {
  const embq_plan *plan = sample_plan(self->ranks, "'weighted': true, ", self->argument);
  test_feature features[2] = {placed_feature(self, plan, 0, sample_table())};
  features[0].id_capacity = 24;
  features[1] = features[0];
  for (int seed = 0; seed < 8; seed++) {
    trying("%s, seed %d", (const char *)self->argument, seed);
    embq_random random = {(uint64_t)(seed * 2 + self->rank)};
    scenario batch = {features, 2, .communicator = self->communicator, .plan = plan};
    batch.bag_form = (embq_bag_form)((seed + self->rank) % 3);
    if (batch.bag_form == EMBQ_BAGS_BOUNDED)
      draw_first_bags(&batch, &random, seed % 2);
    else
      draw_any_bags(&batch, &random, 6, batch.bag_form == EMBQ_BAGS_EQUAL ? 2 : -1);
    run_scenario(&batch);
  }
}

CONFORMANCE(each_rank_of_a_sharded_lookup_brings_its_own_form) {
  const char *const kinds[] = {"'kind': 'row'", "'kind': 'column'", "'kind': 'replicate'"};
  for (int index = 0; index < EMBQ_COUNT_OF(kinds); index++)
    run_on_ranks(2, bring_every_form, kinds[index]);
}

CONFORMANCE(a_form_that_does_not_fit_its_batch_is_refused) {
  const test_table table = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4));
  test_feature features[] = {{.table = &table}, {.table = &table}};
  scenario plan = {
      features,    2, NUMBERS(1, 2, 0), NUMBERS(0, 1, 2, 3), .first_bags = NUMBERS(2, 0),
      .samples = 1};
  staged_lookup staged = stage(&plan);
  BATCH_REFUSED(batch.first_bags = host_list(NUMBERS(0)), "1 first_bags for 2 features");
  BATCH_REFUSED(batch.first_bags = host_list(NUMBERS(0, 3)), "first_bags[1] is 3", "the batch 3");
  BATCH_REFUSED(batch.first_bags = host_list(NUMBERS(-1, 0)), "first_bags[0] is -1");
  BATCH_REFUSED(batch.first_bags.device = embq_meta(), "first_bags", "cpu");
  BATCH_REFUSED(batch.offsets.rows = 0, "0 offsets");
  BATCH_REFUSED(batch.output.columns = 4, "output");
  BATCH_REFUSED(batch.workspace_bytes--, "first_bags", "workspace");
  BATCH_REFUSED(batch.bag_form = EMBQ_BAGS_STARTED, "bag_form", "first_bags");
  staged.batch.first_bags = (embq_view){0};
  BATCH_REFUSED(batch.bag_form = (embq_bag_form)3, "3 is not an embq_bag_form");
  BATCH_REFUSED(batch.bag_form = EMBQ_BAGS_EQUAL, "there are offsets");
  BATCH_REFUSED((batch.bag_form = EMBQ_BAGS_STARTED, batch.offsets.rows = 3), "2 for each sample");
  BATCH_REFUSED((batch.bag_form = EMBQ_BAGS_EQUAL, batch.offsets = (embq_view){0}), "3 ids",
                "2 bags");
  unstage(&staged);

  features[0].pooling = features[1].pooling = EMBQ_POOLING_NONE;
  staged = stage(&plan);
  BATCH_REFUSED((void)batch, "first_bags", "no pooling");
  unstage(&staged);
}
