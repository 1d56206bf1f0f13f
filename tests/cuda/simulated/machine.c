/* What only the simulator can arrange or count: odd machines, failures, contexts and traffic. */
#include "host/format/formats.h"
#include "tests/cudasim/cudasim.h"
#include "tests/support/scenario.h"

#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void expect_auto(const char *name) {
  embq_device device;
  OK(embq_device_parse("auto", &device));
  cr_assert(strcmp(embq_device_to_name(device).text, name) == 0);
}

Test(machine, auto_prefers_a_gpu_and_looking_opens_no_context) {
  expect_auto("cuda:0");
  embq_device_info info = {.struct_size = sizeof info};
  OK(embq_device_get_info(embq_cuda(7), &info));
  FAILS(embq_device_check(embq_cuda(8)), EMBQ_ERROR_DEVICE, "cuda:8", "cuda:7");
  cr_assert(cudasim_get_counts().contexts == 0);
}

Test(machine, no_driver_means_no_gpus_and_no_error) {
  setenv("CUDASIM_DRIVER", "0", 1);
  int32_t count = -1;
  OK(embq_cuda_device_count(&count));
  cr_assert(count == 0);
  expect_auto("cpu");
  void *memory;
  FAILS(embq_memory_alloc(&memory, embq_cuda(0), 1), EMBQ_ERROR_DEVICE, "no NVIDIA driver");
}

Test(machine, an_old_driver_is_named_with_both_versions) {
  setenv("CUDASIM_DRIVER", "11040", 1);
  int32_t count = -1;
  FAILS(embq_cuda_device_count(&count), EMBQ_ERROR_DEVICE, "CUDA 11.4",
        text_of("CUDA %d.", CUDART_VERSION / 1000));
  cr_assert(count == 0);
  expect_auto("cpu");
}

Test(machine, an_old_chip_is_passed_over) {
  setenv("CUDASIM_COMPUTE", "75", 1);
  FAILS(embq_device_check(embq_cuda(0)), EMBQ_ERROR_DEVICE, "sm_75", "sm_80");
  expect_auto("cpu");
}

Test(machine, only_the_tables_gpu_gets_a_context_and_the_current_one_is_kept) {
  target = embq_cuda(5);
  const test_table table = table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4);
  run_bags((test_feature){.table = &table}, NUMBERS(1), NUMBERS(0, 1), NULL);
  cr_assert(cudasim_get_counts().contexts == 1 << 5);
  int current;
  cr_assert(cudaSetDevice(2) == cudaSuccess);
  run_bags((test_feature){.table = &table}, NUMBERS(1), NUMBERS(0, 1), NULL);
  cr_assert(cudaGetDevice(&current) == cudaSuccess && current == 2);
  embq_table_free(table.handle);
}

Test(machine, a_lookup_is_one_launch_and_one_for_trellises_with_no_allocation_and_no_wait) {
  use_gpu();
  embq_random random = {1};
  test_table tables[EMBQ_FORMAT_COUNT] = {0};
  test_feature features[EMBQ_FORMAT_COUNT];
  int64_t lengths[EMBQ_FORMAT_COUNT];
  EACH_FORMAT(format) {
    lengths[format] = format == EMBQ_FORMAT_INT2 ? 600 : 1 + format;
    tables[format] = random_table(&random, format, 9, 1 + 100 * (int64_t)format);
    features[format] = (test_feature){&tables[format], .pooling = (embq_pooling)(format % 3)};
  }
  scenario plan = {features, .feature_count = EMBQ_FORMAT_COUNT};
  draw_bags(&plan, &random, (numbers){lengths, EMBQ_FORMAT_COUNT});
  staged_lookup staged = stage(&plan);
  const cudasim_counts before = cudasim_get_counts();
  OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
  const cudasim_counts after = cudasim_get_counts();
  cr_assert(after.launches == before.launches + 2);
  cr_assert(after.allocations == before.allocations && after.waits == before.waits);
  expect_values(&plan, unstage(&staged));
  EACH_FORMAT(format) {
    embq_table_free(tables[format].handle);
  }
}

Test(machine, quantize_reads_rows_of_up_to_1024_columns_once) {
  use_gpu();
  const int64_t dims[] = {3, 64, 384, 1024, 1028};
  for (int index = 0; index < EMBQ_COUNT_OF(dims); index++) {
    const int64_t dim = dims[index];
    guarded values = guard_input(temporary(9 * dim * 4), EMBQ_DTYPE_F32, 9, dim, (placement){0});
    guarded rows = guard_output(EMBQ_DTYPE_U8, 9, dim + 8, (placement){0});
    const int64_t before = cudasim_get_counts().bytes_loaded;
    OK(embq_quantize(&values.view, &rows.view, NULL, NULL));
    cr_assert(cudasim_get_counts().bytes_loaded - before ==
              9 * (dim + (dim > 1024 ? 1024 : 0)) * 4);
    guard_release(&values);
    guard_release(&rows);
  }
}

static embq_status build_and_free_a_lookup(void) {
  const embq_view values = embq_matrix(SAMPLE, EMBQ_DTYPE_F32, 3, 4, embq_cpu());
  const embq_view decoded = embq_matrix(temporary(48), EMBQ_DTYPE_F32, 3, 4, embq_cpu());
  const embq_table_options options = options_for(EMBQ_FORMAT_INT4);
  embq_feature feature = {.struct_size = sizeof feature};
  embq_lookup *lookup = NULL;
  embq_status status = embq_table_quantize(&feature.table, &values, &options, NULL);
  if (status == EMBQ_OK)
    status = embq_table_dequantize(feature.table, 0, &decoded, NULL);
  if (status == EMBQ_OK)
    status = embq_lookup_create(&lookup, &feature, 1, NULL);
  embq_lookup_free(lookup);
  embq_table_free(feature.table);
  return status;
}

Test(machine, failing_any_allocation_leaks_nothing) {
  use_gpu();
  OK(build_and_free_a_lookup());
  const cudasim_counts warm = cudasim_get_counts();
  OK(build_and_free_a_lookup());
  const int64_t allocations = cudasim_get_counts().allocations - warm.allocations;
  cr_assert(allocations > 0);
  for (int64_t successes = 0; successes < allocations; successes++) {
    cudasim_fail_allocation(successes);
    cr_assert(build_and_free_a_lookup() == EMBQ_ERROR_MEMORY);
    cr_assert(cudasim_get_counts().live_allocations == warm.live_allocations);
  }
}

Test(machine, a_task_that_slurm_shows_one_gpu_takes_that_one) {
  setenv("CUDASIM_DEVICES", "1", 1);
  setenv("SLURM_STEP_NUM_TASKS", "8", 1);
  setenv("SLURM_PROCID", "5", 1);
  setenv("SLURM_LOCALID", "5", 1);
  embq_launch launch = {.struct_size = sizeof launch};
  OK(embq_get_launch(&launch));
  cr_assert(launch.device.kind == EMBQ_DEVICE_CUDA && launch.device.index == 0);
}

static int32_t gpu_of_task(const char *local_id, const char *gpus_per_task) {
  setenv("SLURM_STEP_NUM_TASKS", "8", 1);
  setenv("SLURM_PROCID", local_id, 1);
  setenv("SLURM_LOCALID", local_id, 1);
  cr_assert((gpus_per_task ? setenv("SLURM_GPUS_PER_TASK", gpus_per_task, 1)
                           : unsetenv("SLURM_GPUS_PER_TASK")) == 0);
  embq_launch launch = {.struct_size = sizeof launch};
  OK(embq_get_launch(&launch));
  cr_assert(launch.device.kind == EMBQ_DEVICE_CUDA);
  return launch.device.index;
}

Test(machine, a_task_that_slurm_shows_its_own_two_gpus_takes_the_first) {
  setenv("CUDASIM_DEVICES", "2", 1);
  cr_assert(gpu_of_task("1", "2") == 0 && gpu_of_task("3", "h100:2") == 0);
  /* As with --gpu-bind=closest, where neighbours share theirs. */
  cr_assert(gpu_of_task("2", NULL) == 0 && gpu_of_task("3", NULL) == 1);
}

Test(machine, a_task_that_slurm_shows_all_gpus_takes_the_first_of_its_share) {
  cr_assert(gpu_of_task("3", "2") == 6 && gpu_of_task("3", "1") == 3 &&
            gpu_of_task("3", NULL) == 3);
  setenv("WORLD_SIZE", "2", 1);
  setenv("RANK", "1", 1);
  setenv("LOCAL_RANK", "1", 1);
  cr_assert(gpu_of_task("0", "8") == 1, "torchrun's ranks share the task's GPUs");
}

Test(machine, the_usual_build_has_code_for_every_chip_since_sm_80) {
  for (const char *const *chip =
           WORDS("80", "86", "87", "88", "89", "90", "100", "103", "110", "120", "121", "130");
       *chip; chip++) {
    const pid_t child = fork();
    if (child == 0) {
      setenv("CUDASIM_COMPUTE", *chip, 1);
      embq_table *table;
      const embq_table_options options = {sizeof options, .device = embq_cuda(0)};
      _exit(embq_table_create(&table, 1, 1, &options, NULL) != EMBQ_OK);
    }
    int status;
    cr_assert(waitpid(child, &status, 0) == child && status == 0, "sm_%s", *chip);
  }
}

Test(machine, a_build_for_other_chips_says_how_to_add_this_one) {
  setenv("CUDASIM_COMPUTE", "110", 1);
  setenv("CUDASIM_CHIPS", "100-real,120-real,120-virtual", 1);
  use_gpu();
  FAILS(build_and_free_a_lookup(), EMBQ_ERROR_DEVICE, "no code for this GPU",
        "CMAKE_CUDA_ARCHITECTURES");
}

Test(machine, a_faulted_gpu_fails_every_call_with_the_remedy_and_spares_the_others) {
  target = embq_cuda(2);
  const test_table table = table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4);
  const test_feature feature = {.table = &table};
  staged_lookup staged = stage(&(scenario){&feature, 1, NUMBERS(1), .offsets = NUMBERS(0, 1)});
  const embq_view values = embq_matrix(temporary(48), EMBQ_DTYPE_F32, 3, 4, embq_cpu());
  const embq_table_options options = options_for(EMBQ_FORMAT_INT8);
  embq_table *made;
  cudasim_break_context(2);
#define BROKEN(call) FAILS(call, EMBQ_ERROR_DEVICE, "cudaErrorIllegalAddress", "process restarts")
  for (int turn = 0; turn < 2; turn++) {
    BROKEN(embq_lookup_run(staged.lookup, &staged.batch, NULL));
    BROKEN(embq_lookup_check(staged.lookup, NULL, NULL));
    BROKEN(embq_table_quantize(&made, &values, &options, NULL));
    BROKEN(embq_table_dequantize(table.handle, 0, &values, NULL));
  }
  embq_lookup_free(staged.lookup);
  embq_table_free(table.handle);
  target = embq_cpu();
  embq_table_free(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4).handle);
}

static bool keeps_to_the_cpu(embq_table *on_gpu) {
  float rows[12];
  const embq_view values = embq_matrix(rows, EMBQ_DTYPE_F32, 3, 4, embq_cpu());
  if (embq_table_dequantize(on_gpu, 0, &values, NULL) != EMBQ_ERROR_DEVICE ||
      !strstr(embq_last_error(), "forked after CUDA had started"))
    return false;
  embq_table_free(on_gpu);
  memcpy(rows, SAMPLE, sizeof rows);
  embq_device best;
  int32_t count;
  embq_table *table;
  return embq_cuda_device_count(&count) == EMBQ_ERROR_DEVICE &&
         embq_device_parse("auto", &best) == EMBQ_OK && best.kind == EMBQ_DEVICE_CPU &&
         embq_table_quantize(&table, &values, NULL, NULL) == EMBQ_OK;
}

Test(machine, a_forked_child_is_refused_the_gpus_and_keeps_the_cpu) {
  use_gpu();
  const test_table table = table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4);
  const pid_t child = fork();
  if (child == 0)
    _exit(!keeps_to_the_cpu(table.handle));
  int status;
  cr_assert(waitpid(child, &status, 0) == child && status == 0);
  run_bags((test_feature){.table = &table}, NUMBERS(1), NUMBERS(0, 1), NULL);
  embq_table_free(table.handle);
}
