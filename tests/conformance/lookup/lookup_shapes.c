/* Lookups whose shapes reach each of the kernels' paths. */
#include "tests/support/scenario.h"

#include <pthread.h>

enum { LONG_BAG = 512 };

static numbers random_lengths(embq_random *random, int64_t bags, int64_t most) {
  int64_t *lengths = temporary(bags * 8);
  for (int64_t bag = 0; bag < bags; bag++)
    lengths[bag] = random_between(random, 0, most);
  return (numbers){lengths, bags};
}

static void spoil(numbers list, embq_random *random, int64_t count) {
  const int64_t wrong[] = {-1, -2, 0, 1, 100000, INT32_MAX, INT32_MIN};
  for (; count > 0 && list.count > 0; count--) {
    const int64_t value = wrong[embq_random_below(random, EMBQ_COUNT_OF(wrong))];
    ((int64_t *)list.at)[embq_random_below(random, list.count)] = value;
  }
}

static void vary_types(scenario *plan, embq_random *random) {
  plan->wide_ids = embq_random_below(random, 2);
  plan->wide_offsets = embq_random_below(random, 2);
  plan->output_dtype = (embq_dtype)random_between(random, EMBQ_DTYPE_F32, EMBQ_DTYPE_BF16);
  plan->place = random_placement(random);
}

static void run_random_scenario(embq_random *random, bool pooled) {
  enum { MOST_TABLES = 3, MOST_FEATURES = 5 };
  const bool weighted = pooled && embq_random_below(random, 3) == 0;
  test_table tables[MOST_TABLES];
  for (int index = 0; index < MOST_TABLES; index++) {
    const embq_format format = (embq_format)embq_random_below(random, format_count());
    const int64_t dim = pooled || index == 0 ? random_dim(random) : tables[0].dim;
    tables[index] = random_table(random, format, random_between(random, 1, 12), dim);
  }
  test_feature features[MOST_FEATURES] = {0};
  scenario plan = {features, .feature_count = random_between(random, 1, MOST_FEATURES)};
  for (test_feature *feature = features; feature < features + plan.feature_count; feature++) {
    feature->table = &tables[embq_random_below(random, MOST_TABLES)];
    feature->pooling =
        pooled ? (embq_pooling)embq_random_below(random, weighted ? 2 : 3) : EMBQ_POOLING_NONE;
    feature->has_padding_id = embq_random_below(random, 3) == 0;
    feature->padding_id = feature->has_padding_id ? random_between(random, -1, 2) : 0;
    feature->ids_per_bag = embq_random_below(random, 3);
  }
  const int64_t samples = embq_random_below(random, 12) ? random_between(random, 1, 8) : 140;
  draw_bags(&plan, random,
            random_lengths(random, plan.feature_count * samples, samples > 8 ? 2 : 22));
  vary_types(&plan, random);
  plan.weights = weighted ? random_weights(random, plan.ids.count) : NULL;
  plan.tolerate_bad_ids = embq_random_below(random, 4) == 0;
  spoil(plan.ids, random, random_between(random, -8, 4));
  spoil(plan.offsets, random, random_between(random, -10, 2));
  run_scenario(&plan);
  for (int index = 0; index < MOST_TABLES; index++)
    embq_table_free(tables[index].handle);
  forget_temporaries();
}

CONFORMANCE(pooling_matches_the_oracle_on_random_batches) {
  for (int seed = 0; seed < 400; seed++) {
    trying("seed %d", seed);
    run_random_scenario(&(embq_random){(uint64_t)seed}, true);
  }
}

CONFORMANCE(no_pooling_matches_the_oracle_on_random_batches) {
  for (int seed = 0; seed < 120; seed++) {
    trying("seed %d", seed);
    run_random_scenario(&(embq_random){(uint64_t)seed}, false);
  }
}

CONFORMANCE(ids_with_no_offsets_match_the_oracle) {
  const int64_t dims[] = {1, 16, 20, 50, 384, 520, 1100};
  embq_random random = {9};
  EACH_FORMAT(format) for (int index = 0; index < EMBQ_COUNT_OF(dims); index++) {
    trying("%s, dim %d", embq_format_name(format), (int)dims[index]);
    const test_table table = random_table(&random, format, 6, dims[index]);
    const test_feature feature = {&table, EMBQ_POOLING_NONE, .has_padding_id = index % 2};
    scenario plan = {&feature, 1, .omits_offsets = true};
    draw_bags(&plan, &random, NUMBERS(dims[index] < 100 ? 131 : 11));
    vary_types(&plan, &random);
    spoil(plan.ids, &random, random_between(&random, -1, 3));
    run_scenario(&plan);
    embq_table_free(table.handle);
    forget_temporaries();
  }
}

/* Kinds 0 to 7 are sum, mean, max and weighted sum, each with int32 and with int64 ids. */
static void run_kind(const test_table *table, int kind, embq_random *random, numbers lengths,
                     int64_t bad_ids) {
  const test_feature feature = {table, (embq_pooling)(kind / 2 % 3), bad_ids > 0,
                                .padding_id = bad_ids > 0};
  scenario plan = {&feature, .feature_count = 1};
  trying("%s, dim %d, kind %d", embq_format_name(table->format), (int)table->dim, kind);
  draw_bags(&plan, random, lengths);
  vary_types(&plan, random);
  plan.wide_ids = kind % 2;
  plan.weights = kind >= 6 ? random_weights(random, plan.ids.count) : NULL;
  spoil(plan.ids, random, bad_ids);
  run_scenario(&plan);
}

CONFORMANCE(every_width_of_every_format_pools) {
  embq_random random = {1};
  EACH_FORMAT(format) for (int64_t dim = 8; dim <= 272; dim += 8) {
    const test_table table = random_table(&random, format, 5, dim - embq_random_below(&random, 2));
    for (int kind = 0; kind < 8; kind++)
      run_kind(&table, kind, &random, NUMBERS(9, 0, 3), 0);
    embq_table_free(table.handle);
    forget_temporaries();
  }
}

/* A GPU's lanes take a first round of rows, then pairs of rounds, and then what is left. */
CONFORMANCE(trellis_bags_of_every_length_pool) {
  embq_random random = {2};
  int64_t lengths[30];
  for (int bag = 0; bag < EMBQ_COUNT_OF(lengths); bag++)
    lengths[bag] = bag;
  EACH_TRELLIS_FORMAT(format) for (int64_t dim = 47; dim <= 64; dim += 17) {
    const test_table table = random_table(&random, format, 50, dim);
    for (int kind = 0; kind < 16; kind++)
      run_kind(&table, kind / 2, &random, (numbers){lengths, EMBQ_COUNT_OF(lengths)},
               INT64_C(40) * (kind % 2));
    embq_table_free(table.handle);
    forget_temporaries();
  }
}

CONFORMANCE(equally_long_bags_stay_apart) {
  embq_random random = {7};
  EACH_FORMAT(format) for (int64_t dim = 7; dim <= 72; dim += 8) {
    const test_table table = random_table(&random, format, 5, dim);
    for (int kind = 0; kind < 8; kind++) {
      const test_feature feature = {&table, .has_padding_id = kind >= 6};
      scenario plan = {&feature, .feature_count = 1, .wide_ids = kind % 2};
      trying("%s, dim %d, kind %d", embq_format_name(format), (int)dim, kind);
      draw_bags(&plan, &random,
                kind / 2 % 2 ? NUMBERS(3, 3, 0, 0, 2, 2, 2) : NUMBERS(4, 4, 1, 2, 2, 2));
      plan.weights = kind >= 4 ? random_weights(&random, plan.ids.count) : NULL;
      spoil(plan.ids, &random, random_between(&random, -2, 2));
      spoil(plan.offsets, &random, random_between(&random, -4, 1));
      run_scenario(&plan);
    }
    embq_table_free(table.handle);
    forget_temporaries();
  }
}

/* A CPU reads ids further ahead in a table of over 2 MiB. They lie against a guard. */
CONFORMANCE(looking_ahead_stays_within_the_ids) {
  embq_random random = {8};
  const test_table table = random_table(&random, EMBQ_FORMAT_FP32, 17000, 32);
  for (int64_t length = 45; length <= 50; length++)
    for (int kind = 0; kind < 8; kind++)
      run_kind(&table, kind, &random, NUMBERS(length - 5, length - 5 + kind % 3), length % 2);
  embq_table_free(table.handle);
}

CONFORMANCE(very_long_bags_keep_their_order) {
  const int64_t dims[] = {5, 40, 130, 600};
  embq_random random = {2};
  EACH_FORMAT(format) for (int kind = 0; kind < 8; kind++) {
    const test_table table = random_table(&random, format, 40, dims[(kind + format) % 4]);
    run_kind(&table, kind, &random, NUMBERS(2, LONG_BAG, 0, LONG_BAG - 1, 1100),
             embq_random_below(&random, 2) * 9);
    embq_table_free(table.handle);
    forget_temporaries();
  }
}

/* The batch is large, and its hints and its mean say that the second feature's bags are short. */
CONFORMANCE(a_very_long_bag_among_short_ones_pools) {
  enum { SAMPLES = 700 };
  embq_random random = {10};
  EACH_FORMAT(format) {
    const test_table table = random_table(&random, format, 40, 24);
    const test_feature features[] = {
        {&table, EMBQ_POOLING_MEAN, .ids_per_bag = 5},
        {&table, (embq_pooling)(format % 3), true, 7, .ids_per_bag = 1}};
    int64_t *lengths = temporary(2L * SAMPLES * 8);
    for (int bag = 0; bag < 2 * SAMPLES; bag++)
      lengths[bag] = bag < SAMPLES ? 5 : bag == SAMPLES + 333 ? 3001 : 1;
    scenario plan = {features, .feature_count = 2};
    draw_bags(&plan, &random, (numbers){lengths, 2L * SAMPLES});
    vary_types(&plan, &random);
    spoil(plan.ids, &random, 12);
    run_scenario(&plan);
    embq_table_free(table.handle);
    forget_temporaries();
  }
}

CONFORMANCE(a_batch_of_only_long_bags_pools) {
  embq_random random = {3};
  const test_table table = random_table(&random, EMBQ_FORMAT_INT4, 40, 32);
  run_kind(&table, 2, &random, NUMBERS(600, 512, 513, 514, 700, 515, 516, 517, 518, 10000), 3);
  embq_table_free(table.handle);
}

CONFORMANCE(a_long_bag_of_padding_gives_zeros) {
  const test_table table = table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4);
  for (embq_pooling pooling = EMBQ_POOLING_SUM; pooling <= EMBQ_POOLING_MAX; pooling++)
    run_bags((test_feature){&table, pooling, .has_padding_id = true},
             (numbers){temporary(8000), 1000}, NUMBERS(0, 1000), NULL);
  embq_table_free(table.handle);
}

CONFORMANCE(the_widest_rows_pool) {
  embq_random random = {4};
  EACH_FORMAT(format) {
    const test_table table = random_table(&random, format, 2, EMBQ_MAX_DIM - format % 2);
    run_kind(&table, (int)format, &random, NUMBERS(2), 0);
    run_bags((test_feature){&table, .pooling = EMBQ_POOLING_NONE}, NUMBERS(1, 5), NUMBERS(0, 2),
             NULL);
    embq_table_free(table.handle);
    forget_temporaries();
  }
}

CONFORMANCE(extreme_parameters_sum_exactly) {
  const float extremes[] = {65504, -65504, 0x1p-24F, -0x1p-24F, 0x1.ffcp-14F, 0, -0.0F, 1};
  enum { ROWS = 64, DIM = 16 };
  embq_random random = {5};
  EACH_INTEGER_FORMAT(format) {
    const int64_t row_bytes = oracle_row_bytes(format, DIM);
    uint8_t *packed = temporary(ROWS * row_bytes);
    for (int row = 0; row < ROWS; row++) {
      uint8_t codes[DIM];
      for (int column = 0; column < DIM; column++)
        codes[column] = (uint8_t)embq_random_below(&random, 1 << oracle_bits(format));
      oracle_pack(format, codes, DIM, extremes[row / 8], extremes[row % 8],
                  packed + row * row_bytes);
    }
    const test_table table = table_of_rows(format, packed, ROWS, DIM);
    for (int kind = 0; kind < 8; kind++)
      run_kind(&table, kind, &random, random_lengths(&random, 400, 5), 0);
    embq_table_free(table.handle);
  }
}

/* On a GPU these take more rows than a grid has. */
CONFORMANCE(thousands_of_features_share_one_call) {
  enum { FEATURES = 2050 };
  embq_random random = {6};
  const test_table wide = random_table(&random, EMBQ_FORMAT_INT2, 3, 512);
  const test_table narrow = random_table(&random, EMBQ_FORMAT_FP16, 3, 1);
  test_feature *features = temporary(FEATURES * sizeof *features);
  for (int index = 0; index < FEATURES; index++)
    features[index].table = index == 7 ? &narrow : &wide;
  scenario plan = {features, .feature_count = FEATURES};
  draw_bags(&plan, &random, random_lengths(&random, FEATURES, 1));
  run_scenario(&plan);
  embq_table_free(wide.handle);
  embq_table_free(narrow.handle);
}

CONFORMANCE(results_do_not_depend_on_the_thread_count) {
  embq_random random = {7};
  const test_table table = random_table(&random, EMBQ_FORMAT_INT4, 100, 24);
  for (embq_pooling pooling = EMBQ_POOLING_MAX; pooling <= EMBQ_POOLING_NONE; pooling++) {
    const test_feature features[] = {{&table, .pooling = pooling},
                                     {&table, pooling, .has_padding_id = true}};
    scenario plan = {features, .feature_count = 2};
    draw_bags(&plan, &random, random_lengths(&random, 18000, 3));
    spoil(plan.ids, &random, 20);
    for (int threads = 1; threads <= (target.kind == EMBQ_DEVICE_CPU ? 7 : 1); threads += 3) {
      OK(embq_set_num_threads(threads));
      run_scenario(&plan);
    }
  }
  embq_table_free(table.handle);
}

typedef struct caller {
  pthread_t thread;
  embq_lookup *lookup;
  staged_lookup staged;
  embq_status status;
} caller;

static void *call_repeatedly(void *context) {
  caller *self = context;
  void *stream;
  self->status = embq_stream_create(&stream, target);
  for (int call = 0; call < 10 && self->status == EMBQ_OK; call++) {
    self->status = embq_lookup_run(self->lookup, &self->staged.batch, stream);
    if (self->status == EMBQ_OK)
      self->status = embq_lookup_check(self->lookup, NULL, stream);
  }
  embq_stream_free(stream, target);
  return NULL;
}

CONFORMANCE(threads_share_a_lookup_that_outlives_its_tables_handle) {
  enum { CALLERS = 4 };
  embq_random random = {8};
  test_table table = random_table(&random, EMBQ_FORMAT_INT8, 50, 64);
  scenario plans[CALLERS];
  caller callers[CALLERS];
  const test_feature feature = {.table = &table};
  for (int index = 0; index < CALLERS; index++) {
    plans[index] = (scenario){&feature, .feature_count = 1};
    draw_bags(&plans[index], &random, random_lengths(&random, 300, 20));
    callers[index].staged = stage(&plans[index]);
    callers[index].lookup = callers[0].staged.lookup;
  }
  embq_table_free(table.handle);
  table.handle = NULL;
  for (int index = 0; index < CALLERS; index++)
    cr_assert(pthread_create(&callers[index].thread, NULL, call_repeatedly, &callers[index]) == 0);
  for (int index = 0; index < CALLERS; index++)
    cr_assert(pthread_join(callers[index].thread, NULL) == 0);
  for (int index = 0; index < CALLERS; index++) {
    OK(callers[index].status);
    expect_values(&plans[index], unstage(&callers[index].staged));
  }
}
