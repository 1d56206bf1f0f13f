/* Batches that reach the limits of the CPU's queue of bags, its tiles and its streaming stores. */
#include "host/cpu/bag_queue.h"
#include "tests/support/scenario.h"

#include <math.h>

static numbers equal_lengths(int64_t bags, int64_t length) {
  int64_t *lengths = temporary(bags * 8);
  for (int64_t bag = 0; bag < bags; bag++)
    lengths[bag] = length;
  return (numbers){lengths, bags};
}

CPU_CASES(bags_around_the_length_of_a_list_pool) {
  enum { ROWS = EMBQ_LISTED_ROWS };
  embq_random random = {1};
  EACH_FORMAT(format) for (int kind = 0; kind < 6; kind++) {
    trying("%s, kind %d", embq_format_name(format), kind);
    const test_table table = random_table(&random, format, 4, 21);
    const test_feature feature = {&table, (embq_pooling)(kind % 3), .has_padding_id = kind >= 3};
    scenario plan = {&feature, .feature_count = 1, .wide_ids = kind % 2};
    draw_bags(&plan, &random,
              NUMBERS(ROWS - 1, 1, 0, ROWS, ROWS + 1, 2, 2L * ROWS, 0, 2L * ROWS + 1));
    plan.weights = kind == 3 ? random_weights(&random, plan.ids.count) : NULL;
    run_scenario(&plan);
    embq_table_free(table.handle);
    forget_temporaries();
  }
}

CPU_CASES(a_long_bag_of_wide_rows_carries_each_column) {
  embq_random random = {2};
  EACH_FORMAT(format) {
    trying("%s", embq_format_name(format));
    const test_table table = random_table(&random, format, 9, EMBQ_CARRIED_COLUMNS + 139);
    const test_feature feature = {&table, (embq_pooling)(format % 3), .has_padding_id = true};
    scenario plan = {&feature, .feature_count = 1, .output_dtype = EMBQ_DTYPE_F32 + format % 2};
    draw_bags(&plan, &random, NUMBERS(1, EMBQ_LISTED_ROWS + 9, 2));
    run_scenario(&plan);
    embq_table_free(table.handle);
    forget_temporaries();
  }
}

CPU_CASES(whole_parts_of_a_long_bag_may_be_padding) {
  enum { IDS = 3 * EMBQ_LISTED_ROWS };
  const test_table table = table_of_values(EMBQ_FORMAT_INT4, SAMPLE, 3, 4);
  for (int64_t real = 5; real < IDS + EMBQ_LISTED_ROWS; real += EMBQ_LISTED_ROWS) {
    int64_t *ids = temporary((IDS + EMBQ_LISTED_ROWS) * 8L);
    ids[real] = ids[real + 1] = 2;
    for (embq_pooling pooling = EMBQ_POOLING_SUM; pooling <= EMBQ_POOLING_MAX; pooling++)
      run_bags((test_feature){&table, pooling, .has_padding_id = true}, (numbers){ids, IDS},
               NUMBERS(0, IDS), NULL);
  }
  embq_table_free(table.handle);
}

/* The vector kernels check each id by halves, and list the last few with some before them. */
CPU_CASES(one_bad_id_or_padding_is_seen_in_every_place) {
  enum { IDS = 37, ROWS = 6, PADDING = 4 };
  const int64_t odd[] = {PADDING,
                         ROWS,
                         -1,
                         INT32_MIN,
                         INT64_C(1) << 31,
                         (INT64_C(1) << 32) + 1,
                         INT64_MIN,
                         -(INT64_C(1) << 32) + PADDING};
  const test_table table = random_table(&(embq_random){3}, EMBQ_FORMAT_INT8, ROWS, 3);
  const test_feature feature = {&table, EMBQ_POOLING_MEAN, true, .padding_id = PADDING};
  for (int kind = -4; kind < EMBQ_COUNT_OF(odd); kind++) {
    for (int place = 0; place < IDS; place++) {
      trying("kind %d, place %d", kind, place);
      int64_t ids[IDS];
      for (int at = 0; at < IDS; at++)
        ids[at] = at == place ? odd[kind < 0 ? kind + 4 : kind] : at % 2 * (ROWS - 1L);
      run_scenario(
          &(scenario){&feature, 1, {ids, IDS}, NUMBERS(0, 20, IDS), .wide_ids = kind >= 0});
    }
  }
  embq_table_free(table.handle);
}

/* A scale times such a weight is subnormal, or would be with a code's unit in it. */
CONFORMANCE(tiny_weights_pool_exactly) {
  enum { BAGS = 70 };
  embq_random random = {4};
  EACH_FORMAT(format) {
    trying("%s", embq_format_name(format));
    const test_table table = random_table(&random, format, 20, 48);
    scenario plan = {&(test_feature){.table = &table}, .feature_count = 1};
    draw_bags(&plan, &random, equal_lengths(BAGS, 2));
    float weights[2 * BAGS];
    for (int at = 0; at < 2 * BAGS; at++)
      weights[at] = ldexpf(0x1.abcdeep0F, -80 - at / 2);
    plan.weights = weights;
    run_scenario(&plan);
    embq_table_free(table.handle);
  }
}

CPU_CASES(tiles_cover_features_with_any_number_of_bags) {
  embq_random random = {5};
  const test_table table = random_table(&random, EMBQ_FORMAT_INT2, 30, 256);
  const test_feature features[] = {
      {.table = &table}, {.table = &table}, {.table = &table}, {.table = &table}};
  scenario plan = {features, .feature_count = 4, .batch_sizes = NUMBERS(1, 1003, 0, 77)};
  draw_bags(&plan, &random, equal_lengths(1081, 3));
  ((int64_t *)plan.ids.at)[plan.ids.count - 4] = 30;
  for (int threads = 1; threads <= 7; threads += 2) {
    OK(embq_set_num_threads(threads));
    MENTIONS(run_scenario(&plan).error, "feature 3", "id 30");
  }
  embq_table_free(table.handle);
}

/* Only the first three features fill whole cache lines of the output, and only if that is aligned.
 */
CPU_CASES(a_huge_output_is_written_whole) {
  enum { FEATURES = 6, SAMPLES = 9100 };
  const int64_t dims[FEATURES] = {16, 48, 320, 8, 64, 8};
  embq_random random = {6};
  test_table tables[FEATURES];
  test_feature features[FEATURES] = {0};
  for (int index = 0; index < FEATURES; index++) {
    const embq_format format = index == 1 ? EMBQ_FORMAT_TQ4 : EMBQ_FORMAT_INT4;
    tables[index] = random_table(&random, format, 5, dims[index]);
    features[index].table = &tables[index];
  }
  int64_t *lengths = temporary(8L * FEATURES * SAMPLES);
  for (int bag = 0; bag < FEATURES * SAMPLES; bag++)
    lengths[bag] = bag % SAMPLES % 512 < 8;
  scenario plan = {features, .feature_count = FEATURES};
  draw_bags(&plan, &random, (numbers){lengths, (int64_t)FEATURES * SAMPLES});
  for (plan.place.shift = 0; plan.place.shift <= 4; plan.place.shift += 4)
    run_scenario(&plan);
  for (int index = 0; index < FEATURES; index++)
    embq_table_free(tables[index].handle);
}
