/* What hot rows cost, by the simulator's counts. */
#include "host/table/table.h"
#include "tests/cudasim/cudasim.h"
#include "tests/support/files.h"
#include "tests/support/hot.h"
#include "tests/support/scenario.h"

#include <cuda_runtime_api.h>
#include <stdlib.h>

enum { SECTOR_BYTES = 32 };

static test_table on_cpu(embq_format format, int64_t rows, int64_t dim) {
  const embq_device own = target;
  target = embq_cpu();
  const test_table table = random_table(&(embq_random){1}, format, rows, dim);
  target = own;
  return table;
}

Test(hot_rows, a_table_ten_times_the_gpus_memory_is_loaded_served_and_saved) {
  enum { GPU_BYTES = 1 << 19, DIM = 256, ROWS = 10 * GPU_BYTES / (4 * DIM) };
  setenv("CUDASIM_MEMORY", text_of("%d", GPU_BYTES), 1);
  use_gpu();
  enter_scratch_folder();
  const test_table source = owned_rows(on_cpu(EMBQ_FORMAT_FP32, ROWS, DIM));
  OK(save_tables("c", TABLES({"w", source.handle}), NULL));
  test_table table = source;
  FAILS(embq_table_load(&table.handle, opened("c"), "w", LOADING(.device = target)),
        EMBQ_ERROR_MEMORY, "cuda:7");
  table.handle = loaded("c", "w", LOADING(.device = target, .hot_bytes = GPU_BYTES / 2));
  const test_feature feature = {.table = &table};
  scenario plan = {&feature, .feature_count = 1};
  draw_bags(&plan, &(embq_random){2}, NUMBERS(50, 0, 50));
  for (int pass = 0; pass < 2; pass++) {
    run_scenario(&plan);
    OK(embq_table_refresh(table.handle));
  }
  cr_assert(hot_info_of(table.handle).hits > 90);
  OK(save_tables("again", TABLES({"w", table.handle}), NULL));
  expect_rows(loaded("again", "w", NULL), &source);
}

/* Each id is a bag, so each is read by itself. */
static cudasim_counts cost_of(const test_table *table, numbers ids, const void *start,
                              int64_t bytes) {
  const test_feature feature = {.table = table};
  const scenario plan = {&feature, 1, ids, .offsets = counting(0, ids.count + 1)};
  staged_lookup staged = stage(&plan);
  cudasim_count_sectors(start, bytes);
  const cudasim_counts before = cudasim_get_counts();
  OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
  const cudasim_counts queued = cudasim_get_counts();
  cr_assert(queued.allocations == before.allocations && queued.waits == before.waits);
  OK(embq_lookup_check(staged.lookup, NULL, NULL));
  cudasim_counts after = cudasim_get_counts();
  after.pinned_bytes_loaded -= before.pinned_bytes_loaded;
  cudasim_count_sectors(NULL, 0);
  expect_values(&plan, unstage(&staged));
  return after;
}

GPU_CASE(a_hot_row_touches_no_host_memory_and_an_id_one_sector_of_tags) {
  EACH_FORMAT(format) {
    trying("format %d", format);
    const test_table table = offloaded_rows(on_cpu(format, ROWS_FOR_HOT, 128), 8);
    OK(set_hot(table.handle, counting(0, 30)));
    const embq_hot_image *image = &table.handle->hot->image;
    const uint8_t *host = table.handle->hot->host_memory;
    const int64_t host_bytes = image->host_rows - host + table.rows * image->stride_bytes;
    const cudasim_counts hot = cost_of(&table, hot_rows_of(table.handle), host, host_bytes);
    cr_assert(hot.sectors_requested == 0 && hot.pinned_bytes_loaded == 0, "%s", what_is_tried());
    const int64_t cold = cost_of(&table, NUMBERS(100), host, host_bytes).sectors_touched;
    cr_assert(cold * SECTOR_BYTES >= oracle_row_bytes(format, table.dim) &&
                  cold * SECTOR_BYTES <= image->stride_bytes + SECTOR_BYTES,
              "%s", what_is_tried());
    cr_assert(cost_of(&table, NUMBERS(7), image->tags, 8L * SECTOR_BYTES).sectors_touched == 1);
  }
}

static size_t free_bytes(void) {
  size_t left;
  size_t total;
  cr_assert(cudaSetDevice(target.index) == cudaSuccess &&
            cudaMemGetInfo(&left, &total) == cudaSuccess);
  return left;
}

GPU_CASE(hot_rows_allocate_the_predicted_bytes_and_a_refresh_none) {
  const test_table source = owned_rows(on_cpu(EMBQ_FORMAT_INT8, 5000, 64));
  (void)offloaded(source.handle, 1); /* a GPU's first use has costs of its own */
  const embq_table_options *options = PLACING(.device = target, .hot_bytes = 30000);
  size_t predicted;
  OK(embq_table_memory_size(source.rows, source.dim, options, &predicted, NULL));
  embq_table *table;
  const size_t before = free_bytes();
  OK(embq_table_create(&table, source.rows, source.dim, options, NULL));
  cr_assert(before - free_bytes() == predicted, "%zu", before - free_bytes());
  OK(embq_table_copy_from(owned(table), source.handle));
  const int64_t allocations = cudasim_get_counts().allocations;
  OK(set_hot(table, counting(0, 500)));
  OK(embq_table_refresh(table));
  cr_assert(cudasim_get_counts().allocations == allocations);
}

Test(hot_rows, a_failure_to_pin_gives_the_bytes_and_keeps_nothing) {
  setenv("CUDASIM_PINNABLE", "1000000", 1);
  use_gpu();
  embq_table *table;
  const embq_table_options *options =
      PLACING(EMBQ_FORMAT_FP32, .device = target, .hot_bytes = 9999);
  OK(embq_table_create(&table, 998, 64, options, NULL));
  embq_table_free(table);
  const int64_t live = cudasim_get_counts().live_allocations;
  FAILS(embq_table_create(&table, 9998, 64, options, NULL), EMBQ_ERROR_MEMORY,
        "cannot pin 2560000 bytes");
  cr_assert(!table && cudasim_get_counts().live_allocations == live);
}
