/* Ranks as processes, which talk only over loopback. */
#include "tests/cli/sharded_batch.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define LOOKUP "lookup model --batch batch -o sharded"

static void set_up(void) {
  hide_gpus();
  write_model_and_batch();
}

TestSuite(processes, .init = set_up, .timeout = 120);

Test(processes, torchrun_is_told_that_cpu_ranks_need_mpi) {
  setenv("WORLD_SIZE", "2", 1);
  setenv("RANK", "0", 1);
  setenv("LOCAL_RANK", "0", 1);
  MENTIONS(embq(1, LOOKUP).errors, "mpirun, not torchrun");
  embq(0, LOOKUP " --devices cpu");
}

GPU_CASE(a_launched_process_runs_its_rank_over_nccl) {
  write_model_and_batch();
  const ran result = wait_for_embq(start_embq_under(
      "env SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 SLURM_LOCALID=0", LOOKUP " --shard row"));
  cr_assert(result.status == 0, "%s", result.errors);
  MENTIONS(result.errors, "srun started 1 rank; rank 0 is on cuda:0");
  expect_unsharded_output("");
}

/* As torchrun would start them. NCCL takes ranks with different host ids for different machines. */
static ran launch_on_gpus(int ranks, bool share_gpu_0, const char *options) {
  pid_t *processes = temporary(ranks * (int64_t)sizeof *processes);
  for (int rank = 0; rank < ranks; rank++)
    processes[rank] = start_embq_under(
        text_of(
            "env NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 WORLD_SIZE=%d RANK=%d LOCAL_RANK=%d %s",
            ranks, rank, share_gpu_0 ? 0 : rank,
            share_gpu_0 ? text_of("NCCL_HOSTID=host%d", rank) : ""),
        text_of(LOOKUP " %s", options));
  ran worst = {0};
  for (int rank = ranks - 1; rank >= 0; rank--) {
    const ran result = wait_for_embq(processes[rank]);
    worst = worst.status ? worst : result;
  }
  return worst;
}

static void expect_every_kind(int ranks, bool share_gpu_0) {
  for (const char *const *kind = WORDS("table", "row", "column"); *kind; kind++) {
    const ran result =
        launch_on_gpus(ranks, share_gpu_0, text_of("--timeout 40 --shard %s", *kind));
    cr_assert(result.status == 0, "%s", result.errors);
    expect_unsharded_output("");
  }
}

GPU_CASE(a_process_for_each_gpu_gets_the_id_through_a_file) {
  write_model_and_batch();
  expect_every_kind(target_is_simulated() ? 3 : target.index + 1, false);
  cr_assert(!*listing("*nccl-id*"));
}

GPU_CASE(the_id_goes_through_the_file_that_is_named) {
  write_model_and_batch();
  MENTIONS(launch_on_gpus(2, true, "--timeout 3 --id-file absent/id").errors, "absent/id");
}

Test(one_gpu, two_processes_share_it_as_if_from_two_hosts) {
  if (!getenv("EMBQ_TRY_ONE_GPU"))
    cr_skip_test("NCCL does not support this, so only scripts/gpu-check tries it");
  use_gpu();
  write_model_and_batch();
  expect_every_kind(2, true);
}

#ifdef EMBQ_SURVIVORS
static ran under_mpirun(int ranks, const char *arguments) {
  trying("mpirun -np %d embq %s", ranks, arguments);
  return wait_for_embq(start_embq_under(text_of(MPIRUN "-np %d", ranks), arguments));
}

Test(processes, mpirun_gives_the_unsharded_output_under_every_kind) {
  const char *const cases[][2] = {{"", ""},
                                  {"--shard table", "--pooling max"},
                                  {"--shard row", "--pooling mean"},
                                  {"--shard column", "--pooling none"}};
  for (int index = 0; index < EMBQ_COUNT_OF(cases); index++) {
    const ran result = under_mpirun(index == 3 ? 5 : 3,
                                    text_of(LOOKUP " %s %s", cases[index][0], cases[index][1]));
    cr_assert(result.status == 0, "%s", result.errors);
    MENTIONS(result.errors, "mpirun started");
    expect_unsharded_output(cases[index][1]);
  }
}

Test(processes, groups_of_mpi_ranks_send_the_predicted_bytes) {
  MENTIONS(run_program(0, MPIRUN "-np 8 " EMBQ_GROUPS).output,
           "rank 0 sent the predicted bytes, within a group of 4", "rank 7 sent");
}

Test(processes, mpi_ranks_train_every_kind_of_shard_to_one_devices_bytes) {
  MENTIONS(run_program(0, MPIRUN "-np 3 " EMBQ_STEPS).output, "rank 0 has one device's bytes",
           "rank 2 has one device's bytes");
}

Test(processes, one_processs_failure_is_every_ones) {
  const ran result = under_mpirun(3, "lookup model --batch batch -o absent/sharded");
  cr_assert(WIFEXITED(result.status) && WEXITSTATUS(result.status) == 1);
  MENTIONS(result.errors, "there is no folder 'absent'");
}

Test(processes, ranks_that_read_different_batches_are_refused) {
  cr_assert(mkdir("0", 0777) == 0 && mkdir("1", 0777) == 0);
  int64_t bytes;
  char *batch = read_file("batch", &bytes);
  write_file("0/batch", batch, bytes);
  batch[bytes - 8] ^= 1; /* the last offset, 3, becomes 2 */
  write_file("1/batch", batch, bytes);
  const char *script = "exec $1 lookup model -o sharded --batch $OMPI_COMM_WORLD_RANK/batch";
  write_file("each", script, (int64_t)strlen(script));
  MENTIONS(wait_for_embq(start_embq_under(MPIRUN "-np 2 sh each", "")).errors,
           "differs from that of rank 0");
}

/* Rank 1 runs `late` in place of the command, and each rank's status is printed. */
static ran run_beside(const char *late, const char *first) {
  const char *script = text_of("if [ $OMPI_COMM_WORLD_RANK = 1 ]; then %s; else %s; fi; "
                               "echo rank $OMPI_COMM_WORLD_RANK gave $?; touch ended",
                               late, first);
  write_file("each", script, (int64_t)strlen(script));
  return wait_for_embq(start_embq_under(MPIRUN "--enable-recovery --mca orte_execute_quiet 1 --mca "
                                               "orte_allowed_exit_without_sync 1 -np 2 sh each",
                                        ""));
}

#define NEVER_STARTS "until [ -e ended ]; do sleep 0.1; done"

Test(processes, a_rank_that_never_starts_mpi_is_waited_for_aloud_until_the_timeout) {
  const ran result = run_beside(NEVER_STARTS, "$1 " LOOKUP " --timeout 2");
  MENTIONS(result.errors, "waiting for all 2 ranks to start MPI", "timed out after 2 s");
  MENTIONS(result.output, "rank 0 gave 1");
}

Test(processes, that_wait_stops_at_a_signal) {
  const ran result = run_beside(NEVER_STARTS, "timeout --preserve-status 1 $1 " LOOKUP);
  MENTIONS(result.output, "rank 0 gave 143");
  cr_assert(!exists("sharded") && !*listing("*.partial"));
}

Test(processes, a_signal_to_one_rank_is_an_error_on_the_other) {
  /* The first reads of the batch come before MPI starts. */
  const ran result = run_beside(
      "strace -o trace -P batch -e inject=pread64:signal=TERM:when=8 $1 " LOOKUP, "$1 " LOOKUP);
  MENTIONS(result.output, "rank 0 gave 1", "rank 1 gave 143");
  cr_assert(!exists("sharded") && !*listing("*.partial"));
}

static void expect_recovery(const char *fate) {
  /* Quiet, because Open MPI 4.1's mpirun can crash while it relays its notice of a lost peer. */
  const ran result = wait_for_embq(start_program(text_of(
      MPIRUN "--enable-recovery --mca orte_execute_quiet 1 -np 3 %s %s", EMBQ_SURVIVORS, fate)));
  trying("%.200s", result.errors);
  MENTIONS(result.output, "rank 0, after 20 batches: lookup: rank 0",
           "rank 2, after 20 batches: lookup: rank 2", "rank 0 has recovered",
           "rank 2 has recovered");
  const embq_table *saved = loaded("saved", "users", NULL);
  const embq_view last = embq_matrix(temporary(256), EMBQ_DTYPE_F32, 1, 64, embq_cpu());
  OK(embq_table_dequantize(saved, 99, &last, NULL));
  cr_assert(*(float *)last.data == 99);
}

Test(processes, the_others_outlive_a_rank_that_is_killed) {
  expect_recovery("kill");
}

Test(processes, the_others_outlive_a_rank_that_stalls) {
  expect_recovery("stall");
}
#else
Test(processes, mpi_is_built) {
  cr_assert(!getenv("EMBQ_REQUIRE_MPI"), "this build has no MPI transport");
  cr_skip_test("this build has no MPI transport");
}
#endif
