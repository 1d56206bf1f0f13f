/* Rank 0 queues its work and gives up, and only then does rank 1 arrive. NCCL tells rank 1 nothing,
 * and delivers what rank 0 made of the junk that it received. */
#include "tests/support/hot.h"
#include "tests/support/training.h"

TestSuite(nccl_aborts, .init = use_gpu);

typedef struct late_job {
  const char *table; /* its keys in the plan */
  embq_pooling pooling;
  bool has_bad_id;
} late_job;

static const embq_plan *plan_with(const char *table) {
  return plan_of(text_of("{'batch': 4, 'host_memory_bytes': 100000, 'tables': [{'name': 'w', "
                         "'rows': %d, 'dim': 8, 'format': 'int8', 'ids_per_bag': 9, %s}]}",
                         ROWS_FOR_HOT, table),
                 PLANNING(.ranks = 2));
}

static test_feature feature_of(const test_rank *self, const embq_plan *plan) {
  const embq_device own = target;
  target = embq_cpu();
  const test_table whole = bell_table(&(embq_random){1}, EMBQ_FORMAT_INT8, ROWS_FOR_HOT, 8);
  target = own;
  return placed_feature(self, plan, 0, whole);
}

/* A rank that polls would hear of the abort through its process, as a rank in another could not. */
static void make_blocking(test_rank *self) {
  reconnect(self, EMBQ_COMMUNICATOR_BLOCKING);
}

static void give_up_first(const test_rank *self) {
  embq_communicator_abort(self->communicator);
  OK(embq_stream_wait(NULL, target));
}

static void look_up_late(test_rank *self) {
  const late_job *job = self->argument;
  make_blocking(self);
  const embq_plan *plan = plan_with(job->table);
  test_feature feature = feature_of(self, plan);
  feature.pooling = job->pooling;
  const scenario batch = sharded_bags(self, plan, &feature,
                                      NUMBERS(3, 150, job->has_bad_id ? 999 : 7), NUMBERS(0, 1, 3));
  staged_lookup staged = stage(&batch);
  cr_assert((run_and_check(&staged, NULL) == EMBQ_OK) != job->has_bad_id);
  meet();
  if (self->rank == 0) {
    OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
    give_up_first(self);
  }
  meet();
  if (self->rank == 1) {
    OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
    OK(embq_stream_wait(NULL, target));
    FAILS(embq_lookup_check(staged.lookup, NULL, NULL), EMBQ_ERROR_PEER, "not those of this batch");
    FAILS(embq_lookup_run(staged.lookup, &staged.batch, NULL), EMBQ_ERROR_PEER, "is broken");
  }
  meet();
  unstage(&staged);
}

Test(nccl_aborts, a_late_rank_does_not_take_another_batchs_results) {
  const char *const *tables =
      WORDS("'kind': 'row', 'hot_share': 1", "'kind': 'row', 'hot_share': 0.1",
            "'kind': 'table', 'ranks': [0], 'hot_share': 0.1");
  for (int turn = 0; turn < 6; turn++)
    run_on_ranks(2, look_up_late,
                 &(late_job){tables[turn % 3], turn < 3 ? EMBQ_POOLING_SUM : EMBQ_POOLING_NONE,
                             .has_bad_id = turn == 0});
}

static void step_late(test_rank *self) {
  make_blocking(self);
  const embq_plan *plan = plan_with(self->argument);
  const test_feature feature = feature_of(self, plan);
  const scenario model = {&feature, 1, .communicator = self->communicator, .plan = plan};
  training run = begin_training(&model, OPTIMIZING(ADAGRAD, 0.1F));
  embq_random random = {2};
  const trained_batch batches[] = {draw_batch(&model, &random, 4, 9),
                                   draw_batch(&model, &random, 4, 9)};
  take_step(&run, batches);
  staged_lookup staged = stage(&batches[self->rank].batch);
  guarded gradient = stage_gradient(&batches[self->rank], &staged);
  for (int32_t turn = 0; turn < 2; turn++) {
    meet();
    if (turn != self->rank)
      continue;
    OK(embq_optimizer_step(run.optimizer, &staged.batch, &gradient.view, NULL));
    if (self->rank == 0)
      give_up_first(self);
    OK(embq_stream_wait(NULL, target));
  }
  FAILS(embq_optimizer_check(run.optimizer, NULL, NULL), EMBQ_ERROR_PEER,
        self->rank == 0 ? "gave up" : "not that of this step");
  for (int64_t number = 0; number < 2; number++) {
    embq_shard shard;
    OK(embq_table_get_shard(feature.table->handle, number, &shard));
    const embq_table_info info = info_of(shard.table);
    const test_table kept =
        region_of(&(test_table){EMBQ_FORMAT_INT8, ROWS_FOR_HOT, 8, run.tables[0]->packed, NULL},
                  (embq_region){shard.first_row, info.rows, shard.first_column, info.dim});
    if (info.device.kind != EMBQ_DEVICE_META)
      expect_rows(shard.table, &kept);
  }
  guard_release(&gradient);
  unstage(&staged);
  end_training(&run);
}

Test(nccl_aborts, a_late_rank_stores_nothing_from_one_that_has_given_up) {
  run_on_ranks(2, step_late, "'kind': 'row', 'hot_share': 1");
  run_on_ranks(2, step_late, "'kind': 'column', 'hot_share': 1");
}

static void agree_late(test_rank *self) {
  meet();
  if (self->rank == 0) {
    OK(embq_communicator_set_timeout(self->communicator, 50));
    FAILS(embq_communicator_agree(self->communicator, EMBQ_OK), EMBQ_ERROR_PEER, "timed out");
  }
  meet();
  if (self->rank == 1)
    FAILS(embq_communicator_agree(self->communicator, EMBQ_OK), EMBQ_ERROR_PEER,
          "rank 1: another rank has given up: rank 0 of 2 timed out after 0.05 s");
  meet();
}

Test(nccl_aborts, a_late_rank_of_the_same_process_hears_why_the_other_gave_up) {
  run_on_ranks(2, agree_late, NULL);
}
