/* Lookups that other libraries get wrong, each with its right answer spelt out. */
#include "tests/support/models.h"
#include "tests/support/scenario.h"

#include <math.h>

static test_feature plain(const test_table *table, embq_pooling pooling) {
  return (test_feature){.table = table, .pooling = pooling};
}

static test_feature padded(const test_table *table, embq_pooling pooling, int64_t padding_id) {
  return (test_feature){table, pooling, true, .padding_id = padding_id};
}

static float first_of(test_feature feature, numbers ids, numbers offsets) {
  return run_bags(feature, ids, offsets, NULL).values[0];
}

CONFORMANCE(each_pooling_gives_its_own_result) {
  EACH_FORMAT(format) {
    const test_table table = table_with_first_column(format, SAMPLE, 3, 4);
    const numbers ids = NUMBERS(0, 1, 2);
    cr_assert(first_of(plain(&table, EMBQ_POOLING_SUM), ids, NUMBERS(0, 3)) == 30);
    cr_assert(first_of(plain(&table, EMBQ_POOLING_MEAN), ids, NUMBERS(0, 3)) == 10);
    cr_assert(first_of(plain(&table, EMBQ_POOLING_MAX), ids, NUMBERS(0, 3)) == 20);
    const float *rows = run_bags(plain(&table, EMBQ_POOLING_NONE), ids, NUMBERS(0, 3), NULL).values;
    cr_assert(rows[0] == 0 && rows[4] == 10 && rows[8] == 20);
    embq_table_free(table.handle);
  }
}

CONFORMANCE(padding_adds_nothing_and_is_not_counted) {
  EACH_FORMAT(format) {
    const test_table table = table_with_first_column(format, SAMPLE, 3, 4);
    const numbers ids = NUMBERS(0, 1, 2);
    const numbers bag = NUMBERS(0, 3);
    cr_assert(first_of(padded(&table, EMBQ_POOLING_MEAN, 1), ids, bag) == 10);
    cr_assert(first_of(padded(&table, EMBQ_POOLING_MEAN, 0), ids, bag) == 15);
    cr_assert(first_of(padded(&table, EMBQ_POOLING_MEAN, -1), NUMBERS(2, -1, -1), bag) == 20);
    cr_assert(first_of(padded(&table, EMBQ_POOLING_MAX, 1), NUMBERS(1, 1, 1), bag) == 0);
    cr_assert(first_of(padded(&table, EMBQ_POOLING_NONE, 1), NUMBERS(1, 2, 0), bag) == 0);
    const test_feature sum = padded(&table, EMBQ_POOLING_SUM, 1);
    cr_assert(run_bags(sum, ids, bag, (const float[]){1, 100, 1}).values[0] == 20);
    cr_assert(run_bags(sum, ids, bag, (const float[]){1, NAN, 1}).values[0] == 20);
    /* Narrowed to the ids' type, this padding id would be 1. */
    const test_feature far = padded(&table, EMBQ_POOLING_SUM, (INT64_C(1) << 32) + 1);
    cr_assert(run_scenario(&(scenario){&far, 1, ids, .offsets = bag}).values[0] == 30);
    embq_table_free(table.handle);
  }
}

CONFORMANCE(padding_does_not_raise_a_negative_maximum) {
  float negated[12];
  for (int at = 0; at < 12; at++)
    negated[at] = -SAMPLE[at];
  EACH_FORMAT(format) {
    const test_table table = table_with_first_column(format, negated, 3, 4);
    const float result =
        first_of(padded(&table, EMBQ_POOLING_MAX, 0), NUMBERS(1, 0), NUMBERS(0, 2));
    cr_assert(fabsf(result + 10) < 0.002F);
    embq_table_free(table.handle);
  }
}

CONFORMANCE(ids_outside_every_bag_are_ignored) {
  EACH_FORMAT(format) {
    const test_table table = table_with_first_column(format, SAMPLE, 3, 4);
    const numbers ids = NUMBERS(0, 1, 2);
    cr_assert(first_of(plain(&table, EMBQ_POOLING_SUM), ids, NUMBERS(0, 2)) == 10);
    cr_assert(first_of(plain(&table, EMBQ_POOLING_MEAN), ids, NUMBERS(0, 2)) == 5);
    cr_assert(first_of(plain(&table, EMBQ_POOLING_MAX), ids, NUMBERS(0, 2)) == 10);
    cr_assert(first_of(plain(&table, EMBQ_POOLING_SUM), ids, NUMBERS(1, 3)) == 30);
    for (embq_pooling pooling = EMBQ_POOLING_SUM; pooling <= EMBQ_POOLING_NONE; pooling++)
      cr_assert(!*run_bags(plain(&table, pooling), NUMBERS(99, 1, -5), NUMBERS(1, 2), NULL).error);
    embq_table_free(table.handle);
  }
}

CONFORMANCE(bad_offsets_are_reported_and_give_zeros) {
  const test_table table = table_of_values(EMBQ_FORMAT_INT4, SAMPLE, 3, 4);
  const numbers ids = NUMBERS(0, 1, 2);
  for (embq_pooling pooling = EMBQ_POOLING_SUM; pooling <= EMBQ_POOLING_NONE; pooling++) {
    const test_feature feature = plain(&table, pooling);
    MENTIONS(run_bags(feature, ids, NUMBERS(0, 2, 1, 3), NULL).error, "feature 0", "'users'",
             "bag 1 ", "2 and 1");
    MENTIONS(run_bags(feature, ids, NUMBERS(0, 4), NULL).error, "0 and 4", "3 ids");
    MENTIONS(run_bags(feature, ids, NUMBERS(-1, 3), NULL).error, "-1 and 3");
    MENTIONS(run_bags(feature, ids, NUMBERS(0, 4294967298), NULL).error, "4294967298");
    cr_assert(run_bags(feature, ids, NUMBERS(INT64_MIN, INT64_MAX, 0), NULL).faults.bad_bags == 2);
  }
  embq_table_free(table.handle);
}

/* A GPU checks the first 16,384 bags in one pass, and strides over the rest. */
CONFORMANCE(bad_offsets_are_found_anywhere_in_a_large_batch) {
  enum { BAGS = 40000 };
  const test_table table = table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4);
  int64_t *offsets = temporary((BAGS + 1) * (int64_t)sizeof *offsets);
  offsets[100] = offsets[20000] = offsets[BAGS] = -1;
  const outcome result =
      run_bags(plain(&table, EMBQ_POOLING_NONE), NUMBERS(1), (numbers){offsets, BAGS + 1}, NULL);
  cr_assert(result.faults.bad_bags == 5);
  embq_table_free(table.handle);
}

CONFORMANCE(weights_must_match_the_ids_and_the_pooling) {
  const test_table table = table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4);
  for (embq_pooling pooling = EMBQ_POOLING_SUM; pooling <= EMBQ_POOLING_NONE; pooling++) {
    const test_feature feature = plain(&table, pooling);
    staged_lookup staged =
        stage(&(scenario){&feature, 1, NUMBERS(0, 1, 2), NUMBERS(0, 3), .weights = SAMPLE});
    staged.batch.weights.rows -= pooling < EMBQ_POOLING_MAX;
    REFUSED(embq_lookup_run(staged.lookup, &staged.batch, NULL),
            pooling < EMBQ_POOLING_MAX ? "2 weights for 3 ids" : "takes none");
    staged.batch.indices.rows = 1;
    REFUSED(embq_lookup_run(staged.lookup, &staged.batch, NULL),
            pooling < EMBQ_POOLING_MAX ? "2 weights for 1 ids" : "takes none");
    cr_assert(isnan(unstage(&staged)[0]), "the output should be untouched");
  }
  embq_table_free(table.handle);
}

/* Two tables in one block, so that reading past either finds real rows. */
static void *make_neighbours(embq_format format, test_table tables[2]) {
  embq_table_options options = options_for(format);
  size_t alignment;
  OK(embq_table_memory_size(3, 4, &options, &options.memory_bytes, &alignment));
  const int64_t step = embq_round_up((int64_t)options.memory_bytes, (int64_t)alignment);
  void *memory;
  OK(embq_memory_alloc(&memory, target, 2 * (size_t)step));
  const test_table source = owned_rows(table_with_first_column(format, SAMPLE, 3, 4));
  for (int index = 0; index < 2; index++) {
    options.memory = (char *)memory + index * step;
    tables[index] = source;
    OK(embq_table_to(&tables[index].handle, source.handle, &options, NULL));
  }
  return memory;
}

CONFORMANCE(a_bad_id_is_reported_and_adds_no_row) {
  const int64_t bad_ids[] = {3, -1, -2, 9, INT32_MAX, INT32_MIN, 4294967297, INT64_MIN};
  EACH_FORMAT(format) {
    test_table tables[2];
    void *memory = make_neighbours(format, tables);
    for (int index = 0; index < 4 * EMBQ_COUNT_OF(bad_ids); index++) {
      const int64_t id = bad_ids[index / 4];
      const embq_pooling pooling = (embq_pooling)(index % 4);
      const test_feature features[] = {plain(&tables[1], pooling), plain(&tables[0], pooling)};
      const outcome result = run_scenario(
          &(scenario){features, 2, NUMBERS(1, id, 2), NUMBERS(0, 1, 3),
                      .weights = pooling == EMBQ_POOLING_SUM ? (float[]){1, NAN, 1} : NULL,
                      .wide_ids = id != (int32_t)id || format % 2});
      MENTIONS(result.error, "feature 1", text_of("id %lld ", (long long)id), "3 rows");
      cr_assert(result.faults.feature == 1 && result.faults.id == id && result.faults.bad_ids == 1);
      cr_assert(result.values[4] == (pooling == EMBQ_POOLING_NONE ? 0 : 20));
    }
    embq_table_free(tables[0].handle);
    embq_table_free(tables[1].handle);
    embq_memory_free(memory, target);
  }
}

CONFORMANCE(bad_ids_can_be_counted_without_failing) {
  const test_table table = table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4);
  const test_feature feature = plain(&table, EMBQ_POOLING_MEAN);
  scenario plan = {&feature, 1, NUMBERS(7, 1, 8), NUMBERS(0, 3), .tolerate_bad_ids = true};
  const outcome result = run_scenario(&plan);
  cr_assert(!*result.error && result.faults.bad_ids == 2 && result.values[0] == 10);
  plan.offsets = NUMBERS(0, 3, 2);
  MENTIONS(run_scenario(&plan).error, "bag 1 ");
  embq_table_free(table.handle);
}

CONFORMANCE(empty_inputs_give_zeros_or_nothing) {
  const test_table table = table_of_values(EMBQ_FORMAT_INT4, SAMPLE, 3, 4);
  const test_table empty = table_of_values(EMBQ_FORMAT_INT4, SAMPLE, 0, 4);
  for (embq_pooling pooling = EMBQ_POOLING_SUM; pooling <= EMBQ_POOLING_NONE; pooling++) {
    const float *values =
        run_bags(plain(&table, pooling), (numbers){0}, NUMBERS(0, 0), NULL).values;
    if (pooling != EMBQ_POOLING_NONE)
      SAME_BYTES(values, (const float[4]){0}, 16);
    run_bags(plain(&table, pooling), (numbers){0}, NUMBERS(0), NULL);
    run_bags(plain(&table, pooling), NUMBERS(1, 2), NUMBERS(0), NULL);
    MENTIONS(run_bags(plain(&empty, pooling), NUMBERS(0), NUMBERS(0, 1), NULL).error, "0 rows");
  }
  embq_table_free(table.handle);
  embq_table_free(empty.handle);
}

CONFORMANCE(neighbouring_bags_of_unequal_length_stay_apart) {
  const float ones[8] = {1, 1, 1, 1, 1, 1, 1, 1};
  EACH_FORMAT(format) {
    const test_table table = table_of_values(format, ones, 1, 8);
    const float *sums = run_bags(plain(&table, EMBQ_POOLING_SUM), (numbers){temporary(808), 101},
                                 NUMBERS(0, 1, 101), NULL)
                            .values;
    const float *row = oracle_is_trellis(format) ? oracle_decode(format, table.packed, 1, 8) : ones;
    for (int column = 0; column < 8; column++)
      cr_assert(sums[column] == row[column] && sums[8 + column] == 100 * row[column]);
    embq_table_free(table.handle);
  }
}

CONFORMANCE(no_nan_survives_from_the_output_or_the_workspace) {
  const test_table table = table_of_values(EMBQ_FORMAT_INT2, SAMPLE, 3, 4);
  for (embq_pooling pooling = EMBQ_POOLING_SUM; pooling <= EMBQ_POOLING_NONE; pooling++) {
    /* Both start as NaNs. The bags are empty, all padding, all bad, and sound. */
    const float *values =
        run_bags(padded(&table, pooling, 0), NUMBERS(1, 0, 9, 2), NUMBERS(1, 1, 2, 3, 4), NULL)
            .values;
    for (int at = 0; at < 16; at++)
      cr_assert(at < 12 ? values[at] == 0 : values[at] >= 20);
  }
  embq_table_free(table.handle);
}

CONFORMANCE(columns_follow_the_declared_order) {
  const float *const constants[] = {(const float[]){1, 1, 1, 1},
                                    (const float[]){2, 2, 2, 2, 2, 2, 2, 2},
                                    (const float[]){3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3}};
  const test_table tables[] = {table_of_values(EMBQ_FORMAT_INT8, constants[0], 1, 4),
                               table_of_values(EMBQ_FORMAT_INT4, constants[1], 1, 8),
                               table_of_values(EMBQ_FORMAT_INT8, constants[2], 1, 12)};
  const test_feature features[] = {{&tables[0], .ids_per_bag = 1},
                                   {&tables[1], .ids_per_bag = 50},
                                   {&tables[2], .ids_per_bag = 9}};
  const float *values =
      run_scenario(&(scenario){features, 3, NUMBERS(0, 0, 0), .offsets = NUMBERS(0, 1, 2, 3)})
          .values;
  for (int column = 0; column < 24; column++)
    cr_assert(values[column] == (column < 4 ? 1 : column < 12 ? 2 : 3));
  for (int index = 0; index < 3; index++)
    embq_table_free(tables[index].handle);
}

CONFORMANCE(an_fp16_output_is_rounded_once_at_the_end) {
  EACH_FORMAT(format) {
    const float value = oracle_is_trellis(format) ? 1050 : 60000;
    const test_table table =
        table_with_first_column(format, &value, 1, oracle_is_trellis(format) ? 33 : 1);
    const test_feature feature = plain(&table, EMBQ_POOLING_MEAN);
    const scenario plan = {
        &feature, 1, {temporary(800), 100}, NUMBERS(0, 100), .output_dtype = EMBQ_DTYPE_F16};
    cr_assert(run_scenario(&plan).values[0] == (format == EMBQ_FORMAT_BF16 ? 59904 : value));
    embq_table_free(table.handle);
  }
}

CONFORMANCE(only_one_feature_with_no_pooling_does_without_offsets) {
  const test_table table = owned_rows(table_of_values(EMBQ_FORMAT_INT4, SAMPLE, 3, 4));
  test_feature features[] = {padded(&table, EMBQ_POOLING_NONE, 1),
                             plain(&table, EMBQ_POOLING_NONE)};
  scenario plan = {features, 1, NUMBERS(2, 1, 3, 0), NUMBERS(0, 4), .omits_offsets = true};
  const outcome result = run_scenario(&plan);
  MENTIONS(result.error, "id 3 at indices[2]");
  cr_assert(result.values[0] == 20 && result.values[4] == 0 && result.values[8] == 0);
  run_scenario(&(scenario){features, 1, .offsets = NUMBERS(0, 0), .omits_offsets = true});

  for (plan.feature_count = 2; plan.feature_count > 0; plan.feature_count--) {
    staged_lookup staged = stage(&plan);
    REFUSED(embq_lookup_run(staged.lookup, &staged.batch, NULL), "there are no offsets",
            "one feature with no pooling");
    unstage(&staged);
    features->pooling = EMBQ_POOLING_SUM;
  }
}

/* AOTInductor puts its constants anywhere on the CPU. */
CONFORMANCE(a_table_pools_at_the_least_alignment_that_its_device_accepts) {
  const int shift = target.kind == EMBQ_DEVICE_CPU ? 1 : 16;
  embq_random random = {1};
  EACH_FORMAT(format) {
    test_table table = owned_rows(random_table(&random, format, 9, 70));
    embq_table_options options = options_for(format);
    OK(embq_table_memory_size(9, 70, &options, &options.memory_bytes, NULL));
    void *memory;
    OK(embq_memory_alloc(&memory, target, options.memory_bytes + shift));
    const embq_table *source = table.handle;
    options.memory = (char *)memory + shift / 2;
    if (shift > 1)
      REFUSED(embq_table_to(&table.handle, source, &options, NULL), "aligned to 16");
    options.memory = (char *)memory + shift;
    OK(embq_table_to(&table.handle, source, &options, NULL));
    for (embq_pooling pooling = 0; pooling <= EMBQ_POOLING_NONE; pooling++)
      run_bags((test_feature){.table = &table, .pooling = pooling}, NUMBERS(0, 8, 3, 5, 1),
               NUMBERS(0, 1, 5), NULL);
    embq_table_free(table.handle);
    embq_memory_free(memory, target);
  }
}
