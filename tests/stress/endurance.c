/* A server's life: memory stays flat over many lookups and loads. */
#include "tests/stress/starving.h"
#include "tests/support/files.h"
#include "tests/support/models.h"
#include "tests/support/scenario.h"

#include <malloc.h>

/* Also what the ledger cannot see: the C library's blocks, and those of CUDA on the host. */
static int64_t heap_bytes(void) {
  const struct mallinfo2 heap = mallinfo2();
  return (int64_t)(heap.uordblks + heap.hblkhd);
}

/* The simulator is slow, and its heap holds the history of every operation. */
static bool is_simulated(void) {
  return EMBQ_SIMULATED && target.kind == EMBQ_DEVICE_CUDA;
}

/* A leak of the smallest block in each round would be 32 bytes a round. */
static void expect_flat_heap(int64_t before, int64_t rounds) {
  const int64_t growth = heap_bytes() - before;
  cr_assert(is_simulated() || growth < 16 * rounds, "the heap grew by %ld bytes in %ld rounds",
            growth, rounds);
}

static void run_many(const staged_lookup *staged, int64_t runs) {
  embq_status status = EMBQ_OK;
  for (int64_t run = 0; run < runs && status == EMBQ_OK; run++) {
    status = embq_lookup_run(staged->lookup, &staged->batch, NULL);
    if (run % 100 == 99 && status == EMBQ_OK)
      status = embq_lookup_check(staged->lookup, NULL, NULL);
  }
  OK(status);
}

STRESS(endures_a_million_lookups) {
  const test_table table = owned_rows(table_of_values(EMBQ_FORMAT_INT4, SAMPLE, 3, 4));
  const test_feature feature = {.table = &table};
  const scenario plan = {&feature, 1, NUMBERS(2, 0, 1), .offsets = NUMBERS(0, 2, 3)};
  staged_lookup staged = stage(&plan);
  const int64_t runs = is_simulated() ? 10000 : 1000000;
  run_many(&staged, 200);
  const ledger before = read_ledger();
  const int64_t heap = heap_bytes();
  run_many(&staged, runs);
  expect_flat_heap(heap, runs);
  expect_holdings(&before);
  cr_assert(read_ledger().requests == before.requests, "a lookup allocates");
  expect_values(&plan, unstage(&staged));
}

static void load_serve_and_free(const embq_batch *batch, int64_t rounds) {
  for (int64_t round = 0; round < rounds; round++) {
    embq_checkpoint *checkpoint;
    embq_model *model;
    embq_lookup *lookup;
    OK(embq_checkpoint_open(&checkpoint, "c"));
    OK(embq_model_load(&model, checkpoint, LOADING(.device = target)));
    OK(embq_model_load_into(model, checkpoint, NULL));
    const embq_feature feature = {sizeof feature, .table = embq_model_table(model, "w")};
    OK(embq_lookup_create(&lookup, &feature, 1, NULL));
    OK(embq_lookup_run(lookup, batch, NULL));
    OK(embq_lookup_check(lookup, NULL, NULL));
    embq_checkpoint_free(checkpoint);
    embq_model_free(model);
    embq_lookup_free(lookup);
  }
}

STRESS(endures_a_thousand_loads) {
  enum { ROUNDS = 1000 };
  enter_scratch_folder();
  const test_table table = owned_rows(table_of_values(EMBQ_FORMAT_INT4, SAMPLE, 3, 4));
  OK(save_tables("c", TABLES({"w", table.handle}), SAVING(.sharding = FILES(EMBQ_SHARD_ROW, 2))));
  const test_feature feature = {.table = &table};
  const scenario plan = {&feature, 1, NUMBERS(2, 0, 1), .offsets = NUMBERS(0, 2, 3)};
  staged_lookup staged = stage(&plan);
  load_serve_and_free(&staged.batch, 20);
  const ledger before = read_ledger();
  const int64_t heap = heap_bytes();
  load_serve_and_free(&staged.batch, ROUNDS);
  expect_flat_heap(heap, ROUNDS);
  expect_holdings(&before);
  expect_values(&plan, unstage(&staged));
}
