/* A communicator's life on the simulator: its set-up, its threads, and ranks that stall or die. */
#include "tests/cuda/simulated/counting.h"
#include "tests/cudasim/stand_ins.h"
#include "tests/support/files.h"

#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <unistd.h>

#define nccl cudasim_nccl_functions

TestSuite(nccl_ranks, .init = use_gpu);

static staged_lookup stage_sample(const test_rank *self) {
  const embq_plan *placing = sample_plan(self->ranks, "", "'kind': 'row'");
  const test_feature feature = placed_feature(self, placing, 0, sample_table());
  const scenario plan = sharded_bags(self, placing, &feature, NUMBERS(2, 1), NUMBERS(0, 2));
  return stage(&plan);
}

static void count_threads(test_rank *self) {
  for (int blocks = 0; blocks <= 1; blocks++) {
    reconnect(self, blocks ? EMBQ_COMMUNICATOR_BLOCKING : 0);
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
