/* Which kernels a pooled batch gets. The simulator has one multiprocessor unless a test says more,
 * so 1,024 threads fill it. */
#include "tests/cudasim/cudasim.h"
#include "tests/support/models.h"
#include "tests/support/scenario.h"

#include <stdlib.h>

TestSuite(pool_paths, .init = use_gpu);

/* At this dim a feature has one block for each 128 samples, and four on the narrow kernel. Only
 * the general kernel's blocks have barriers: one each, unless a bag is very long. */
enum { DIM = 16, BLOCK_SAMPLES = 128 };

typedef struct launches {
  int64_t count;
  int64_t blocks;
  int64_t barriers;
} launches;

/* Of the even features and of the odd ones. */
static embq_format formats[2] = {EMBQ_FORMAT_INT4, EMBQ_FORMAT_INT4};

/* Each feature has a hint, and the one length of its bags. */
static launches look_up(numbers hints, numbers lengths, int64_t samples) {
  embq_random random = {1};
  const test_table tables[] = {owned_rows(random_table(&random, formats[0], 9, DIM)),
                               owned_rows(random_table(&random, formats[1], 9, DIM))};
  test_feature *features = temporary(hints.count * (int64_t)sizeof *features);
  int64_t *bags = temporary(hints.count * samples * 8);
  for (int64_t bag = 0; bag < hints.count * samples; bag++) {
    features[bag / samples] =
        (test_feature){&tables[bag / samples % 2], .ids_per_bag = hints.at[bag / samples]};
    bags[bag] = lengths.at[bag / samples];
  }
  scenario plan = {features, .feature_count = hints.count};
  draw_bags(&plan, &random, (numbers){bags, hints.count * samples});
  staged_lookup staged = stage(&plan);
  const cudasim_counts before = cudasim_get_counts();
  OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
  OK(embq_stream_wait(NULL, target));
  const cudasim_counts after = cudasim_get_counts();
  expect_values(&plan, unstage(&staged));
  return (launches){after.launches - before.launches, after.blocks - before.blocks,
                    after.barriers - before.barriers};
}

/* Asserts how many features each kernel takes. */
static void expect_kernels(numbers hints, numbers lengths, int64_t samples, int general, int narrow,
                           int short_ones) {
  const launches made = look_up(hints, lengths, samples);
  const int64_t blocks = embq_ceil_div(samples, BLOCK_SAMPLES);
  cr_assert(made.count == !!general + !!narrow + !!short_ones &&
                made.blocks == blocks * (general + 4 * narrow + short_ones) &&
                made.barriers == blocks * general,
            "%ld launches, %ld blocks and %ld barriers for %ld samples", made.count, made.blocks,
            made.barriers, samples);
}

Test(pool_paths, with_no_hints_the_batchs_mean_decides) {
  expect_kernels(NUMBERS(0, 0), NUMBERS(1, 1), 1, 0, 0, 2);
  expect_kernels(NUMBERS(0, 0), NUMBERS(3, 3), 600, 0, 0, 2);
  expect_kernels(NUMBERS(0, 0), NUMBERS(3, 4), 600, 2, 0, 0);
}

Test(pool_paths, a_model_with_both_kinds_of_feature_takes_two_launches) {
  expect_kernels(NUMBERS(1, 9, 3, 4, 1), NUMBERS(1, 9, 3, 4, 1), 300, 2, 0, 3);
  expect_kernels(NUMBERS(1, 1, 1, 1, 1, 9), NUMBERS(1, 1, 1, 1, 1, 9), 200, 0, 1, 5);
}

Test(pool_paths, features_with_no_hint_share_the_ids_that_are_left) {
  expect_kernels(NUMBERS(0, 9, 1, 0), NUMBERS(1, 9, 1, 2), 300, 1, 0, 3);
  expect_kernels(NUMBERS(0, 9, 1, 0), NUMBERS(8, 9, 1, 2), 300, 3, 0, 1);
}

Test(pool_paths, the_batch_corrects_hints_that_are_far_off) {
  expect_kernels(NUMBERS(1), NUMBERS(6), 300, 1, 0, 0);
  expect_kernels(NUMBERS(20), NUMBERS(1), 300, 0, 0, 1);
}

Test(pool_paths, a_batch_that_would_not_fill_the_gpu_takes_one_launch) {
  expect_kernels(NUMBERS(1, 9), NUMBERS(1, 9), 128, 0, 2, 0);
  expect_kernels(NUMBERS(1, 9), NUMBERS(1, 9), 129, 2, 0, 0);
  expect_kernels(NUMBERS(1, 9), NUMBERS(1, 9), 513, 1, 0, 1);
}

Test(pool_paths, very_long_bags_go_to_whole_blocks_in_a_small_batch_too) {
  const launches made = look_up(NUMBERS(0), NUMBERS(512), 2);
  cr_assert(made.blocks == 1 && made.barriers > 1);
}

Test(pool_paths, trellis_features_are_scheduled_alike_but_apart) {
  formats[0] = EMBQ_FORMAT_TQ2;
  const launches mixed = look_up(NUMBERS(1, 9, 9, 1, 2), NUMBERS(1, 9, 9, 1, 2), 600);
  cr_assert(mixed.count == 4 && mixed.blocks == 5L * 5 && mixed.barriers == 5L * (1 + 2));
  cr_assert(look_up(NUMBERS(1, 9, 1), NUMBERS(1, 9, 1), 600).count == 2);
  formats[1] = EMBQ_FORMAT_TQ4;
  expect_kernels(NUMBERS(1, 1), NUMBERS(1, 1), 600, 0, 0, 2);
  expect_kernels(NUMBERS(1, 1, 1, 1, 1, 9), NUMBERS(1, 1, 1, 1, 1, 9), 200, 0, 1, 5);
}

Test(larger_gpu, has_room_for_a_larger_narrow_batch) {
  setenv("CUDASIM_PROCESSORS", "4", 1);
  use_gpu();
  expect_kernels(NUMBERS(1, 9), NUMBERS(1, 9), 512, 0, 2, 0);
}

Test(pool_paths, each_kernel_can_be_forced) {
  const char *const names[] = {"general", "narrow", "short"};
  for (int path = 0; path < 3; path++) {
    setenv("EMBQ_POOL_KERNEL", names[path], 1);
    expect_kernels(NUMBERS(1, 9), NUMBERS(1, 9), 600, 2 * (path == 0), 2 * (path == 1),
                   2 * (path == 2));
  }
  setenv("EMBQ_POOL_KERNEL", "fast", 1);
  const test_table table = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4));
  embq_lookup *lookup;
  REFUSED(embq_lookup_create(&lookup, &(embq_feature){sizeof(embq_feature), .table = table.handle},
                             1, NULL),
          "EMBQ_POOL_KERNEL", "'fast'", "general short narrow");
}
