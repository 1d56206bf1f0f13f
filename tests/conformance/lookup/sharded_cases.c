/* Sharded lookups with known answers, and with faults. */
#include "tests/support/ranks.h"

#include <math.h>

static void take_the_mean_of_all(test_rank *self) {
  const embq_plan *placing = sample_plan(2, "", "'kind': 'row', 'ranks': [0, 1], 'sizes': [2, 1]");
  test_feature feature = placed_feature(self, placing, 0, sample_table());
  feature.pooling = EMBQ_POOLING_MEAN;
  const scenario plan = sharded_bags(self, placing, &feature, NUMBERS(0, 1, 2), NUMBERS(0, 3));
  cr_assert(run_scenario(&plan).values[0] == 10);
}

CONFORMANCE(sharded_mean_divides_by_the_whole_count) {
  run_on_ranks(2, take_the_mean_of_all, NULL);
}

static void take_a_negative_maximum(test_rank *self) {
  const embq_plan *placing = sample_plan(self->ranks, "", "'kind': 'row', 'ranks': [0, 0, 0]");
  float negated[12];
  for (int index = 0; index < 12; index++)
    negated[index] = -SAMPLE[index];
  test_feature feature = placed_feature(
      self, placing, 0, owned_rows(table_of_values(EMBQ_FORMAT_FP32, negated, 3, 4)));
  feature.pooling = EMBQ_POOLING_MAX;
  const scenario plan = sharded_bags(self, placing, &feature, NUMBERS(1, 2), NUMBERS(0, 2, 2));
  const float *values = run_scenario(&plan).values;
  cr_assert(values[0] == -10 && values[4] == 0);
}

CONFORMANCE(sharded_max_does_not_see_the_zeros_of_a_shard_with_no_ids) {
  run_on_ranks(1, take_a_negative_maximum, NULL);
}

/* Rank 2 has no ids, and five rows leave the last shard empty. */
static void use_four_ranks(test_rank *self) {
  const int *owners = self->argument;
  const embq_plan *placing = plan_of(
      text_of("{'batch': 2, 'tables': [{'name': 'w', 'rows': 5, 'dim': 2, 'format': 'int8', "
              "'ids_per_bag': 3, 'kind': 'row', 'ranks': [%d, %d, %d, %d]}]}",
              owners[0], owners[1], owners[2], owners[3]),
      PLANNING(.ranks = 4));
  const test_table whole = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 5, 2));
  const test_feature feature = placed_feature(self, placing, 0, whole);
  char *devices = "";
  for (int shard = 0; shard < 4; shard++)
    devices = text_of("%s%s%s", devices, shard ? " " : "",
                      owners[shard] == self->rank ? target_name() : "meta");
  expect_devices(feature.table->handle, devices);

  const numbers ids = self->rank == 2 ? (numbers){0} : NUMBERS(4, 0, 2, self->rank);
  const numbers offsets = self->rank == 2 ? NUMBERS(0, 0) : NUMBERS(0, 3, 4);
  const scenario plan = sharded_bags(self, placing, &feature, ids, offsets);
  SAME_BYTES(run_scenario(&plan).values,
             run_bags((test_feature){.table = &whole}, ids, offsets, NULL).values,
             (offsets.count - 1) * 8);
}

CONFORMANCE(sharded_over_any_ranks_with_an_empty_shard_each_holding_only_its_own) {
  run_on_ranks(4, use_four_ranks, (int[]){0, 1, 2, 3});
  run_on_ranks(4, use_four_ranks, (int[]){3, 1, 0, 2});
}

static void look_up_no_rows(test_rank *self) {
  for (const char *const *kind = WORDS("row", "column", "table"); *kind; kind++) {
    const embq_plan *placing = plan_of(text_of("{'batch': 1, 'tables': [{'name': 'w', 'rows': 0, "
                                               "'dim': 4, 'format': 'fp32', 'kind': '%s'}]}",
                                               *kind),
                                       PLANNING(.ranks = self->ranks));
    const test_feature feature = placed_feature(
        self, placing, 0, owned_rows(table_of_values(EMBQ_FORMAT_FP32, SAMPLE, 0, 4)));
    const scenario plan = sharded_bags(self, placing, &feature, NUMBERS(0), NUMBERS(0, 1));
    cr_assert(run_scenario(&plan).faults.bad_ids == 1);
  }
}

CONFORMANCE(sharded_table_with_no_rows_gives_zeros) {
  run_on_ranks(2, look_up_no_rows, NULL);
}

static embq_status try_to_create(const test_rank *self, const embq_plan *placing,
                                 embq_feature feature) {
  feature.struct_size = sizeof feature;
  const embq_lookup_options options = {sizeof options, .communicator = self->communicator,
                                       .plan = placing};
  embq_lookup *lookup;
  const embq_status status = embq_lookup_create(&lookup, &feature, 1, &options);
  cr_assert((status == EMBQ_OK) == (lookup != NULL));
  embq_lookup_free(lookup);
  return status;
}

static void disagree(test_rank *self) {
  const bool is_odd = self->rank == 2;
  const embq_plan *usual = sample_plan(3, "", "'kind': 'table', 'ranks': [2]");
  const embq_plan *const others[] = {
      sample_plan(3, "", "'kind': 'table', 'ranks': [1]"),
      sample_plan(3, "'wire': 'fp16',", "'kind': 'table', 'ranks': [2]"),
      sample_plan(3, "", "'kind': 'replicate'")};
  for (int index = 0; index < EMBQ_COUNT_OF(others); index++) {
    const embq_plan *own = is_odd ? others[index] : usual;
    embq_table *table = placed_feature(self, own, 0, sample_table()).table->handle;
    REFUSED(try_to_create(self, own, (embq_feature){.table = table}), "rank 2", "different plans");
  }
  embq_table *table = placed_feature(self, usual, 0, sample_table()).table->handle;
  REFUSED(try_to_create(self, usual, (embq_feature){.table = table, .pooling = is_odd}), "rank 2",
          "different features");
  REFUSED(try_to_create(self, usual, (embq_feature){.table = is_odd ? NULL : table}),
          is_odd ? "" : "rank 2", "its table is NULL");
  REFUSED(try_to_create(self, is_odd ? sample_plan(4, "", "'kind': 'row'") : usual,
                        (embq_feature){.table = table}),
          "for 4 ranks, but the communicator has 3");
  REFUSED(try_to_create(self, usual, (embq_feature){.table = moved(table, embq_meta())}),
          "the plan gives this rank rows 0 to 2, which are on meta");
  OK(try_to_create(self, usual, (embq_feature){.table = table}));
}

CONFORMANCE(sharded_ranks_that_differ_all_fail_at_set_up) {
  run_on_ranks(3, disagree, NULL);
}

/* The last rank has the trouble, and holds the table. */
static void make_trouble(test_rank *self) {
  const bool is_odd = self->rank == self->ranks - 1;
  const embq_plan *placing =
      sample_plan(self->ranks, "", text_of("'kind': 'table', 'ranks': [%d]", self->ranks - 1));
  test_feature feature = placed_feature(self, placing, 0, sample_table());
  const scenario good = sharded_bags(self, placing, &feature, NUMBERS(2, 1), NUMBERS(0, 1, 2));
  scenario plan =
      is_odd ? sharded_bags(self, placing, &feature, NUMBERS(1, 3), NUMBERS(0, 2)) : good;
  MENTIONS(run_scenario(&plan).error, is_odd ? "table 'w': id 3 at indices[1]" : "");

  const numbers many = NUMBERS(1, 1, 2, 2, 2, 2, 2, 1);
  for (feature.pooling = EMBQ_POOLING_SUM; feature.pooling <= EMBQ_POOLING_NONE;
       feature.pooling += EMBQ_POOLING_NONE) {
    plan = is_odd ? sharded_bags(self, placing, &feature, many, NUMBERS(0, 2, 7, 8)) : good;
    staged_lookup staged = stage(&plan);
    embq_faults faults = {.struct_size = sizeof faults};
    const embq_status status = run_and_check(&staged, &faults);
    if (is_odd)
      FAILS(status, EMBQ_ERROR_INDEX, "table 'w'", "capacity of 6 ids");
    cr_assert(faults.dropped_bags == (is_odd ? 2 : 0) && (is_odd || status == EMBQ_OK));
    plan.offsets = is_odd ? NUMBERS(0, 2, 2, 2) : plan.offsets;
    expect_values(&plan, unstage(&staged));
  }
}

CONFORMANCE(sharded_bad_ids_and_too_many_are_reported_and_hold_up_no_one) {
  run_on_ranks(1, make_trouble, NULL);
}

CONFORMANCE(sharded_bad_ids_and_too_many_hold_up_none_of_three_ranks) {
  run_on_ranks(3, make_trouble, NULL);
}

static void bring_a_wrong_batch(test_rank *self) {
  const embq_plan *placing = sample_plan(2, "", "'kind': 'column', 'ranks': [1, 0]");
  const test_feature feature = placed_feature(self, placing, 0, sample_table());
  const char *const *refusal = WORDS("4 samples, but the lookup was made for at most 3",
                                     "without EMBQ_LOOKUP_WEIGHTED", "batch is NULL");
  for (int turn = 0; turn < 3; turn++) {
    scenario plan = sharded_bags(self, placing, &feature, NUMBERS(2, 1), NUMBERS(0, 1, 2));
    if (self->rank == 0) {
      run_scenario(&plan);
      continue;
    }
    plan.offsets = turn == 0 ? NUMBERS(0, 1, 2, 2, 2) : plan.offsets;
    plan.weights = turn == 1 ? SAMPLE : NULL;
    staged_lookup staged = stage(&plan);
    REFUSED(embq_lookup_run(staged.lookup, turn == 2 ? NULL : &staged.batch, NULL), refusal[turn]);
    OK(embq_lookup_check(staged.lookup, NULL, NULL));
    cr_assert(isnan(unstage(&staged)[0]));
  }
}

CONFORMANCE(sharded_rank_whose_batch_is_refused_still_serves_the_others) {
  run_on_ranks(2, bring_a_wrong_batch, NULL);
}

static void overflow(test_rank *self) {
  const float large[12] = {40000, 1, 2, 3, 3e38F, 1, 2, 3};
  const test_table whole = owned_rows(table_of_values(EMBQ_FORMAT_FP32, large, 3, 4));
  for (int is_int8 = 0; is_int8 <= 1; is_int8++) {
    const embq_plan *placing =
        sample_plan(1, is_int8 ? "'wire': 'int8'," : "'wire': 'fp16',", "'kind': 'table'");
    const test_feature feature = placed_feature(self, placing, 0, whole);
    const scenario plan =
        sharded_bags(self, placing, &feature, NUMBERS(2, is_int8, is_int8, 2), NUMBERS(0, 1, 3, 4));
    staged_lookup staged = stage(&plan);
    embq_faults faults = {.struct_size = sizeof faults};
    FAILS(run_and_check(&staged, &faults), EMBQ_ERROR_VALUE, "table 'w'", "overflowed the wire");
    cr_assert(faults.wire_overflows == (is_int8 ? 4 : 1) && faults.sample == 1);
    const float *values = unstage(&staged);
    cr_assert(values[0] == 0 && !isfinite(values[4]) && values[8] == 0);
  }
}

CONFORMANCE(sharded_result_that_overflows_the_wire_is_reported) {
  run_on_ranks(1, overflow, NULL);
}

static void rebuild_without_rank_1(test_rank *self) {
  embq_communicator_free(self->communicator);
  self->communicator = regroup(self, NUMBERS(0, 2));
  if (!self->communicator)
    return;
  const test_rank renamed = {self->rank / 2, 2, self->communicator, NULL};
  const embq_plan *placing = sample_plan(2, "", "'kind': 'row'");
  const test_feature feature = placed_feature(&renamed, placing, 0, sample_table());
  const scenario plan = sharded_bags(&renamed, placing, &feature, NUMBERS(2, 1), NUMBERS(0, 2));
  cr_assert(run_scenario(&plan).values[0] == 30);
}

/* Rank 1 holds no shard, so rank 2 learns of it only through rank 0. */
static void stall(test_rank *self) {
  const embq_plan *placing = sample_plan(3, "", "'kind': 'table', 'ranks': [0]");
  const test_feature feature = placed_feature(self, placing, 0, sample_table());
  const scenario plan = sharded_bags(self, placing, &feature, NUMBERS(2, 1), NUMBERS(0, 2));
  staged_lookup staged = stage(&plan);
  OK(run_and_check(&staged, NULL));
  meet();
  if (self->rank != 1) {
    OK(embq_communicator_set_timeout(self->communicator, 200));
    FAILS(run_and_check(&staged, NULL), EMBQ_ERROR_PEER, "another rank has");
    FAILS(run_and_check(&staged, NULL), EMBQ_ERROR_PEER, "broken", "make a new one");
    FAILS(embq_communicator_agree(self->communicator, EMBQ_OK), EMBQ_ERROR_PEER, "broken");
  }
  meet();
  unstage(&staged);
  rebuild_without_rank_1(self);
}

CONFORMANCE(sharded_rank_that_stalls_fails_the_others_which_can_start_again) {
  run_on_ranks(3, stall, NULL);
}

static void move_bytes(test_rank *self) {
  enum { BYTES = 400000 }; /* more than a slot */
  uint8_t *own = temporary(BYTES);
  uint8_t *all = temporary((int64_t)self->ranks * BYTES);
  for (int at = 0; at < BYTES; at++)
    own[at] = (uint8_t)(at % 251 + self->rank);
  OK(embq_communicator_wait(self->communicator, NULL));
  OK(embq_communicator_gather(self->communicator, own, BYTES, self->rank ? NULL : all));
  for (int at = 0; at < self->ranks * BYTES && self->rank == 0; at += 997)
    cr_assert(all[at] == (uint8_t)(at % BYTES % 251 + at / BYTES));
  OK(embq_communicator_broadcast(self->communicator, own, BYTES));
  cr_assert(own[0] == 0 && own[BYTES - 1] == (BYTES - 1) % 251);
  OK(embq_communicator_agree(self->communicator, EMBQ_OK));
  embq_format format;
  REFUSED(embq_communicator_agree(self->communicator,
                                  embq_format_parse(self->rank == 1 ? "int3" : "int4", &format)),
          "'int3'", self->rank == 1 ? "" : "rank 1: ");
}

CONFORMANCE(sharded_ranks_gather_broadcast_and_agree) {
  run_on_ranks(3, move_bytes, NULL);
}
