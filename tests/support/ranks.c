#include "tests/support/ranks.h"

#include <pthread.h>

enum { MOST_RANKS = 16 };

typedef struct rank_thread {
  test_rank self;
  rank_body *body;
  embq_device device;
  pthread_t thread;
} rank_thread;

static pthread_barrier_t everyone;

void meet(void) {
  (void)pthread_barrier_wait(&everyone);
}

embq_communicator *regroup(const test_rank *self, numbers ranks) {
  static embq_communicator *on_cpu[MOST_RANKS];
  static embq_nccl_id id;
  const embq_communicator_options options = {sizeof options, .timeout_ms = 120000};
  const int32_t count = (int32_t)ranks.count;
  if (self->rank == ranks.at[0])
    OK(target.kind == EMBQ_DEVICE_CPU ? embq_communicator_create_threads(on_cpu, count, &options)
                                      : embq_nccl_make_id(&id));
  meet();
  embq_communicator *made = NULL;
  for (int32_t rank = 0; rank < count; rank++) {
    if (ranks.at[rank] == self->rank && target.kind == EMBQ_DEVICE_CPU)
      made = on_cpu[rank];
    else if (ranks.at[rank] == self->rank)
      OK(embq_communicator_create_nccl(&made, &id, rank, count, target, &options));
  }
  meet();
  return made;
}

void reconnect(test_rank *self, uint64_t flags) {
  static embq_nccl_id id;
  if (self->rank == 0)
    OK(embq_nccl_make_id(&id));
  meet();
  embq_communicator_free(self->communicator);
  const embq_communicator_options options = {sizeof options, .flags = flags};
  OK(embq_communicator_create_nccl(&self->communicator, &id, self->rank, self->ranks, target,
                                   &options));
}

static void *run_rank(void *argument) {
  static const int64_t all[MOST_RANKS] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  rank_thread *own = argument;
  target = own->device;
  trying("rank %d of %d", own->self.rank, own->self.ranks);
  own->self.communicator = regroup(&own->self, (numbers){all, own->self.ranks});
  own->body(&own->self);
  meet();
  embq_communicator_free(own->self.communicator);
  return NULL;
}

void run_on_ranks(int32_t ranks, rank_body *body, const void *argument) {
  const bool on_gpus = target.kind == EMBQ_DEVICE_CUDA;
  if (on_gpus && ranks > target.index + 1)
    cr_skip_test("it needs %d GPUs", ranks);
  rank_thread threads[MOST_RANKS];
  cr_assert(ranks <= MOST_RANKS && pthread_barrier_init(&everyone, NULL, (unsigned)ranks) == 0);
  for (int32_t rank = 0; rank < ranks; rank++) {
    /* Counting down, so that a rank is not mistaken for its GPU. */
    threads[rank] = (rank_thread){{rank, ranks, NULL, argument},
                                  body,
                                  .device = on_gpus ? embq_cuda(target.index - rank) : target};
    cr_assert(pthread_create(&threads[rank].thread, NULL, run_rank, &threads[rank]) == 0);
  }
  for (int32_t rank = 0; rank < ranks; rank++)
    cr_assert(pthread_join(threads[rank].thread, NULL) == 0);
  cr_assert(pthread_barrier_destroy(&everyone) == 0);
}

test_feature placed_feature(const test_rank *self, const embq_plan *plan, int64_t index,
                            test_table whole) {
  embq_plan_table *planned = temporary(sizeof *planned);
  planned->struct_size = sizeof *planned;
  OK(embq_plan_get_table(plan, index, planned));
  embq_model *model = model_of(TABLES({planned->name, whole.handle}));
  OK(embq_model_place(model, plan, self->rank, target));
  test_table *table = memcpy(temporary(sizeof whole), &whole, sizeof whole);
  table->handle = embq_model_table(model, planned->name);
  return (test_feature){table, .planned = planned};
}

scenario sharded_bags(const test_rank *self, const embq_plan *plan, const test_feature *feature,
                      numbers ids, numbers offsets) {
  return (scenario){
      feature, 1, ids, offsets, .wide_ids = true, .communicator = self->communicator, .plan = plan};
}

embq_status run_and_check(const staged_lookup *staged, embq_faults *faults) {
  const embq_status ran = embq_lookup_run(staged->lookup, &staged->batch, NULL);
  const embq_status checked =
      ran == EMBQ_ERROR_PEER ? ran : embq_lookup_check(staged->lookup, faults, NULL);
  return ran != EMBQ_OK ? ran : checked;
}

embq_plan *sample_plan(int32_t ranks, const char *settings, const char *placement_keys) {
  return plan_of(text_of("{%s 'batch': 3, 'tables': [{'name': 'w', 'rows': 3, 'dim': 4, 'format': "
                         "'fp32', 'ids_per_bag': 2, %s}]}",
                         settings, placement_keys),
                 PLANNING(.ranks = ranks));
}

test_table sample_table(void) {
  const embq_device own = target;
  target = embq_cpu();
  const test_table table = owned_rows(table_of_values(EMBQ_FORMAT_FP32, SAMPLE, 3, 4));
  target = own;
  return table;
}

void cut_at_random(embq_plan_table *table, embq_random *random, int32_t ranks) {
  const bool by_column = table->placement == EMBQ_PLACE_COLUMN;
  if (table->placement == EMBQ_PLACE_REPLICATE)
    return;
  int64_t left = by_column ? table->dim : table->rows;
  const int64_t most = table->placement == EMBQ_PLACE_TABLE ? 1 : by_column ? embq_min(left, 4) : 4;
  table->shard_count = random_between(random, embq_min(2, most), most);
  int32_t *owners = temporary(table->shard_count * 4);
  int64_t *sizes = temporary(table->shard_count * 8);
  for (int64_t shard = 0, later = table->shard_count - 1; later >= 0; shard++, later--) {
    owners[shard] = (int32_t)embq_random_below(random, ranks);
    left -= sizes[shard] =
        later ? random_between(random, by_column, left - by_column * later) : left;
  }
  table->ranks = owners;
  table->sizes = sizes;
}
