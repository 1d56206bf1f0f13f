/* Random sharded lookups, held to the oracle of unsharded ones. Its only knowledge of shards is the
 * order of row shards' sums, and the rounding of a narrow wire. */
#include "tests/support/ranks.h"

enum { MOST_TABLES = 4, MOST_SAMPLES = 5, LONGEST_BAG = 6 };

typedef struct sweep {
  embq_placement placement; /* AUTO for a mix */
  embq_wire wire;
  bool pooled;
  bool is_uneven;
  bool has_mappings;
  int32_t group_ranks;
} sweep;

static const embq_plan *draw_model(const test_rank *self, embq_random *random, sweep kind,
                                   bool weighted, test_feature *features, int64_t count) {
  embq_plan_table tables[MOST_TABLES];
  test_table wholes[MOST_TABLES];
  const int64_t common_dim = random_between(random, 1, 40);
  const embq_device own = target;
  target = embq_cpu();
  for (int64_t index = 0; index < count; index++) {
    const embq_placement cut = kind.placement ? kind.placement : (embq_placement)(1 + index);
    embq_format format;
    do
      format = (embq_format)embq_random_below(random, format_count());
    while (cut == EMBQ_PLACE_COLUMN && oracle_is_trellis(format));
    const int64_t rows = random_between(random, 1, 12);
    const int64_t dim = kind.pooled ? random_between(random, 1, 40) : common_dim;
    float *values = temporary(rows * dim * 4); /* none that a narrow wire cannot hold */
    for (int64_t at = 0; at < rows * dim; at++)
      values[at] = embq_random_bell(random);
    wholes[index] =
        owned_rows(kind.wire == EMBQ_WIRE_FP32 ? random_table(random, format, rows, dim)
                                               : table_of_values(format, values, rows, dim));
    tables[index] =
        (embq_plan_table){sizeof *tables,
                          text_of("t%d", (int)index),
                          rows,
                          dim,
                          format,
                          cut,
                          .ids_per_bag = 3.0 * LONGEST_BAG + (double)(index * !weighted)};
    cut_at_random(&tables[index], random, kind.group_ranks ? kind.group_ranks : self->ranks);
  }
  target = own;
  embq_plan *plan;
  OK(embq_plan_create(&plan, tables, count,
                      PLANNING(self->ranks, kind.wire, MOST_SAMPLES,
                               .flags = weighted ? EMBQ_PLAN_WEIGHTED : 0,
                               .group_ranks = kind.group_ranks)));
  for (int64_t index = 0; index < count; index++) {
    const test_mapping *mapping = kind.has_mappings && (index == 0 || embq_random_below(random, 4))
                                      ? random_mapping(random, wholes[index].rows, true)
                                      : NULL;
    if (mapping)
      mapped(wholes[index].handle, mapping);
    features[index] = placed_feature(self, plan, index, wholes[index]);
    features[index].mapping = mapping;
    features[index].pooling =
        kind.pooled ? (embq_pooling)embq_random_below(random, weighted ? 2 : 3) : EMBQ_POOLING_NONE;
    features[index].has_padding_id = embq_random_below(random, 2);
    features[index].padding_id = features[index].has_padding_id * random_between(random, -1, 2);
  }
  return owned_plan(plan);
}

/* Some batches have a bad id, some a bad bag, and some ids that are in no bag. */
static void draw_batch(scenario *plan, embq_random *random, bool weighted) {
  int64_t bags =
      plan->batch_sizes.count ? 0 : plan->feature_count * random_between(random, 0, MOST_SAMPLES);
  for (int64_t index = 0; index < plan->batch_sizes.count; index++)
    bags += plan->batch_sizes.at[index];
  int64_t *lengths = temporary(bags * 8);
  for (int64_t bag = 0; bag < bags; bag++)
    lengths[bag] = random_between(random, 0, LONGEST_BAG);
  draw_bags(plan, random, (numbers){lengths, bags});
  int64_t *offsets = (int64_t *)plan->offsets.at;
  const int64_t trouble = plan->ids.count > 0 ? embq_random_below(random, 6) : -1;
  plan->wide_ids = trouble == 0 || embq_random_below(random, 2);
  plan->wide_offsets = embq_random_below(random, 2);
  if (trouble == 0)
    ((int64_t *)plan->ids.at)[embq_random_below(random, plan->ids.count)] = (INT64_C(1) << 32) + 1;
  if (trouble == 1)
    offsets[random_between(random, 0, bags)] = -3;
  if (trouble == 2) {
    offsets[0] = offsets[1];
    offsets[bags] = offsets[bags - 1];
  }
  plan->weights =
      weighted && embq_random_below(random, 4) ? random_weights(random, plan->ids.count) : NULL;
  plan->output_dtype = (embq_dtype)random_between(random, EMBQ_DTYPE_F32, EMBQ_DTYPE_BF16);
  plan->place = random_placement(random);
}

static void run_case(const test_rank *self, uint64_t seed, sweep kind) {
  trying("rank %d of %d, seed %d, placement %d, wire %d, pooled %d", self->rank, self->ranks,
         (int)seed, kind.placement, kind.wire, kind.pooled);
  embq_random shared = {seed * 100 + (uint64_t)self->ranks};
  embq_random own = {shared.state * 100 + (uint64_t)self->rank};
  const bool weighted = kind.pooled && seed % 2;
  test_feature features[MOST_TABLES];
  scenario plan = {features, kind.placement ? 2 : MOST_TABLES, .communicator = self->communicator};
  plan.plan = draw_model(self, &shared, kind, weighted, features, plan.feature_count);
  int64_t sizes[MOST_TABLES];
  for (int64_t index = 0; kind.is_uneven && index < plan.feature_count; index++) {
    features[index].batch = embq_random_below(&shared, 2L * MOST_SAMPLES); /* 0 takes the plan's */
    sizes[index] =
        random_between(&own, 0, features[index].batch ? features[index].batch : MOST_SAMPLES);
    plan.batch_sizes = (numbers){sizes, plan.feature_count};
  }
  draw_batch(&plan, &own, weighted);
  if (kind.is_uneven && kind.pooled && embq_random_below(&own, 2))
    draw_inverse(&plan, &own, random_between(&own, 0, 40));
  run_scenario(&plan);
}

static int rounds(void) {
  return target.kind == EMBQ_DEVICE_CPU ? 4 : 1;
}

static void try_every_kind(test_rank *self) {
  uint64_t seed = (uint64_t)self->ranks;
  for (int round = 0; round < rounds(); round++)
    for (int pooled = 0; pooled <= 1; pooled++)
      for (embq_placement kind = EMBQ_PLACE_AUTO; kind <= EMBQ_PLACE_COLUMN; kind++)
        run_case(self, seed++ + (uint64_t)round, (sweep){kind, EMBQ_WIRE_FP32, .pooled = pooled});
}

#define RANKS_CASE(count)                                                                          \
  CONFORMANCE(sharded_equals_unsharded_on_##count##_ranks) {                                       \
    run_on_ranks(count, try_every_kind, NULL);                                                     \
  }
RANKS_CASE(1)
RANKS_CASE(2)
RANKS_CASE(3)
RANKS_CASE(5)
RANKS_CASE(8)

static void try_mappings(test_rank *self) {
  uint64_t seed = 400;
  for (int round = 0; round < 2 * rounds(); round++, seed++)
    for (int pooled = 0; pooled <= 1; pooled++)
      for (embq_placement kind = EMBQ_PLACE_AUTO; kind <= EMBQ_PLACE_COLUMN; kind++)
        run_case(self, seed++,
                 (sweep){kind, EMBQ_WIRE_FP32, pooled, round % 2, .has_mappings = true});
}

CONFORMANCE(sharded_tables_with_mappings_equal_unsharded_in_every_kind) {
  run_on_ranks(1, try_mappings, NULL);
  run_on_ranks(3, try_mappings, NULL);
}

static void try_groups(test_rank *self) {
  uint64_t seed = 500;
  for (int round = 0; round < rounds(); round++)
    for (int32_t group = 1; group <= 3; group++)
      for (int pooled = 0; pooled <= 1; pooled++, seed++)
        run_case(self, seed + (uint64_t)group,
                 (sweep){EMBQ_PLACE_AUTO, EMBQ_WIRE_FP32, pooled, group == 2, group == 3, group});
}

CONFORMANCE(sharded_groups_equal_unsharded) {
  run_on_ranks(6, try_groups, NULL);
}

static void try_without_offsets(test_rank *self) {
  for (embq_placement kind = EMBQ_PLACE_REPLICATE; kind <= EMBQ_PLACE_COLUMN; kind++) {
    trying("rank %d, placement %d", self->rank, kind);
    embq_random random = {kind};
    test_feature feature;
    scenario plan = {&feature, 1, .omits_offsets = true, .communicator = self->communicator};
    plan.plan = draw_model(self, &random, (sweep){kind, EMBQ_WIRE_FP32, .pooled = false}, false,
                           &feature, 1);
    draw_bags(&plan, &random, NUMBERS(9L * self->rank));
    if (self->rank == 2)
      ((int64_t *)plan.ids.at)[5] = 99;
    run_scenario(&plan);
  }
}

CONFORMANCE(sharded_ids_need_no_offsets) {
  run_on_ranks(3, try_without_offsets, NULL);
}

static void try_every_wire(test_rank *self) {
  uint64_t seed = 100;
  for (int round = 0; round < rounds(); round++) {
    for (embq_wire wire = EMBQ_WIRE_FP16; wire <= EMBQ_WIRE_INT8; wire++) {
      run_case(self, seed++, (sweep){EMBQ_PLACE_AUTO, wire, .pooled = true});
      run_case(self, seed++, (sweep){EMBQ_PLACE_AUTO, wire, .pooled = false});
      run_case(self, seed++, (sweep){EMBQ_PLACE_COLUMN, wire, .pooled = true});
    }
  }
}

CONFORMANCE(sharded_results_are_rounded_by_a_narrow_wire_and_nothing_else) {
  run_on_ranks(1, try_every_wire, NULL);
}

CONFORMANCE(sharded_results_are_rounded_so_between_ranks_too) {
  run_on_ranks(3, try_every_wire, NULL);
}

static void try_uneven_batches(test_rank *self) {
  uint64_t seed = 200;
  for (int round = 0; round < 2 * rounds(); round++) {
    for (int pooled = 0; pooled <= 1; pooled++) {
      for (embq_placement kind = EMBQ_PLACE_AUTO; kind <= EMBQ_PLACE_COLUMN; kind++)
        run_case(self, seed++, (sweep){kind, EMBQ_WIRE_FP32, pooled, .is_uneven = true});
      for (embq_wire wire = EMBQ_WIRE_FP16; wire <= EMBQ_WIRE_INT8; wire++)
        run_case(self, seed++, (sweep){EMBQ_PLACE_AUTO, wire, pooled, .is_uneven = true});
    }
    seed++; /* so that each kind is tried with weights and without */
  }
}

CONFORMANCE(sharded_uneven_batches_equal_unsharded_on_1_rank) {
  run_on_ranks(1, try_uneven_batches, NULL);
}

CONFORMANCE(sharded_uneven_batches_equal_unsharded_on_3_ranks) {
  run_on_ranks(3, try_uneven_batches, NULL);
}

/* A user's one bag goes beside candidates that fill several blocks, in each kind of sharding. */
static void try_ranking(test_rank *self) {
  enum { CANDIDATES = 300 };
  for (int first_user = 0; first_user <= 1; first_user++) {
    trying("rank %d, with feature %d the user's", self->rank, first_user);
    embq_random shared = {300 + (uint64_t)first_user};
    embq_random own = {shared.state * 100 + (uint64_t)self->rank};
    test_feature features[MOST_TABLES];
    int64_t sizes[MOST_TABLES];
    scenario plan = {features, MOST_TABLES, .communicator = self->communicator,
                     .batch_sizes = {sizes, MOST_TABLES}};
    plan.plan = draw_model(self, &shared, (sweep){.pooled = true}, false, features, MOST_TABLES);
    for (int index = 0; index < MOST_TABLES; index++)
      features[index].batch = sizes[index] = index % 2 == first_user ? 1 : CANDIDATES;
    draw_batch(&plan, &own, false);
    run_scenario(&plan);
    draw_inverse(&plan, &own, CANDIDATES);
    run_scenario(&plan);
  }
}

CONFORMANCE(sharded_uneven_batch_of_one_user_and_many_candidates) {
  run_on_ranks(2, try_ranking, NULL);
}

/* More bags than a route's blocks take at once, a bag for a whole block, and wide rows. */
static void try_large_shapes(test_rank *self) {
  const int64_t shapes[][3] = {{8400, 1, 2}, {3, 700, 2}, {2, 2, 300}};
  for (int index = 0; index < EMBQ_COUNT_OF(shapes); index++) {
    const int64_t samples = shapes[index][0];
    embq_random random = {1};
    const test_table whole =
        owned_rows(random_table(&random, EMBQ_FORMAT_INT4, 9, shapes[index][2]));
    const embq_plan_table table = {sizeof table,
                                   "t",
                                   whole.rows,
                                   whole.dim,
                                   whole.format,
                                   EMBQ_PLACE_ROW,
                                   (double)shapes[index][1],
                                   1,
                                   2,
                                   (int32_t[]){self->ranks - 1, 0},
                                   .sizes = NULL};
    embq_plan *placing;
    OK(embq_plan_create(&placing, &table, 1, PLANNING(.ranks = self->ranks, .batch = samples)));
    test_feature feature = placed_feature(self, owned_plan(placing), 0, whole);
    feature.pooling = index < 2 ? EMBQ_POOLING_MEAN : EMBQ_POOLING_NONE;
    int64_t *lengths = temporary(samples * 8);
    for (int64_t bag = 0; bag < samples; bag++)
      lengths[bag] = bag % 3 == 1 ? 0 : shapes[index][1];
    scenario plan = sharded_bags(self, placing, &feature, (numbers){0}, (numbers){0});
    draw_bags(&plan, &random, (numbers){lengths, samples});
    run_scenario(&plan);
    feature.pooling = EMBQ_POOLING_MAX;
    if (index > 0)
      run_scenario(&plan);
  }
}

CONFORMANCE(sharded_batches_may_be_large) {
  run_on_ranks(1, try_large_shapes, NULL);
}

/* All of a full batch goes to one shard, or its bags are far from even. */
static void try_skews(test_rank *self) {
  enum { SAMPLES = 600, IDS = 2 * SAMPLES };
  const embq_plan *placing = sample_plan(self->ranks, "", "'kind': 'row'");
  test_feature feature = placed_feature(self, placing, 0, sample_table());
  feature.batch = SAMPLES;
  feature.id_capacity = IDS;
  int64_t *ids = temporary(IDS * 8L);
  int64_t *offsets = temporary((SAMPLES + 1) * 8L);
  for (int skew = 0; skew < 4; skew++) {
    trying("rank %d, skew %d", self->rank, skew);
    for (int position = 0; position < IDS; position++)
      ids[position] = skew < 2 ? 2 : (position + self->rank) % 3;
    for (int bag = 1; bag <= SAMPLES; bag++)
      offsets[bag] = skew < 2 ? 2 * bag : bag < SAMPLES / 2 ? bag / 9 : IDS;
    feature.pooling = skew % 2 ? EMBQ_POOLING_NONE : EMBQ_POOLING_MEAN;
    const scenario plan =
        sharded_bags(self, placing, &feature, (numbers){ids, IDS}, (numbers){offsets, SAMPLES + 1});
    run_scenario(&plan);
  }
}

CONFORMANCE(sharded_rows_take_any_skew_within_the_capacity) {
  run_on_ranks(2, try_skews, NULL);
}
