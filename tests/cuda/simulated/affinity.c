/* Eight GPUs, in two groups of four peers: where calls run, and how rows get from one to another.
 */
#include "tests/cudasim/cudasim.h"
#include "tests/support/files.h"
#include "tests/support/models.h"
#include "tests/support/scenario.h"

#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdlib.h>

TestSuite(affinity, .init = enter_scratch_folder);

static test_table sample_on(embq_device device) {
  target = device;
  return owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4));
}

static int current_gpu(void) {
  int current = -1;
  cr_assert(cudaGetDevice(&current) == cudaSuccess);
  return current;
}

/* Every kind of call on a table of the target, failing ones too. */
static void *use_table(void *argument) {
  const test_table *table = argument;
  const int before = current_gpu();
  target = info_of(table->handle).device;
  cr_assert(run_bags((test_feature){.table = table}, NUMBERS(1), NUMBERS(0, 1), NULL).values[0] ==
            10);
  OK(save_tables("model", TABLES({"users", table->handle}), NULL));
  OK(embq_table_load_into(table->handle, opened("model"), "users", NULL));
  OK(embq_table_copy_from(table->handle,
                          sharded(table->handle, SHARDS(EMBQ_SHARD_COLUMN, target, target))));
  embq_model *model = model_of(TABLES({"users", table->handle}));
  OK(embq_model_quantize(model, NULL, NULL));
  REFUSED(embq_table_copy_from(table->handle, view_of(table->handle, REGION(0, 1, 0, 4))),
          "[1, 4]");
  expect_rows(moved(table->handle, embq_cpu()), table);
  cr_assert(current_gpu() == before);
  return NULL;
}

static void use_from_a_new_thread(test_table *table) {
  pthread_t thread;
  cr_assert(pthread_create(&thread, NULL, use_table, table) == 0);
  cr_assert(pthread_join(thread, NULL) == 0);
}

Test(affinity, gpu_0_gets_no_context_from_any_thread) {
  test_table table = sample_on(embq_cuda(1));
  use_table(&table);
  use_from_a_new_thread(&table);
  cr_assert(cudasim_get_counts().contexts == 1 << 1);
}

Test(affinity, a_call_runs_on_its_tables_gpu_whichever_is_current) {
  for (int gpu = 0; gpu < 8; gpu++) {
    cr_assert(cudaSetDevice((gpu + 3) % 8) == cudaSuccess);
    test_table table = sample_on(embq_cuda(gpu));
    use_table(&table);
    use_from_a_new_thread(&table);
    cr_assert(current_gpu() == (gpu + 3) % 8);
  }
}

Test(affinity, a_load_keeps_the_tables_device_whichever_saved_it) {
  const test_table saved = sample_on(embq_cuda(2));
  OK(save_tables("model", TABLES({"users", saved.handle}), NULL));
  const embq_device devices[] = {embq_cuda(6), embq_cpu(), embq_cuda(2)};
  for (int index = 0; index < EMBQ_COUNT_OF(devices); index++) {
    embq_table *table = owned(blank_table(EMBQ_FORMAT_INT8, 3, 4, devices[index]));
    OK(embq_table_load_into(table, opened("model"), "users", LOADING(.device = embq_cuda(3))));
    expect_devices(table, embq_device_to_name(devices[index]).text);
    expect_rows(table, &saved);
  }
  cr_assert(cudasim_get_counts().contexts == (1 << 2 | 1 << 6));
}

Test(affinity, a_move_goes_straight_to_a_peer_and_through_the_host_to_any_other) {
  target = embq_cuda(1);
  const test_table table = owned_rows(random_table(&(embq_random){1}, EMBQ_FORMAT_INT4, 50, 33));
  const embq_table *near = moved(table.handle, embq_cuda(3));
  const cudasim_counts direct = cudasim_get_counts();
  cr_assert(direct.peer_copy_bytes > 0 && direct.relayed_copy_bytes == 0);
  test_table far = table;
  far.handle = moved(near, embq_cuda(4));
  const cudasim_counts relayed = cudasim_get_counts();
  cr_assert(relayed.peer_copy_bytes == direct.peer_copy_bytes &&
            relayed.relayed_copy_bytes == direct.peer_copy_bytes);
  expect_devices(far.handle, "cuda:4");
  expect_rows(far.handle, &table);
  target = embq_cuda(4);
  run_bags((test_feature){.table = &far}, NUMBERS(0, 49), NUMBERS(0, 2), NULL);
  cr_assert(cudasim_get_counts().contexts == (1 << 1 | 1 << 3 | 1 << 4));
}

Test(affinity, peer_access_that_the_program_turned_on_is_no_error) {
  cr_assert(cudaSetDevice(1) == cudaSuccess && cudaDeviceEnablePeerAccess(2, 0) == cudaSuccess);
  const test_table table = sample_on(embq_cuda(1));
  expect_rows(moved(table.handle, embq_cuda(2)), &table);
  cr_assert(cudaGetLastError() == cudaSuccess);
}

Test(affinity, a_model_is_sharded_over_all_gpus_with_no_peers_at_all) {
  setenv("CUDASIM_PEERS", "1", 1);
  target = embq_cuda(7);
  const test_table table = owned_rows(random_table(&(embq_random){2}, EMBQ_FORMAT_INT2, 20, 19));
  embq_model *model = model_of(TABLES({"users", table.handle}));
  embq_device gpus[8];
  for (int gpu = 0; gpu < 8; gpu++)
    gpus[gpu] = embq_cuda(gpu);
  for (embq_shard_kind kind = EMBQ_SHARD_ROW; kind <= EMBQ_SHARD_COLUMN; kind++) {
    OK(embq_model_shard(model, NULL, &(embq_sharding){sizeof(embq_sharding), kind, 8, gpus}));
    expect_devices(embq_model_table(model, "users"),
                   "cuda:0 cuda:1 cuda:2 cuda:3 cuda:4 cuda:5 cuda:6 cuda:7");
    expect_rows(embq_model_table(model, "users"), &table);
  }
  cr_assert(cudasim_get_counts().peer_copy_bytes == 0);
}

Test(affinity, a_strided_buffer_is_copied_between_gpus) {
  for (int gpu = 2; gpu <= 6; gpu += 4) {
    target = embq_cuda(1);
    guarded source = guard_input(SAMPLE, EMBQ_DTYPE_F32, 3, 4, (placement){.gap = 1});
    target = embq_cuda(gpu);
    guarded copy = guard_output(EMBQ_DTYPE_F32, 3, 4, (placement){.shift = 1, .gap = 3});
    OK(embq_copy(&source.view, &copy.view, NULL));
    SAME_BYTES(guard_release(&copy), SAMPLE, sizeof SAMPLE);
    target = embq_cuda(1);
    guard_release(&source);
  }
}

Test(affinity, a_buffer_on_the_wrong_device_is_refused_by_both_names) {
  const test_table table = sample_on(embq_cuda(1));
  const test_table other = sample_on(embq_cuda(2));
  guarded values = guard_output(EMBQ_DTYPE_F32, 3, 4, (placement){0});
  REFUSED(embq_table_dequantize(table.handle, 0, &values.view, NULL), "cuda:2", "cuda:1");
  embq_table *made;
  REFUSED(embq_table_quantize(&made, &values.view, PLACING(.device = embq_cuda(1)), NULL), "cuda:2",
          "cuda:1");
  const embq_feature features[] = {{sizeof(embq_feature), .table = table.handle},
                                   {sizeof(embq_feature), .table = other.handle}};
  embq_lookup *lookup;
  REFUSED(embq_lookup_create(&lookup, features, 2, NULL), "cuda:2", "cuda:1");

  embq_view mislabelled = values.view;
  mislabelled.device = embq_cuda(1);
  REFUSED(embq_table_dequantize(table.handle, 0, &mislabelled, NULL),
          "said to be on cuda:1, but lies on cuda:2");
  mislabelled.device = embq_cpu();
  REFUSED(embq_table_dequantize(table.handle, 0, &mislabelled, NULL),
          "said to be on cpu, but lies on cuda:2");
  mislabelled = embq_matrix(temporary(48), EMBQ_DTYPE_F32, 3, 4, embq_cuda(1));
  REFUSED(embq_table_dequantize(table.handle, 0, &mislabelled, NULL),
          "said to be on cuda:1, but lies on cpu");
  cr_assert(cudaHostAlloc(&mislabelled.data, sizeof SAMPLE, cudaHostAllocMapped) == cudaSuccess);
  memcpy(mislabelled.data, SAMPLE, sizeof SAMPLE);
  OK(embq_table_quantize(&made, &mislabelled, PLACING(.format = EMBQ_FORMAT_INT8), NULL));
  SAME_BYTES(exported_rows(owned(made)), oracle_quantize(EMBQ_FORMAT_INT8, SAMPLE, 3, 4), 36);
  cr_assert(cudaFreeHost(mislabelled.data) == cudaSuccess);
  guard_release(&values);
}

Test(affinity, peer_access_is_known_without_a_context) {
  bool can;
  OK(embq_device_can_access_peer(embq_cuda(4), embq_cuda(7), &can));
  cr_assert(can);
  OK(embq_device_can_access_peer(embq_cuda(4), embq_cuda(3), &can));
  cr_assert(!can && cudasim_get_counts().contexts == 0);
  FAILS(embq_device_can_access_peer(embq_cuda(4), embq_cuda(8), &can), EMBQ_ERROR_DEVICE, "cuda:8");
}
