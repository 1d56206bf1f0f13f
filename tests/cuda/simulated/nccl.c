/* What only the simulator can count or arrange among ranks: calls, bytes, deaths and stale ids. */
#include "tests/cudasim/cudasim.h"
#include "tests/cudasim/stand_ins.h"
#include "tests/support/files.h"
#include "tests/support/mlperf.h"
#include "tests/support/plans.h"
#include "tests/support/ranks.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#define nccl cudasim_nccl_functions

TestSuite(nccl_ranks, .init = use_gpu);

static cudasim_counts counts_when_all_are_here(void) {
  meet();
  const cudasim_counts counts = cudasim_get_counts();
  meet();
  return counts;
}

/* Runs the plan's tables on an empty batch, and holds what that takes to the plan's costs. */
static void measure(const test_rank *self, const embq_plan *placing, bool pooled) {
  const int64_t count = embq_plan_count(placing);
  test_feature *features = temporary(count * (int64_t)sizeof *features);
  const embq_device own = target;
  int64_t most_launches = pooled ? 4 : 6;
  (void)counts_when_all_are_here();
  for (int64_t index = 0; index < count; index++) {
    embq_plan_table table = {.struct_size = sizeof table};
    OK(embq_plan_get_table(placing, index, &table));
    if (table.placement == EMBQ_PLACE_ROW)
      most_launches = embq_max(most_launches, 5);
    target = embq_cpu();
    const test_table whole = owned_rows(table_of_values(
        table.format, temporary(table.rows * table.dim * 4), table.rows, table.dim));
    target = own;
    features[index] = placed_feature(self, placing, index, whole);
    features[index].pooling = pooled ? EMBQ_POOLING_SUM : EMBQ_POOLING_NONE;
  }
  const scenario plan = {features,
                         count,
                         NUMBERS(0),
                         {temporary((count + 1) * 8), count + 1},
                         .communicator = self->communicator,
                         .plan = placing};
  staged_lookup staged = stage(&plan);
  const cudasim_counts before = counts_when_all_are_here();
  for (int turn = 0; turn < self->ranks; turn++) { /* no rank waits for one that has yet to call */
    const cudasim_counts start = counts_when_all_are_here();
    if (turn == self->rank) {
      OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
      const cudasim_counts end = cudasim_get_counts();
      cr_assert(end.launches - start.launches <= most_launches &&
                end.nccl_groups - start.nccl_groups <= 2);
    }
  }
  const cudasim_counts queued = counts_when_all_are_here();
  cr_assert(queued.allocations == before.allocations && queued.waits == before.waits &&
            queued.nccl_connections == before.nccl_connections);
  OK(embq_lookup_check(staged.lookup, NULL, NULL));
  const cudasim_counts after = counts_when_all_are_here();
  embq_rank_cost cost = {.struct_size = sizeof cost};
  OK(embq_plan_get_cost(placing, self->rank, &cost));
  const int gpu = target.index;
  cr_assert(
      !pooled ||
          (after.nccl_sent_bytes[gpu] - before.nccl_sent_bytes[gpu] == cost.sent_bytes &&
           after.nccl_received_bytes[gpu] - before.nccl_received_bytes[gpu] == cost.received_bytes),
      "%s", what_is_tried());
  cr_assert(!pooled || cost.sent_bytes > 0 || queued.nccl_groups == before.nccl_groups);
  unstage(&staged);
}

#define SHAPE "'rows': 5, 'dim': 9, 'format': 'int4', 'ids_per_bag': 2.5"

static void measure_every_wire(test_rank *self) {
  for (embq_wire wire = EMBQ_WIRE_FP32; wire <= EMBQ_WIRE_INT8; wire++) {
    trying("rank %d, wire %d", self->rank, wire);
    const embq_plan *placing =
        plan_of("{'batch': 3, 'tables': ["
                "{'name': 'a', " SHAPE ", 'kind': 'row', 'ranks': [2, 0, 1], 'sizes': [4, 1, 0]},"
                "{'name': 'b', " SHAPE ", 'kind': 'column', 'ranks': [0, 3]},"
                "{'name': 'c', " SHAPE ", 'kind': 'table', 'ranks': [0]},"
                "{'name': 'd', " SHAPE ", 'kind': 'replicate'}]}",
                PLANNING(4, wire, .flags = wire % 2 ? EMBQ_PLAN_WEIGHTED : 0));
    measure(self, placing, true);
    measure(self, placing, false);
  }
  measure(self, sample_plan(4, "", "'kind': 'replicate'"), true);
}

Test(nccl_ranks, a_lookup_is_four_to_six_kernels_and_two_groups_that_send_the_predicted_bytes) {
  run_on_ranks(4, measure_every_wire, NULL);
}

static void send_one_users_bag(test_rank *self) {
  enum { CANDIDATES = 100, DIM = 4 };
  const embq_plan *placing = sample_plan(2, "", "'kind': 'table', 'ranks': [0]");
  test_feature features[2] = {placed_feature(self, placing, 0, sample_table())};
  features[1] = features[0];
  features[0].batch = 1;
  features[1].batch = CANDIDATES;
  scenario plan = {features, 2, .communicator = self->communicator, .plan = placing,
                   .batch_sizes = NUMBERS(1, 2)};
  embq_random random = {1};
  draw_bags(&plan, &random, NUMBERS(2, 1, 1));
  draw_inverse(&plan, &random, CANDIDATES);
  staged_lookup staged = stage(&plan);
  const cudasim_counts before = counts_when_all_are_here();
  OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
  const cudasim_counts queued = counts_when_all_are_here();
  cr_assert(queued.allocations == before.allocations && queued.waits == before.waits);
  OK(embq_lookup_check(staged.lookup, NULL, NULL));
  const cudasim_counts after = counts_when_all_are_here();
  cr_assert(self->rank != 0 ||
            after.nccl_sent_bytes[target.index] - before.nccl_sent_bytes[target.index] ==
                (1L + CANDIDATES) * DIM * 4);
  expect_values(&plan, unstage(&staged));
}

Test(nccl_ranks, an_uneven_lookup_sends_a_users_bag_once_and_neither_allocates_nor_waits) {
  run_on_ranks(2, send_one_users_bag, NULL);
}

static void measure_mlperf(test_rank *self) {
  embq_plan *placing;
  OK(embq_plan_create(&placing, mlperf_tables(100000), MLPERF_TABLES,
                      PLANNING(8, EMBQ_WIRE_FP16, 2, .memory_bytes = 140000)));
  embq_rank_cost cost = {.struct_size = sizeof cost};
  OK(embq_plan_get_cost(placing, self->rank, &cost));
  cr_assert(cost.sent_bytes > 0);
  measure(self, owned_plan(placing), true);
}

Test(nccl_ranks, the_planners_own_plan_sends_the_predicted_bytes) {
  run_on_ranks(8, measure_mlperf, NULL);
}

static void measure_groups(test_rank *self) {
  const embq_plan *placing =
      planned(mlperf_tables(100000), MLPERF_TABLES,
              PLANNING(16, EMBQ_WIRE_FP16, 2, .memory_bytes = 140000, .gpus_per_host = 4));
  cr_assert(options_of(placing).group_ranks < 16 && rank_cost(placing, self->rank).sent_bytes > 0);
  measure(self, placing, true);
}

Test(sixteen_gpus, a_plan_with_groups_sends_the_predicted_bytes) {
  setenv("CUDASIM_DEVICES", "16", 1);
  use_gpu();
  run_on_ranks(16, measure_groups, NULL);
}

/* The last rank owns the table's last row, which no id names. */
static void ask_for_others_rows(test_rank *self) {
  enum { IDS = 3000 };
  const embq_plan *placing = sample_plan(2, "", "'kind': 'row', 'sizes': [2, 1], 'ranks': [0, 1]");
  test_feature feature = placed_feature(self, placing, 0, sample_table());
  feature.id_capacity = IDS;
  feature.pooling = *(const embq_pooling *)self->argument;
  int64_t loaded[2];
  for (int is_full = 0; is_full <= 1; is_full++) {
    const int64_t count = is_full && self->rank == 0 ? IDS : 1;
    const scenario plan = sharded_bags(self, placing, &feature,
                                       (numbers){temporary(count * 8), count}, NUMBERS(0, count));
    staged_lookup staged = stage(&plan);
    loaded[is_full] = -counts_when_all_are_here().bytes_loaded_on[target.index];
    OK(run_and_check(&staged, NULL));
    loaded[is_full] += counts_when_all_are_here().bytes_loaded_on[target.index];
    expect_values(&plan, unstage(&staged));
  }
  cr_assert(self->rank == 1 ? loaded[1] == loaded[0] : loaded[1] > loaded[0] + 4L * IDS,
            "rank %d: %d, then %d", self->rank, (int)loaded[0], (int)loaded[1]);
}

Test(nccl_ranks, a_row_shards_owner_loads_nothing_for_ids_that_it_does_not_own) {
  for (embq_pooling pooling = EMBQ_POOLING_SUM; pooling <= EMBQ_POOLING_NONE; pooling++)
    run_on_ranks(2, ask_for_others_rows, &pooling);
}

static int64_t sectors_of_offsets(const staged_lookup *staged, numbers offsets,
                                  embq_status expected) {
  const embq_view source = embq_vector(offsets.at, EMBQ_DTYPE_I64, offsets.count, embq_cpu());
  OK(embq_copy(&source, &staged->batch.offsets, NULL));
  cudasim_count_sectors(staged->batch.offsets.data, offsets.count * 8);
  cr_assert(run_and_check(staged, NULL) == expected);
  return cudasim_get_counts().sectors_touched;
}

/* Bad offsets make each block search every bag, which gives right results for any batch. */
static void follow_bad_offsets(test_rank *self) {
  enum { BAGS = 2048 };
  const embq_plan *placing =
      plan_of("{'tables': [{'name': 'w', 'rows': 3, 'dim': 4, 'format': 'fp32', 'ids_per_bag': 1, "
              "'kind': 'row'}]}",
              PLANNING(.ranks = 1, .batch = BAGS));
  test_feature feature = placed_feature(self, placing, 0, sample_table());
  feature.pooling = EMBQ_POOLING_NONE;
  int64_t offsets[BAGS + 1];
  for (int bag = 0; bag <= BAGS; bag++)
    offsets[bag] = bag;
  scenario plan = sharded_bags(self, placing, &feature, (numbers){(const int64_t[BAGS]){0}, BAGS},
                               (numbers){offsets, BAGS + 1});
  plan.wide_offsets = true;
  staged_lookup staged = stage(&plan);
  const int64_t usual = sectors_of_offsets(&staged, plan.offsets, EMBQ_OK);
  offsets[BAGS] = -1;
  cr_assert(sectors_of_offsets(&staged, plan.offsets, EMBQ_ERROR_INDEX) > usual);
  offsets[BAGS] = BAGS;
  cr_assert(sectors_of_offsets(&staged, plan.offsets, EMBQ_OK) == usual);
  unstage(&staged);
}

Test(nccl_ranks, bad_offsets_do_not_slow_the_next_lookup) {
  run_on_ranks(1, follow_bad_offsets, NULL);
}

static void weigh_memory(test_rank *self) {
  const embq_plan *placing = plan_of(
      "{'batch': 500, 'wire': 'int8', 'weighted': true, 'tables': ["
      "{'name': 'w', 'rows': 3, 'dim': 4, 'format': 'fp32', 'ids_per_bag': 9, 'kind': 'row'}]}",
      PLANNING(.ranks = 2));
  const test_feature feature = placed_feature(self, placing, 0, sample_table());
  const scenario plan = sharded_bags(self, placing, &feature, NUMBERS(0), NUMBERS(0, 1));
  static embq_counters counters;
  meet();
  if (self->rank == 0)
    (void)counted();
  meet();
  staged_lookup staged = stage(&plan);
  meet();
  if (self->rank == 0)
    counters = counted();
  meet();
  embq_rank_cost cost = {.struct_size = sizeof cost};
  OK(embq_plan_get_cost(placing, self->rank, &cost));
  cr_assert(cost.table_bytes == info_of(feature.table->handle).memory_bytes);
  cr_assert(llabs(counters.bytes_allocated / 2 - cost.buffer_bytes) < cost.buffer_bytes / 10,
            "%lld, not %lld", (long long)counters.bytes_allocated / 2,
            (long long)cost.buffer_bytes);
  unstage(&staged);
}

Test(nccl_ranks, a_rank_takes_the_predicted_memory) {
  run_on_ranks(2, weigh_memory, NULL);
}

static staged_lookup stage_sample(const test_rank *self) {
  const embq_plan *placing = sample_plan(self->ranks, "", "'kind': 'row'");
  const test_feature feature = placed_feature(self, placing, 0, sample_table());
  const scenario plan = sharded_bags(self, placing, &feature, NUMBERS(2, 1), NUMBERS(0, 2));
  return stage(&plan);
}

static void count_threads(test_rank *self) {
  static embq_nccl_id id;
  for (int blocks = 0; blocks <= 1; blocks++) {
    if (self->rank == 0)
      OK(embq_nccl_make_id(&id));
    meet();
    embq_communicator_free(self->communicator);
    const embq_communicator_options options = {sizeof options,
                                               .flags = blocks ? EMBQ_COMMUNICATOR_BLOCKING : 0};
    OK(embq_communicator_create_nccl(&self->communicator, &id, self->rank, 2, target, &options));
    staged_lookup staged = stage_sample(self);
    const int64_t before = counts_when_all_are_here().nccl_threads;
    OK(run_and_check(&staged, NULL));
    cr_assert(counts_when_all_are_here().nccl_threads - before == (blocks ? 0 : 4));
    if (blocks && self->rank == 0) {
      OK(embq_communicator_set_timeout(self->communicator, 100));
      FAILS(run_and_check(&staged, NULL), EMBQ_ERROR_PEER, "timed out");
    }
    meet();
    const float *values = unstage(&staged);
    cr_assert(self->rank == 0 || *values == 30);
  }
}

Test(nccl_ranks, a_blocking_communicator_starts_no_threads_and_its_lookups_still_time_out) {
  run_on_ranks(2, count_threads, NULL);
}

/* The timeout stays long, so only NCCL's own report can end the wait. */
static void die(test_rank *self) {
  staged_lookup staged = stage_sample(self);
  meet();
  if (self->rank != 1)
    OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
  meet();
  if (self->rank == 1)
    cudasim_kill_rank(target.index);
  else
    FAILS(embq_lookup_check(staged.lookup, NULL, NULL), EMBQ_ERROR_PEER, "NCCL",
          "remote process exited");
  cr_assert(counts_when_all_are_here().nccl_aborts == 2);
  unstage(&staged);
  embq_communicator_free(self->communicator);
  self->communicator = regroup(self, NUMBERS(0, 2));
  if (!self->communicator)
    return;
  staged = stage_sample(&(test_rank){self->rank / 2, 2, self->communicator, NULL});
  OK(run_and_check(&staged, NULL));
  cr_assert(unstage(&staged)[0] == 30);
}

Test(nccl_ranks, a_dead_peer_is_reported_and_the_rest_start_again) {
  run_on_ranks(3, die, NULL);
}

static cudaGraphExec_t capture(const staged_lookup *staged, void *stream) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cr_assert(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  OK(embq_lookup_run(staged->lookup, &staged->batch, stream));
  cr_assert(cudaStreamEndCapture(stream, &graph) == cudaSuccess &&
            cudaGraphInstantiate(&executable, graph, 0) == cudaSuccess &&
            cudaGraphDestroy(graph) == cudaSuccess);
  return executable;
}

enum { FREES_IT, FREES_ANOTHER, FREES_AFTER_A_REPLAY, WAITS, CREATES_ANOTHER };

/* Rank 0 runs a lookup that rank 1 never does, and goes on without a check. */
static void go_on_while_stuck(test_rank *self) {
  const int how = *(const int *)self->argument;
  staged_lookup stuck = stage_sample(self);
  staged_lookup other = stage_sample(self);
  const embq_plan *placing = sample_plan(2, "", "'kind': 'row'");
  const embq_feature feature = {
      sizeof feature, .table = placed_feature(self, placing, 0, sample_table()).table->handle};
  const int64_t aborts = counts_when_all_are_here().nccl_aborts;
  if (self->rank == 0) {
    void *stream;
    OK(embq_stream_create(&stream, target));
    OK(embq_communicator_set_timeout(self->communicator, 100));
    if (how == FREES_AFTER_A_REPLAY) {
      cudaGraphExec_t executable = capture(&stuck, stream);
      cr_assert(cudaGraphLaunch(executable, stream) == cudaSuccess &&
                cudaGraphExecDestroy(executable) == cudaSuccess);
    } else {
      OK(embq_lookup_run(stuck.lookup, &stuck.batch, NULL));
    }
    embq_lookup **freed = how == FREES_ANOTHER ? &other.lookup : &stuck.lookup;
    const embq_lookup_options options = {sizeof options, .communicator = self->communicator,
                                         .plan = placing};
    if (how == WAITS)
      FAILS(embq_communicator_wait(self->communicator, NULL), EMBQ_ERROR_PEER, "timed out");
    if (how == CREATES_ANOTHER)
      FAILS(embq_lookup_create(&(embq_lookup *){NULL}, &feature, 1, &options), EMBQ_ERROR_PEER,
            "timed out");
    embq_lookup_free(*freed);
    *freed = NULL;
    embq_stream_free(stream, target);
  }
  cr_assert(counts_when_all_are_here().nccl_aborts == aborts + 1);
  unstage(&stuck);
  unstage(&other);
}

Test(nccl_ranks, freeing_waiting_and_creating_keep_the_deadline_too) {
  for (int how = FREES_IT; how <= CREATES_ANOTHER; how++)
    run_on_ranks(2, go_on_while_stuck, &how);
}

static void use_the_per_thread_stream(test_rank *self) {
  staged_lookup staged = stage_sample(self);
  OK(embq_lookup_run(staged.lookup, &staged.batch, cudaStreamPerThread));
  OK(embq_lookup_check(staged.lookup, NULL, cudaStreamPerThread));
  cr_assert(unstage(&staged)[0] == 30);
}

Test(nccl_ranks, the_per_thread_stream_is_not_handed_to_nccl) {
  run_on_ranks(2, use_the_per_thread_stream, NULL);
}

static void free_on_the_way_to_agreeing(test_rank *self) {
  void *memory;
  OK(embq_memory_alloc(&memory, target, 1));
  (void)usleep(self->rank * 50000);
  embq_memory_free(memory, target);
  OK(embq_communicator_agree(self->communicator, EMBQ_OK));
}

Test(nccl_ranks, a_rank_that_frees_memory_does_not_wait_for_one_that_waits_for_it) {
  run_on_ranks(2, free_on_the_way_to_agreeing, NULL);
}

static void stall_in_a_graph(test_rank *self) {
  staged_lookup staged = stage_sample(self);
  meet();
  if (self->rank == 0) {
    void *stream;
    OK(embq_stream_create(&stream, target));
    OK(embq_communicator_set_timeout(self->communicator, 100));
    cudaGraphExec_t executable = capture(&staged, stream);
    cr_assert(cudaGraphLaunch(executable, stream) == cudaSuccess);
    FAILS(embq_lookup_check(staged.lookup, NULL, stream), EMBQ_ERROR_PEER, "timed out");
    cr_assert(cudasim_get_counts().nccl_aborts == 1 && cudasim_get_counts().nccl_disposed == 0);
    OK(embq_stream_wait(stream, target));
    cr_assert(cudaGraphExecDestroy(executable) == cudaSuccess);
    while (cudasim_get_counts().nccl_disposed == 0)
      (void)usleep(1000);
    embq_stream_free(stream, target);
  }
  meet();
  unstage(&staged);
}

Test(nccl_ranks, the_deadline_holds_though_an_abort_waits_for_a_graph) {
  run_on_ranks(2, stall_in_a_graph, NULL);
}

static void adopt(test_rank *self) {
  static embq_nccl_id id;
  if (self->rank == 0)
    OK(embq_nccl_make_id(&id));
  const cudasim_counts before = counts_when_all_are_here();
  void *theirs;
  embq_nccl_config config = {sizeof config, EMBQ_NCCL_CONFIG_MAGIC, EMBQ_NCCL_CONFIG_VERSION,
                             .blocking = 1};
  cr_assert(cudaSetDevice(target.index) == cudaSuccess);
  cr_assert(nccl.ncclCommInitRankConfig(&theirs, 2, id, 1 - self->rank, &config) ==
            EMBQ_NCCL_SUCCESS);
  test_rank adopted = {1 - self->rank, 2, NULL, NULL};
  OK(embq_communicator_adopt_nccl(&adopted.communicator, theirs, NULL));
  embq_communicator_info info = {.struct_size = sizeof info};
  OK(embq_communicator_get_info(adopted.communicator, &info));
  cr_assert(info.rank == adopted.rank && info.ranks == 2 && info.device.index == target.index);
  const embq_plan *placing = sample_plan(2, "", "'kind': 'row'");
  const test_feature feature = placed_feature(&adopted, placing, 0, sample_table());
  const scenario plan = sharded_bags(&adopted, placing, &feature, NUMBERS(2, 1), NUMBERS(0, 2));
  meet();
  staged_lookup staged = stage(&plan);
  OK(run_and_check(&staged, NULL));
  meet();
  OK(embq_communicator_set_timeout(adopted.communicator, 100));
  if (self->rank == 0)
    FAILS(run_and_check(&staged, NULL), EMBQ_ERROR_PEER, "timed out");
  cr_assert(counts_when_all_are_here().nccl_aborts == before.nccl_aborts);
  if (self->rank == 0)
    cr_assert(nccl.ncclCommAbort(theirs) == EMBQ_NCCL_SUCCESS);
  cr_assert(unstage(&staged)[0] == 30 || self->rank == 0);
  embq_communicator_free(adopted.communicator);
  cr_assert(counts_when_all_are_here().nccl_destroys == before.nccl_destroys);
  if (self->rank == 1)
    cr_assert(nccl.ncclCommDestroy(theirs) == EMBQ_NCCL_SUCCESS);
}

Test(nccl_ranks, an_adopted_communicator_is_never_aborted_or_destroyed) {
  run_on_ranks(2, adopt, NULL);
}

static void share_one_gpu(test_rank *self) {
  static embq_nccl_id id;
  if (self->rank == 0)
    OK(embq_nccl_make_id(&id));
  meet();
  embq_communicator *made;
  FAILS(embq_communicator_create_nccl(&made, &id, self->rank, 2, embq_cuda(3), NULL),
        EMBQ_ERROR_PEER, "Duplicate GPU");
}

Test(nccl_ranks, set_up_fails_on_a_shared_gpu_or_a_rank_that_never_comes) {
  run_on_ranks(2, share_one_gpu, NULL);
  embq_nccl_id id;
  embq_communicator *made;
  OK(embq_nccl_make_id(&id));
  const embq_communicator_options brief = {sizeof brief, .timeout_ms = 50};
  FAILS(embq_communicator_create_nccl(&made, &id, 0, 2, target, &brief), EMBQ_ERROR_PEER,
        "timed out");
  REFUSED(embq_communicator_create_nccl(&made, &id, 0, 2, embq_cpu(), NULL), "needs a GPU");
  setenv("CUDASIM_NCCL_VERSION", "22605", 1);
  FAILS(embq_communicator_create_nccl(&made, &id, 0, 1, target, NULL), EMBQ_ERROR_DEVICE, "2.26",
        "2.27");
  const cudasim_counts counts = cudasim_get_counts();
  cr_assert(counts.nccl_aborts == 3 && counts.live_allocations == 0);
}

static int give_old_version(int *version) {
  *version = 22105;
  return EMBQ_NCCL_SUCCESS;
}

static void attach(const char *path, const cudasim_nccl *functions) {
  void *symbol = dlsym(dlopen(path, RTLD_NOW | RTLD_NOLOAD), "cudasim_attach");
  __typeof__(&cudasim_attach) call;
  memcpy(&call, &symbol, sizeof call);
  call(functions);
}

/* The program's copy is as old as PyTorch 2.5's. */
static void *make_programs_communicator(void) {
  static cudasim_nccl old;
  old = nccl;
  old.ncclGetVersion = give_old_version;
  attach("libnccl.so.2", &old);
  embq_nccl_id id;
  void *comm;
  embq_nccl_config config = {sizeof config, EMBQ_NCCL_CONFIG_MAGIC, EMBQ_NCCL_CONFIG_VERSION,
                             .blocking = 1};
  cr_assert(nccl.ncclGetUniqueId(&id) == 0 &&
            nccl.ncclCommInitRankConfig(&comm, 1, id, 0, &config) == 0);
  return comm;
}

Test(nccl_ranks, an_old_copy_is_refused_with_the_remedy_but_its_communicator_is_adopted) {
  embq_communicator *adopted;
  OK(embq_communicator_adopt_nccl(&adopted, make_programs_communicator(), NULL));
  embq_communicator_free(adopted);
  FAILS(embq_nccl_make_id(&(embq_nccl_id){""}), EMBQ_ERROR_DEVICE, "2.21", "PyTorch", "pip install",
        "EMBQ_NCCL=");
}

static void name_a_second_copy(void) {
  enter_scratch_folder();
  Dl_info first;
  cr_assert(dladdr(dlsym(dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD), "ncclSend"), &first));
  int64_t bytes;
  const char *library = read_file(first.dli_fname, &bytes);
  write_file("newer.so", library, bytes);
  setenv("EMBQ_NCCL", "./newer.so", 1);
}

Test(nccl_ranks, a_second_copy_loads_beside_a_linked_one_unless_malloc_is_replaced) {
  void *theirs = make_programs_communicator();
  cr_assert(dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL));
  name_a_second_copy();
  embq_nccl_id id;
#ifdef __SANITIZE_ADDRESS__
  FAILS(embq_nccl_make_id(&id), EMBQ_ERROR_DEVICE, "replaces malloc", "LD_PRELOAD");
  (void)theirs;
#else
  embq_communicator *made;
  OK(embq_communicator_adopt_nccl(&made, theirs, NULL)); /* it loads both, and calls the first */
  embq_communicator_free(made);
  attach("./newer.so", &nccl);
  OK(embq_nccl_make_id(&id));
#endif
}

Test(nccl_ranks, a_second_copy_makes_communicators_and_leaves_the_programs_to_the_first) {
  void *theirs = make_programs_communicator();
  name_a_second_copy();
  /* Until it is attached, any call into the second copy crashes. */
  embq_communicator *made;
  OK(embq_communicator_adopt_nccl(&made, theirs, NULL));
  embq_communicator_free(made);
  attach("./newer.so", &nccl);
  embq_nccl_id id;
  OK(embq_nccl_make_id(&id));
  OK(embq_communicator_create_nccl(&made, &id, 0, 1, target, NULL));
  embq_communicator_free(made);
}

Test(nccl_ranks, a_missing_library_is_named_with_its_remedy) {
  setenv("EMBQ_NCCL", "/nonexistent/libnccl.so.2", 1);
  setenv("EMBQ_CUBLAS", "libm.so.6", 1);
  FAILS(embq_nccl_make_id(&(embq_nccl_id){""}), EMBQ_ERROR_DEVICE, "cannot load NCCL",
        "/nonexistent", "EMBQ_NCCL");
  embq_interaction *interaction;
  FAILS(embq_interaction_create(
            &interaction, 1, 1,
            &(embq_interaction_options){sizeof(embq_interaction_options), .device = target}),
        EMBQ_ERROR_DEVICE, "cuBLAS is too old", "cublasCreate_v2");
}

static void run_out_of_memory(test_rank *self) {
  const embq_plan *placing = sample_plan(2, "", "'kind': 'row'");
  const embq_feature feature = {
      sizeof feature, .table = placed_feature(self, placing, 0, sample_table()).table->handle};
  const embq_lookup_options options = {sizeof options, .communicator = self->communicator,
                                       .plan = placing};
  const int64_t live = counts_when_all_are_here().live_allocations;
  embq_status status = EMBQ_ERROR_MEMORY;
  int64_t successes = 0;
  for (; status != EMBQ_OK; successes++) {
    cudasim_fail_allocation(successes);
    meet();
    embq_lookup *lookup;
    if ((status = embq_lookup_create(&lookup, &feature, 1, &options)) != EMBQ_OK)
      FAILS(status, EMBQ_ERROR_MEMORY, "bytes needed");
    embq_lookup_free(lookup);
    cr_assert(counts_when_all_are_here().live_allocations == live);
  }
  cudasim_fail_allocation(-1);
  cr_assert(successes > 10);
}

Test(nccl_ranks, running_out_of_memory_on_one_rank_fails_all_and_leaks_nothing) {
  run_on_ranks(2, run_out_of_memory, NULL);
}

static void share_an_id(test_rank *self) {
  static embq_nccl_id ids[3];
  (void)usleep(self->rank == *(const int *)self->argument ? 50000 : 0);
  for (int turn = 0; turn < 2; turn++)
    OK(embq_nccl_share_id(&ids[self->rank], "id", self->rank, 3, NULL));
  meet();
  SAME_BYTES(&ids[self->rank], ids, sizeof *ids);
  embq_communicator *made;
  OK(embq_communicator_create_nccl(&made, &ids[self->rank], self->rank, 3, target, NULL));
  embq_communicator_free(made);
}

Test(nccl_ranks, the_files_of_a_failed_job_do_not_mislead_the_next) {
  enter_scratch_folder();
  const embq_communicator_options brief = {sizeof brief, .timeout_ms = 20};
  embq_nccl_id id;
  for (int late = 0; late < 2; late++) {
    FAILS(embq_nccl_share_id(&id, "id", 1, 3, &brief), EMBQ_ERROR_PEER,
          "rank 0 did not put an id in 'id'");
    FAILS(embq_nccl_share_id(&id, "id", 0, 3, &brief), EMBQ_ERROR_PEER, "rank 1 did not take");
    int64_t bytes;
    const char *note = read_file("id.1", &bytes);
    write_file("id", memcpy(temporary(1000), note, (size_t)bytes), 1000);
    run_on_ranks(3, share_an_id, &late);
    cr_assert(!*listing("*"));
  }
  write_file("id", "precious", 8);
  FAILS(embq_nccl_share_id(&id, "id", 0, 2, &brief), EMBQ_ERROR_FILE, "will not be replaced");
  cr_assert(strcmp(read_file("id", NULL), "precious") == 0);
}

Test(nccl_ranks, a_launched_rank_takes_its_local_gpu) {
  enter_scratch_folder();
  embq_communicator *made;
  OK(embq_communicator_create_launched(&made, "id", NULL));
  embq_communicator_free(made);
  setenv("WORLD_SIZE", "16", 1);
  setenv("RANK", "13", 1);
  setenv("LOCAL_RANK", "5", 1);
  embq_launch launch = {.struct_size = sizeof launch};
  OK(embq_get_launch(&launch));
  cr_assert(launch.device.kind == EMBQ_DEVICE_CUDA && launch.device.index == 5);
}

Test(nccl_ranks, a_communicator_leaves_no_context_on_another_gpu) {
  embq_nccl_id id;
  embq_communicator *communicator;
  OK(embq_nccl_make_id(&id));
  OK(embq_communicator_create_nccl(&communicator, &id, 0, 1, embq_cuda(3), NULL));
  embq_communicator_free(communicator);
  const cudasim_counts counts = cudasim_get_counts();
  cr_assert(counts.nccl_disposed == 1 && counts.contexts == 1 << 3);
}
