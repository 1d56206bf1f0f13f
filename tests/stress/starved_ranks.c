/* One rank running out of memory in a collective call: all must fail alike, and none may hang. */
#include "tests/stress/starving.h"
#include "tests/support/files.h"
#include "tests/support/training.h"

enum { RANKS = 2 };

/* It frees what it makes. */
typedef embq_status collective(const test_rank *self, const void *argument);

static void starve_each_rank(const test_rank *self, collective *call, const void *argument) {
  static starving state;
  static embq_status statuses[RANKS];
  OK(call(self, argument)); /* NCCL connects, and the library fills its caches */
  for (int32_t starved = 0; starved < RANKS; starved++) {
    is_spared = self->rank != starved;
    meet();
    if (!is_spared)
      state = (starving){.call = text_of("rank %d", starved)};
    meet();
    while (!state.is_over) {
      if (!is_spared)
        begin_attempt(&state);
      meet();
      statuses[self->rank] = call(self, argument);
      meet();
      if (!is_spared) {
        end_attempt(&state, statuses[starved]);
        cr_assert(statuses[0] == statuses[1], "[%s]: %d and %d", what_is_tried(), statuses[0],
                  statuses[1]);
        expect_holdings(&state.before);
      }
      meet();
    }
  }
}

typedef struct sharded_table {
  const embq_plan *plan;
  embq_table *part;
} sharded_table;

static embq_status create_lookup(const test_rank *self, const void *argument) {
  const sharded_table *table = argument;
  const embq_feature feature = {sizeof feature, .table = table->part};
  const embq_lookup_options options = {sizeof options, .communicator = self->communicator,
                                       .plan = table->plan};
  embq_lookup *lookup;
  const embq_status status = embq_lookup_create(&lookup, &feature, 1, &options);
  embq_lookup_free(lookup);
  return status;
}

static embq_status save(const test_rank *self, const void *model) {
  return embq_checkpoint_save("c", model, SAVING(.communicator = self->communicator));
}

static embq_status save_deltas_and_follow(const test_rank *self, const void *argument) {
  const embq_model *const *models = argument;
  const embq_save_options *as_delta = SAVING(EMBQ_SAVE_DELTA, .communicator = self->communicator);
  embq_follower *follower = NULL;
  embq_status status =
      embq_checkpoint_save("d", models[0], SAVING(.communicator = self->communicator));
  if (status == EMBQ_OK)
    status = embq_follower_create(&follower, "d", FOLLOWING(.communicator = self->communicator));
  if (status == EMBQ_OK)
    status = embq_checkpoint_save("d", models[1], as_delta);
  if (status == EMBQ_OK)
    status = embq_follower_advance(follower, NULL);
  embq_follower_free(follower);
  return status;
}

static void starve_deltas(test_rank *self) {
  const embq_plan *plan = plan_of("{'ranks': 2, 'tables': [{'name': 'w', 'rows': 100, 'dim': 4, "
                                  "'format': 'int4', 'kind': 'column'}]}",
                                  NULL);
  const embq_model *models[2];
  for (int version = 0; version < 2; version++) {
    embq_table *table = keyed_table(1, 90, 100, 4);
    OK(upsert(table, NUMBERS(version), SAMPLE));
    embq_model *model = model_of(TABLES({"w", table}));
    OK(embq_model_place(model, plan, self->rank, target));
    models[version] = model;
  }
  starve_each_rank(self, save_deltas_and_follow, models);
}

Test(cpu, deltas_on_ranks) {
  enter_scratch_folder();
  run_on_ranks(RANKS, starve_deltas, NULL);
}

static embq_status agree_on_checkpoint(const test_rank *self, const void *checkpoint) {
  return embq_checkpoint_agree(checkpoint, self->communicator);
}

static embq_status quantize_columns_as(embq_format format, const test_rank *self,
                                       const void *values) {
  const embq_float_shard shard = {
      sizeof shard, 3, 8, 0, 4 * (int64_t)self->rank, *(const embq_view *)values};
  embq_table *table;
  const embq_status status = embq_table_quantize_together(&table, &shard, self->communicator,
                                                          PLACING(.format = format), NULL);
  embq_table_free(table);
  return status;
}

static embq_status quantize_columns(const test_rank *self, const void *values) {
  return quantize_columns_as(EMBQ_FORMAT_INT8, self, values);
}

static embq_status gather_columns(const test_rank *self, const void *values) {
  return quantize_columns_as(EMBQ_FORMAT_TQ4, self, values);
}

/* Rank 0's two rectangles cut rank 1's in two. */
static embq_status quantize_rectangles(const test_rank *self, const void *values) {
  const embq_view all = *(const embq_view *)values;
  embq_float_shard shards[] = {{sizeof *shards, 3, 8, 0, 4 * (int64_t)self->rank, all},
                               {sizeof *shards, 3, 8, 1, 0, all}};
  if (self->rank == 0) {
    shards[0].values.rows = 1;
    shards[1].values.rows = 2;
  }
  embq_table *table;
  const embq_status status = embq_table_quantize_shards_together(&table, shards, 2 - self->rank,
                                                                 self->communicator, NULL, NULL);
  embq_table_free(table);
  return status;
}

static void starve_collectives(test_rank *self) {
  const embq_plan *plan = sample_plan(RANKS, "", "'kind': 'row'");
  const test_feature feature = placed_feature(self, plan, 0, sample_table());
  const sharded_table table = {plan, feature.table->handle};
  guarded values = guard_input(SAMPLE, EMBQ_DTYPE_F32, 3, 4, (placement){0});
  starve_each_rank(self, create_lookup, &table);
  starve_each_rank(self, quantize_columns, &values.view);
  starve_each_rank(self, gather_columns, &values.view);
  starve_each_rank(self, quantize_rectangles, &values.view);
  starve_each_rank(self, save, model_of(TABLES({"w", table.part})));
  starve_each_rank(self, agree_on_checkpoint, opened("c"));
  guard_release(&values);
  const scenario bags = sharded_bags(self, plan, &feature, NUMBERS(2, 0), NUMBERS(0, 2));
  run_scenario(&bags);
}

typedef struct trained_model {
  embq_lookup *lookup;
  const embq_model *model;
} trained_model;

/* starved_optimizers.c has a GPU's part in a save. */
static embq_status create_and_save_an_optimizer(const test_rank *self, const void *argument) {
  const trained_model *trained = argument;
  embq_optimizer *optimizer;
  embq_status status =
      embq_optimizer_create(&optimizer, trained->lookup, OPTIMIZING(.kind = ADAGRAD));
  if (status == EMBQ_OK)
    status = embq_communicator_wait(self->communicator, NULL);
  if (status == EMBQ_OK && target.kind == EMBQ_DEVICE_CPU)
    status = embq_checkpoint_save(
        "t", trained->model,
        SAVING(.communicator = self->communicator, .optimizers = &optimizer, .optimizer_count = 1));
  embq_optimizer_free(optimizer);
  return status;
}

static void starve_training(test_rank *self) {
  const embq_plan *plan = sample_plan(RANKS, "'training': true,", "'kind': 'column'");
  const test_feature feature = placed_feature(self, plan, 0, sample_table());
  const trained_model trained = {
      lookup_of(&(scenario){&feature, 1, .communicator = self->communicator, .plan = plan}),
      model_of(TABLES({"w", feature.table->handle}))};
  starve_each_rank(self, create_and_save_an_optimizer, &trained);
  embq_lookup_free(trained.lookup);
}

STRESS(training_on_ranks) {
  enter_scratch_folder();
  run_on_ranks(RANKS, starve_training, NULL);
}

STRESS(collectives) {
  enter_scratch_folder();
  run_on_ranks(RANKS, starve_collectives, NULL);
}

static embq_status place(embq_table *table, const embq_plan *plan) {
  embq_model *model;
  embq_status status = embq_model_create(&model, &(embq_named_table){"w", table}, 1);
  if (status == EMBQ_OK)
    status = embq_model_place(model, plan, 1, target);
  embq_model_free(model);
  return status;
}

/* What a GPU's first use takes is kept for good, but only if it has all been granted. */
static void starve_first_use(embq_device device) {
  for (starving state = {.call = "the first use of a device"};; expect_holdings(&state.before)) {
    begin_attempt(&state);
    if (end_attempt(&state, embq_stream_wait(NULL, device)))
      return;
  }
}

STRESS(joining_ranks) {
  enter_scratch_folder();
  starve_first_use(target);
  const embq_plan *plan = sample_plan(RANKS, "", "'kind': 'column'");
  embq_table *table = sample_table().handle;
  STARVE(place(table, plan), {}, {});

  embq_communicator *made[RANKS];
  embq_nccl_id id;
  if (target.kind == EMBQ_DEVICE_CPU) {
    STARVE(embq_communicator_create_threads(made, RANKS, NULL), cr_assert(!made[0] && !made[1]), {
      embq_communicator_free(made[0]);
      embq_communicator_free(made[1]);
    });
  } else {
    STARVE(embq_nccl_share_id(&id, "id", 0, 1, NULL), {}, cr_assert(!exists("id")));
    starve_first_use(embq_cuda(0));
    STARVE_MAKING(*made, embq_communicator_create_launched(made, "id", NULL),
                  embq_communicator_free(*made));
  }
}
