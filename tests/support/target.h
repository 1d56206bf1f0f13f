/* Running one case on every backend. Criterion gives each test a process of its own, so each can
 * choose the CPU's kernels afresh. */
#ifndef EMBQ_TESTS_TARGET_H
#define EMBQ_TESTS_TARGET_H

#include "tests/support/expect.h"

extern _Thread_local embq_device target;

/* These skip the test if the machine lacks what it needs. With EMBQ_REQUIRE_GPU set, the second
 * fails instead. It takes the last GPU, so that a stray use of the first one shows. */
void use_cpu_kernels(const char *name);
void use_gpu(void);

/* The cases of some files launch no pooling kernel, so they run only with the first that is forced.
 */
void skip_if_repeated(const char *file);

bool target_is_simulated(void);

#define CPU_CASE(kernels, name)                                                                    \
  Test(kernels, name) {                                                                            \
    use_cpu_kernels(#kernels);                                                                     \
    case_##name();                                                                                 \
  }

#define CPU_CASES(name)                                                                            \
  static void case_##name(void);                                                                   \
  CPU_CASE(scalar, name)                                                                           \
  CPU_CASE(avx2, name)                                                                             \
  CPU_CASE(neon, name)                                                                             \
  CPU_CASE(avx512, name)                                                                           \
  static void case_##name(void)

#define CONFORMANCE(name)                                                                          \
  CPU_CASES(name);                                                                                 \
  GPU_CASE(name)

#define GPU_CASE(name)                                                                             \
  static void case_##name(void);                                                                   \
  Test(cuda, name) {                                                                               \
    skip_if_repeated(__FILE__);                                                                    \
    use_gpu();                                                                                     \
    case_##name();                                                                                 \
  }                                                                                                \
  static void case_##name(void)

int format_count(void);

/* That one or the first after it that has codes, a scale and a bias; past the last if none has. */
embq_format next_affine_format(embq_format format);

/* These follow the library's own list, so a new format is tested from the start. */
#define EACH_FORMAT(format) for (embq_format format = 0; embq_format_name(format); (format)++)
#define EACH_INTEGER_FORMAT(format)                                                                \
  for (embq_format format = next_affine_format(0); embq_format_name(format);                       \
       (format) = next_affine_format((format) + 1))
#define EACH_TRELLIS_FORMAT(format)                                                                \
  for (embq_format format = EMBQ_FORMAT_TQ4; (format) <= EMBQ_FORMAT_TQ2; (format)++)
#define EACH_FLOAT_DTYPE(dtype)                                                                    \
  for (embq_dtype dtype = EMBQ_DTYPE_F32; (dtype) <= EMBQ_DTYPE_BF16; (dtype)++)

#endif
