/* Launchers' variables, and a program's own transport. */
#include "tests/support/ranks.h"

#include <stdlib.h>

static embq_launch launch_with(const char *const *variables) {
  for (; *variables; variables += 2)
    setenv(variables[0], variables[1], 1);
  embq_launch launch = {.struct_size = sizeof launch};
  OK(embq_get_launch(&launch));
  return launch;
}

static void expect_launch(embq_launch launch, const char *expected) {
  MENTIONS(text_of("<%s %d of %d, local %d>", launch.launcher, launch.rank, launch.ranks,
                   launch.local_rank),
           expected);
}

Test(launch, the_innermost_launcher_wins_and_a_batch_script_is_none) {
  cr_assert(clearenv() == 0);
  expect_launch(launch_with(WORDS("SLURM_NTASKS", "16", "SLURM_PROCID", "9", "SLURM_LOCALID", "1")),
                "< 0 of 1, local 0>");
  expect_launch(launch_with(WORDS("SLURM_STEP_NUM_TASKS", "16")), "<srun 9 of 16, local 1>");
  expect_launch(launch_with(WORDS("PMI_SIZE", "5", "PMI_RANK", "4", "MPI_LOCALRANKID", "0")),
                "<mpirun 4 of 5, local 0>");
  expect_launch(launch_with(WORDS("OMPI_COMM_WORLD_SIZE", "3", "OMPI_COMM_WORLD_RANK", "2",
                                  "OMPI_COMM_WORLD_LOCAL_RANK", "2")),
                "<mpirun 2 of 3, local 2>");
  expect_launch(launch_with(WORDS("WORLD_SIZE", "8", "RANK", "7", "LOCAL_RANK", "3")),
                "<torchrun 7 of 8, local 3>");
  setenv("RANK", "8", 1);
  REFUSED(embq_get_launch(&(embq_launch){.struct_size = sizeof(embq_launch)}), "RANK is '8'",
          "0 to 7");
}

typedef struct faulty_link {
  const char *failure;
  bool started;
  int aborts;
  int frees;
} faulty_link;

static const char *start(void *context, const embq_message *messages, int64_t count, void *stream) {
  cr_assert(count == 1 && messages->peer == 0 && messages->is_send && !stream);
  ((faulty_link *)context)->started = true;
  return NULL;
}

static const char *poll_link(void *context, bool *done) {
  const faulty_link *link = context;
  *done = !link->started;
  return link->started ? link->failure : NULL;
}

static bool count_abort(void *context) {
  return ++((faulty_link *)context)->aborts;
}

static void count_free(void *context) {
  ((faulty_link *)context)->frees++;
}

Test(transport, one_that_fails_or_stalls_is_aborted_once_and_freed_once) {
  for (int stalls = 0; stalls <= 1; stalls++) {
    faulty_link link = {.failure = stalls ? NULL : "the cable is cut"};
    embq_transport transport = {sizeof transport, &link,       1,         2, embq_cpu(), start,
                                poll_link,        count_abort, count_free};
    embq_communicator *communicator;
    OK(embq_communicator_create(
        &communicator, &transport,
        &(embq_communicator_options){sizeof(embq_communicator_options), .timeout_ms = 20}));
    for (int turn = 0; turn < 2; turn++)
      FAILS(embq_communicator_agree(communicator, EMBQ_OK), EMBQ_ERROR_PEER,
            stalls ? "rank 1 of 2 timed out after 0.02 s" : "rank 1: the cable is cut");
    embq_communicator_info info = {.struct_size = sizeof info};
    OK(embq_communicator_get_info(communicator, &info));
    embq_communicator_free(communicator);
    cr_assert(info.is_broken && link.aborts == 1 && link.frees == 1);
    transport.rank = 2;
    REFUSED(embq_communicator_create(&communicator, &transport, NULL), "rank 2 of 2");
    cr_assert(!communicator && link.frees == 2);
  }
}
