/* Loading to GPUs: pinned buffers, their threads' CPUs, and running out of memory. */
#include "tests/cudasim/cudasim.h"
#include "tests/support/files.h"
#include "tests/support/models.h"

#include <sched.h>
#include <stdlib.h>

static void set_up(void) {
  enter_scratch_folder();
  target = embq_cpu();
}

TestSuite(staging, .init = set_up);

static test_table save_users(int64_t rows, int64_t dim) {
  const test_table table = owned_rows(random_table(&(embq_random){1}, EMBQ_FORMAT_FP32, rows, dim));
  OK(save_tables("model", TABLES({"users", table.handle}), NULL));
  return table;
}

/* A simulated stream runs only when it is waited for. So two are busy at once only if a piece was
 * read while the one before it had yet to be copied and prepacked. */
Test(staging, a_piece_is_read_while_the_last_is_copied_from_pinned_memory) {
  const test_table table = save_users(600, 1024);
  OK(embq_set_num_threads(1));
  const embq_table *on_gpu = loaded("model", "users", LOADING(.device = embq_cuda(3)));
  const cudasim_counts counts = cudasim_get_counts();
  cr_assert(counts.pinned_copy_bytes == INT64_C(600) * 4096 && counts.pageable_copy_bytes == 0);
  cr_assert(counts.most_busy_streams == 2 && counts.live_allocations == 1);
  expect_rows(on_gpu, &table);
}

Test(staging, the_pieces_of_a_move_to_the_cpu_share_one_block_of_the_gpu) {
  target = embq_cuda(2);
  const test_table table = owned_rows(random_table(&(embq_random){1}, EMBQ_FORMAT_FP32, 600, 1024));
  const cudasim_counts before = cudasim_get_counts();
  const embq_table *copy = moved(table.handle, embq_cpu());
  const cudasim_counts after = cudasim_get_counts();
  cr_assert(after.launches == before.launches + 3 && after.allocations == before.allocations + 1);
  cr_assert(after.live_allocations == before.live_allocations);
  expect_rows(copy, &table);
}

static cpu_set_t allowed_cpus(void) {
  cpu_set_t cpus;
  cr_assert(sched_getaffinity(0, sizeof cpus, &cpus) == 0);
  return cpus;
}

static int first_allowed_cpu(void) {
  const cpu_set_t cpus = allowed_cpus();
  int cpu = 0;
  while (!CPU_ISSET(cpu, &cpus))
    cpu++;
  return cpu;
}

Test(staging, binding_moves_the_staging_threads_and_not_the_caller) {
  const test_table table = save_users(3, 4);
  const cpu_set_t before = allowed_cpus();
  const int near = first_allowed_cpu();
  place_simulated_gpu(5, "0", text_of("%d,1020-1023", near));
  expect_rows(loaded("model", "users", LOADING(.device = embq_cuda(5), .flags = EMBQ_LOAD_BIND)),
              &table);
  cr_assert(near >= 64 || cudasim_get_counts().cpus_at_pinning == UINT64_C(1) << near);
  cpu_set_t after = allowed_cpus();
  cr_assert(CPU_EQUAL(&before, &after));

  OK(embq_bind_thread(embq_cuda(5)));
  after = allowed_cpus();
  cr_assert(CPU_COUNT(&after) == 1 && CPU_ISSET(near, &after));
}

Test(staging, binding_fails_if_the_cpus_are_unknown_or_forbidden) {
  save_users(3, 4);
  place_simulated_gpu(1, "3", "1020-1023");
  embq_device_info info = {.struct_size = sizeof info};
  OK(embq_device_get_info(embq_cuda(1), &info));
  cr_assert(info.numa_node == 3 && strcmp(info.cpus, "1020-1023") == 0);
  FAILS(embq_bind_thread(embq_cuda(1)), EMBQ_ERROR_DEVICE, "cuda:1", "1020-1023");
  OK(embq_device_get_info(embq_cuda(2), &info));
  cr_assert(info.numa_node == -1 && !*info.cpus);
  embq_table *table;
  FAILS(embq_table_load(&table, opened("model"), "users",
                        LOADING(.device = embq_cuda(2), .flags = EMBQ_LOAD_BIND)),
        EMBQ_ERROR_DEVICE, "cuda:2", "does not say");
  cr_assert(cudasim_get_counts().live_allocations == 0);
}

Test(staging, a_table_that_does_not_fit_gives_the_bytes_needed_and_free) {
  setenv("CUDASIM_MEMORY", "100000", 1);
  const test_table table = save_users(100, 256);
  size_t needed;
  OK(embq_table_memory_size(100, 256, PLACING(EMBQ_FORMAT_FP32, .device = embq_cuda(1)), &needed,
                            NULL));
  const char *sizes = text_of("%zu bytes needed, 100000 of 100000 free", needed);
  embq_table *made;
  FAILS(embq_table_load(&made, opened("model"), "users", LOADING(.device = embq_cuda(1))),
        EMBQ_ERROR_MEMORY, "'users'", "cuda:1", sizes);
  FAILS(embq_table_to(&made, table.handle, PLACING(.device = embq_cuda(1)), NULL),
        EMBQ_ERROR_MEMORY, "cuda:1", sizes);
  cr_assert(cudasim_get_counts().live_allocations == 0);
}

Test(staging, a_load_in_place_needs_no_room_for_a_second_copy) {
  setenv("CUDASIM_MEMORY", "9000000", 1);
  const test_table table = save_users(1200, 1024);
  embq_table *on_gpu = loaded("model", "users", LOADING(.device = embq_cuda(1)));
  FAILS(embq_table_load_into(on_gpu, opened("model"), "users", NULL), EMBQ_ERROR_MEMORY,
        "bytes needed", "EMBQ_LOAD_IN_PLACE");
  OK(embq_table_load_into(on_gpu, opened("model"), "users", LOADING(.flags = EMBQ_LOAD_IN_PLACE)));
  const embq_view last = embq_matrix(temporary(4096), EMBQ_DTYPE_F32, 1, 1024, embq_cpu());
  OK(embq_table_dequantize(on_gpu, 1199, &last, NULL));
  SAME_BYTES(last.data, table.packed + INT64_C(1199) * 4096, 4096);
}

static embq_status live_a_models_life(const embq_checkpoint *checkpoint) {
  embq_model *model;
  const embq_sharding *rows = SHARDS(EMBQ_SHARD_ROW, embq_cuda(1), embq_cuda(5));
  embq_status status = embq_model_load(&model, checkpoint, LOADING(.sharding = rows));
  if (status == EMBQ_OK)
    status = embq_model_load_into(model, checkpoint, NULL);
  if (status == EMBQ_OK)
    status = embq_model_quantize(model, NULL, NULL);
  if (status == EMBQ_OK)
    status = embq_model_shard(model, NULL, SHARDS(EMBQ_SHARD_COLUMN, embq_cuda(2), embq_cuda(6)));
  if (status == EMBQ_OK)
    status = embq_model_shard(model, NULL, SHARDS(EMBQ_SHARD_TABLE, embq_cuda(3)));
  if (status == EMBQ_OK)
    status = embq_checkpoint_save("saved", model, NULL);
  embq_model_free(model);
  return status;
}

Test(staging, failing_any_allocation_of_a_load_a_conversion_or_a_save_leaks_nothing) {
  save_users(5, 6);
  const embq_checkpoint *checkpoint = opened("model");
  OK(live_a_models_life(checkpoint));
  const cudasim_counts warm = cudasim_get_counts();
  OK(live_a_models_life(checkpoint));
  const int64_t allocations = cudasim_get_counts().allocations - warm.allocations;
  cr_assert(allocations > 20);
  for (int64_t successes = 0; successes < allocations; successes++) {
    trying("failing allocation %lld", (long long)successes);
    cudasim_fail_allocation(successes);
    FAILS(live_a_models_life(checkpoint), EMBQ_ERROR_MEMORY, "bytes needed", "free");
    cr_assert(cudasim_get_counts().live_allocations == warm.live_allocations);
  }
}
