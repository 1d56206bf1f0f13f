/* What an optimizer's step costs on the simulator: launches, bytes sent and loaded, and memory. */
#include "tests/cuda/simulated/counting.h"
#include "tests/support/plans.h"
#include "tests/support/training.h"

TestSuite(step_costs, .init = use_gpu);

/* The counts that one step of that many ids adds, in bags of 16, on a table of that many rows. */
static cudasim_counts count_step(int64_t rows, int64_t ids, bool hits_one_row) {
  embq_random random = {1};
  const test_table table = bell_table(&random, EMBQ_FORMAT_INT8, rows, 16);
  scenario batch = {&(test_feature){.table = &table}, .feature_count = 1};
  int64_t *lengths = temporary(ids / 16 * 8);
  for (int64_t bag = 0; bag < ids / 16; bag++)
    lengths[bag] = 16;
  draw_bags(&batch, &random, (numbers){lengths, ids / 16});
  for (int64_t at = 0; at < ids; at++)
    ((int64_t *)batch.ids.at)[at] = hits_one_row ? 5 : at % 512;
  training run =
      begin_training(&batch, OPTIMIZING(ADAGRAD, 1, .batch = ids / 16, .id_capacity = ids));
  const trained_batch given = with_gradient(&batch, &random);
  staged_lookup staged = stage(&batch);
  guarded gradient = stage_gradient(&given, &staged);
  const cudasim_counts before = cudasim_get_counts();
  OK(embq_optimizer_set_learning_rate(run.optimizer, 2, NULL));
  OK(embq_optimizer_step(run.optimizer, &staged.batch, &gradient.view, NULL));
  const cudasim_counts queued = cudasim_get_counts();
  cr_assert(queued.allocations == before.allocations && queued.waits == before.waits);
  OK(embq_optimizer_check(run.optimizer, NULL, NULL));
  const cudasim_counts after = cudasim_get_counts();
  guard_release(&gradient);
  unstage(&staged);
  end_training(&run);
  return (cudasim_counts){.launches = queued.launches - before.launches,
                          .blocks = after.blocks - before.blocks,
                          .bytes_loaded = after.bytes_loaded - before.bytes_loaded,
                          .bytes_loaded_in_series =
                              after.bytes_loaded_in_series - before.bytes_loaded_in_series};
}

Test(step_costs, a_step_neither_allocates_nor_waits_and_does_not_grow_with_the_table) {
  const cudasim_counts small = count_step(512, 1024, false), large = count_step(60000, 1024, false);
  cr_assert(small.launches <= 14 && large.launches == small.launches, "%ld", (long)small.launches);
  cr_assert(large.blocks == small.blocks && large.bytes_loaded < small.bytes_loaded * 101 / 100);
}

/* In series, the row's gradients alone would be 64 bytes for each use. */
Test(step_costs, the_uses_of_one_row_are_added_up_in_parallel) {
  enum { FEW = 4096, MANY = 32768 };
  const int64_t added = count_step(512, MANY, true).bytes_loaded_in_series -
                        count_step(512, FEW, true).bytes_loaded_in_series;
  cr_assert(added < (int64_t)(MANY - FEW) * 4, "%ld", (long)added);
}

static const embq_plan *plan_for(const test_rank *self, const char *is_training) {
  return plan_of(
      text_of("{'batch': 2000, 'training': %s, 'group_ranks': 3, 'tables': [{'name': 'w', "
              "'rows': 90, 'dim': 24, 'format': 'int8', 'ids_per_bag': 6, %s}]}",
              is_training, (const char *)self->argument),
      PLANNING(.ranks = self->ranks));
}

static void measure_on_ranks(test_rank *self) {
  const embq_plan *plan = plan_for(self, "true");
  const embq_device own = target;
  target = embq_cpu();
  const test_table whole = bell_table(&(embq_random){1}, EMBQ_FORMAT_INT8, 90, 24);
  target = own;
  const test_feature feature = placed_feature(self, plan, 0, whole);
  const scenario model = {&feature, 1, .communicator = self->communicator, .plan = plan};
  training run = begin_training(&model, OPTIMIZING(.kind = ADAGRAD));
  const trained_batch given = draw_batch(&model, &(embq_random){2}, 2, 3);
  staged_lookup staged = stage(&given.batch);
  guarded gradient = stage_gradient(&given, &staged);
  const cudasim_counts before = counts_when_all_are_here();
  OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
  OK(embq_optimizer_step(run.optimizer, &staged.batch, &gradient.view, NULL));
  const cudasim_counts queued = counts_when_all_are_here();
  cr_assert(queued.allocations == before.allocations && queued.waits == before.waits &&
            queued.nccl_connections == before.nccl_connections);
  OK(embq_optimizer_check(run.optimizer, NULL, NULL));
  const cudasim_counts after = counts_when_all_are_here();
  const embq_rank_cost cost = rank_cost(plan, self->rank);
  const int64_t sent = after.nccl_sent_bytes[own.index] - before.nccl_sent_bytes[own.index];
  embq_optimizer_info info = {.struct_size = sizeof info};
  OK(embq_optimizer_get_info(run.optimizer, &info));
  /* A plan leaves out each message's head and padding, and the sort's fixed tables. */
  cr_assert(sent >= cost.sent_bytes && sent <= cost.sent_bytes + INT64_C(64) * (self->ranks - 1));
  const embq_rank_cost serving = rank_cost(plan_for(self, "false"), self->rank);
  cr_assert(info.state_bytes == cost.table_bytes - serving.table_bytes);
  cr_assert(info.buffer_bytes <= cost.buffer_bytes - serving.buffer_bytes + 8192, "%ld %ld",
            (long)info.buffer_bytes, (long)(cost.buffer_bytes - serving.buffer_bytes));
  meet();
  guard_release(&gradient);
  unstage(&staged);
  end_training(&run);
}

Test(step_costs, a_sharded_step_neither_allocates_nor_waits_and_sends_what_its_plan_says) {
  for (const char *const *kind =
           WORDS("'kind': 'replicate'", "'kind': 'table', 'ranks': [1]",
                 "'kind': 'row', 'ranks': [0, 1, 2]", "'kind': 'column', 'ranks': [0, 1, 2]");
       *kind; kind++)
    run_on_ranks(3, measure_on_ranks, *kind);
}
