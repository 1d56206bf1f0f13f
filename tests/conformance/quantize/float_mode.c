/* A caller may flush subnormals to zero, as PyTorch can, or round another way. */
#include "tests/support/scenario.h"

#include <math.h>

#if defined(__x86_64__)
#include <xmmintrin.h>

/* Flushing results and operands, and rounding up. */
enum { ODD_MODE = 0x8040 | 0x4000, STATUS_FLAGS = 0x3f };

static uint64_t get_mode(void) {
  return _mm_getcsr() & ~(unsigned)STATUS_FLAGS;
}

static void set_mode(uint64_t mode) {
  _mm_setcsr((unsigned)mode);
}
#elif defined(__aarch64__)
/* Another half precision, default NaNs, flushing, and rounding up. */
enum { ODD_MODE = 1 << 26 | 1 << 25 | 1 << 24 | 1 << 22 };

static uint64_t get_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}

static void set_mode(uint64_t mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#endif

#if defined(__x86_64__) || defined(__aarch64__)
#define IN_ODD_MODE(call)                                                                          \
  do {                                                                                             \
    const uint64_t usual = get_mode();                                                             \
    set_mode(usual | ODD_MODE);                                                                    \
    const embq_status status = (call);                                                             \
    const uint64_t left = get_mode();                                                              \
    set_mode(usual);                                                                               \
    OK(status);                                                                                    \
    cr_assert(left == (usual | ODD_MODE));                                                         \
  } while (0)

enum { ROWS = 40, DIM = 40 };

/* Rows of every size from subnormal up, in turn. */
static float *small_values(int64_t rows) {
  float *values = temporary(rows * DIM * 4);
  for (int64_t at = 0; at < rows * DIM; at++)
    values[at] = ldexpf((float)sin((double)at), (int)(at / DIM % ROWS) * 4 - 146);
  return values;
}

static void quantize_in_odd_mode(embq_format format, int64_t rows) {
  const float *given = small_values(rows);
  const int64_t row_bytes = oracle_row_bytes(format, DIM);
  guarded values = guard_input(given, EMBQ_DTYPE_F32, rows, DIM, (placement){0});
  guarded packed = guard_output(EMBQ_DTYPE_U8, rows, row_bytes, (placement){0});
  const embq_quantize_options options = {sizeof options, .format = format};
  IN_ODD_MODE(embq_quantize(&values.view, &packed.view, &options, NULL));
  SAME_BYTES(guard_release(&packed), oracle_quantize(format, given, rows, DIM), rows * row_bytes);
  guard_release(&values);
}

CONFORMANCE(quantizing_ignores_and_keeps_the_callers_float_mode) {
  EACH_FORMAT(format) {
    trying("%s", embq_format_name(format));
    quantize_in_odd_mode(format, ROWS);
  }
}

/* A thread inherits the mode of the one that starts it. */
CPU_CASES(workers_ignore_the_float_mode_that_they_started_in) {
  OK(embq_set_num_threads(3));
  quantize_in_odd_mode(EMBQ_FORMAT_INT8, 30000);
}

CONFORMANCE(lookups_ignore_and_keep_the_callers_float_mode) {
  embq_random random = {4};
  EACH_FORMAT(format) for (int kind = 0; kind < 5; kind++) {
    trying("%s, kind %d", embq_format_name(format), kind);
    const test_table table = table_of_values(format, small_values(ROWS), ROWS, DIM);
    const test_feature feature = {&table, .pooling = (embq_pooling)(kind % 4)};
    scenario plan = {&feature, .feature_count = 1, .output_dtype = EMBQ_DTYPE_F32 + kind % 2};
    int64_t numbered[ROWS + 1];
    for (int at = 0; at <= ROWS; at++)
      numbered[at] = at;
    plan.ids = (numbers){numbered, ROWS};
    plan.offsets = (numbers){numbered, ROWS + 1};
    plan.weights = kind == 4 ? random_weights(&random, ROWS) : NULL;
    staged_lookup staged = stage(&plan);
    IN_ODD_MODE(embq_lookup_run(staged.lookup, &staged.batch, NULL));
    expect_values(&plan, unstage(&staged));
    embq_table_free(table.handle);
  }
}

/* Arm's other half precision has no infinity. */
CONFORMANCE(an_fp16_sum_overflows_in_any_float_mode) {
  const test_table table = table_of_values(EMBQ_FORMAT_FP32, (float[]){6e4F}, 1, 1);
  const scenario plan = {&(test_feature){.table = &table}, 1, NUMBERS(0, 0), NUMBERS(0, 2),
                         .output_dtype = EMBQ_DTYPE_F16};
  staged_lookup staged = stage(&plan);
  IN_ODD_MODE(embq_lookup_run(staged.lookup, &staged.batch, NULL));
  cr_assert(*unstage(&staged) == INFINITY);
  embq_table_free(table.handle);
}
#endif
