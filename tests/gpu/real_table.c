/* The main job on a trained table: quantize, prepack and look up on a GPU, with every bit compared
 * with the CPU's. EMBQ_REAL_TABLE names a safetensors file of one float matrix. */
#include "host/file/safetensors.h"
#include "tests/support/models.h"
#include "tests/support/scenario.h"

#include <stdlib.h>

static embq_view read_values(void) {
  const char *path = getenv("EMBQ_REAL_TABLE");
  cr_assert(path, "EMBQ_REAL_TABLE is not set; scripts/gpu-check sets it");
  embq_safetensors file;
  OK(embq_safetensors_open(&file, path));
  const embq_tensor *tensor = file.tensors;
  void *stored = temporary(tensor->bytes);
  OK(embq_safetensors_read_rows(&file, tensor, 0, tensor->rows, stored));
  const embq_view values =
      embq_matrix(oracle_widen(stored, tensor->rows * tensor->columns, tensor->dtype),
                  EMBQ_DTYPE_F32, tensor->rows, tensor->columns, embq_cpu());
  embq_safetensors_close(&file);
  return values;
}

/* Every row once: a sixteenth alone in their bags, most in bags of 0 to 60, and the rest in one. */
static scenario every_row(int64_t rows) {
  embq_random random = {1};
  int64_t *ids = temporary(rows * 8);
  for (int64_t row = 0; row < rows; row++) {
    const int64_t other = embq_random_below(&random, row + 1);
    ids[row] = ids[other];
    ids[other] = row;
  }
  int64_t *offsets = temporary((rows + 1) * 8);
  int64_t bags = 0;
  for (; offsets[bags] < rows - rows / 16 - 60; bags++)
    offsets[bags + 1] = offsets[bags] + (bags < rows / 16 ? 1 : random_between(&random, 0, 60));
  offsets[++bags] = rows;
  return (scenario){.feature_count = 1, .ids = {ids, rows}, .offsets = {offsets, bags + 1}};
}

/* Gives the output's bytes too. */
static const float *look_up(scenario plan, embq_pooling pooling, const test_table *table,
                            int64_t *bytes) {
  const embq_device gpu = target;
  const test_feature feature = {table, .pooling = pooling};
  plan.features = &feature;
  target = info_of(table->handle).device;
  staged_lookup staged = stage(&plan);
  OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
  OK(embq_lookup_check(staged.lookup, NULL, NULL));
  *bytes = staged.batch.output.rows * table->dim * 4;
  const float *values = unstage(&staged);
  target = gpu;
  return values;
}

static void compare_lookups(const test_table *on_cpu, const test_table *on_gpu) {
  scenario plan = every_row(on_cpu->rows);
  int64_t bytes;
  for (int weighted = 0; weighted < 2; weighted++) {
    plan.wide_ids = weighted;
    plan.weights = weighted ? random_weights(&(embq_random){2}, plan.ids.count) : NULL;
    const float *expected = look_up(plan, EMBQ_POOLING_SUM, on_cpu, &bytes);
    for (const char *const *kernel = WORDS("general", "short", "narrow"); *kernel; kernel++) {
      trying("the %s kernel%s", *kernel, weighted ? ", with weights" : "");
      setenv("EMBQ_POOL_KERNEL", *kernel, 1);
      const float *sums = look_up(plan, EMBQ_POOLING_SUM, on_gpu, &bytes);
      SAME_BYTES(sums, expected, bytes);
    }
  }
  trying("no pooling");
  const int64_t tokens = on_cpu->rows / 16;
  const scenario unpooled = {
      NULL, 1, {plan.ids.at, tokens}, NUMBERS(0, tokens), .omits_offsets = true};
  const float *expected = look_up(unpooled, EMBQ_POOLING_NONE, on_cpu, &bytes);
  const float *rows = look_up(unpooled, EMBQ_POOLING_NONE, on_gpu, &bytes);
  SAME_BYTES(rows, expected, bytes);
}

static void run_main_job(embq_format format) {
  embq_view values = read_values();
  if (oracle_is_trellis(format) && target_is_simulated()) /* where its search is very slow */
    values.rows = embq_min(values.rows, 400);
  test_table on_cpu = {format, values.rows, .dim = values.columns};
  OK(embq_table_quantize(&on_cpu.handle, &values, PLACING(.format = format), NULL));
  on_cpu.packed = exported_rows(owned(on_cpu.handle));

  trying("quantizing");
  embq_table *quantized;
  OK(embq_table_quantize(&quantized, &values, PLACING(format, .device = target), NULL));
  expect_rows(quantized, &on_cpu);
  embq_table_free(quantized);

  trying("prepacking");
  const test_table on_gpu =
      owned_rows(table_of_rows(format, on_cpu.packed, on_cpu.rows, on_cpu.dim));
  expect_rows(on_gpu.handle, &on_cpu);
  compare_lookups(&on_cpu, &on_gpu);
  (void)fprintf(stderr, "Note: %lld rows of %lld, through each pooling kernel\n",
                (long long)on_cpu.rows, (long long)on_cpu.dim);
}

GPU_CASE(a_real_table_at_8_bits) {
  run_main_job(EMBQ_FORMAT_INT8);
}

GPU_CASE(a_real_table_at_4_bits) {
  run_main_job(EMBQ_FORMAT_INT4);
}

GPU_CASE(a_real_table_at_2_bits) {
  run_main_job(EMBQ_FORMAT_INT2);
}

GPU_CASE(a_real_table_in_a_trellis_of_4_bits) {
  run_main_job(EMBQ_FORMAT_TQ4);
}

GPU_CASE(a_real_table_in_a_trellis_of_2_bits) {
  run_main_job(EMBQ_FORMAT_TQ2);
}
