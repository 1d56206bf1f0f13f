/* Running a test on several ranks, which are threads: over NCCL if the target is a GPU. */
#ifndef EMBQ_TESTS_RANKS_H
#define EMBQ_TESTS_RANKS_H

#include "tests/support/models.h"
#include "tests/support/scenario.h"

typedef struct test_rank {
  int32_t rank;
  int32_t ranks;
  embq_communicator *communicator; /* it is freed afterwards, unless the body sets it to NULL */
  const void *argument;
} test_rank;

typedef void rank_body(test_rank *self);

/* Each thread's target is its rank's device. With fewer GPUs than ranks, it skips the test. */
void run_on_ranks(int32_t ranks, rank_body *body, const void *argument);

/* Waits for the other threads, without the communicator. */
void meet(void);

/* Makes a communicator among some threads, which all call it. `ranks` are their old ranks. */
embq_communicator *regroup(const test_rank *self, numbers ranks);

/* On GPUs: gives every rank a new communicator with these flags. */
void reconnect(test_rank *self, uint64_t flags);

/* A feature on this rank's part of `whole`, which is the plan's table `index`. */
test_feature placed_feature(const test_rank *self, const embq_plan *plan, int64_t index,
                            test_table whole);

/* A scenario of one feature, with int64 ids. */
scenario sharded_bags(const test_rank *self, const embq_plan *plan, const test_feature *feature,
                      numbers ids, numbers offsets);

/* Runs and checks, and gives the status of whichever fails. */
embq_status run_and_check(const staged_lookup *staged, embq_faults *faults);

/* A plan with SAMPLE as the table "w", whose other keys are given in single quotes. */
embq_plan *sample_plan(int32_t ranks, const char *settings, const char *placement_keys);

/* Uneven and empty shards of its placement, on any ranks, which may repeat. */
void cut_at_random(embq_plan_table *table, embq_random *random, int32_t ranks);

/* On the CPU. */
test_table sample_table(void);

#endif
