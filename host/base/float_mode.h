/* The IEEE default mode, for the length of a computation: denormals kept, rounding to nearest, no
 * traps. Callers such as PyTorch may have changed it, and the results must not follow. */
#ifndef EMBQ_BASE_FLOAT_MODE_H
#define EMBQ_BASE_FLOAT_MODE_H

#if defined(__x86_64__)
#include <xmmintrin.h>

typedef unsigned embq_float_mode;

static inline embq_float_mode embq_float_mode_enter(void) {
  enum { STATUS_FLAGS = 0x3f, DEFAULT_CONTROL = 0x1f80 };
  const embq_float_mode previous = _mm_getcsr();
  if ((previous & ~(unsigned)STATUS_FLAGS) != DEFAULT_CONTROL)
    _mm_setcsr(DEFAULT_CONTROL);
  return previous;
}

static inline void embq_float_mode_leave(embq_float_mode previous) {
  _mm_setcsr(previous);
}

#elif defined(__aarch64__)
#include <stdint.h>

/* fesetenv would keep some of the control bits, such as the one for another half precision. */
typedef struct embq_float_mode {
  uint64_t control;
  uint64_t status;
} embq_float_mode;

static inline embq_float_mode embq_float_mode_enter(void) {
  embq_float_mode previous;
  __asm__ volatile("mrs %0, fpcr; mrs %1, fpsr"
                   : "=r"(previous.control), "=r"(previous.status)
                   :
                   : "memory");
  if (previous.control != 0)
    __asm__ volatile("msr fpcr, xzr" : : : "memory");
  return previous;
}

static inline void embq_float_mode_leave(embq_float_mode previous) {
  if (previous.control != 0)
    __asm__ volatile("msr fpcr, %0" : : "r"(previous.control) : "memory");
  __asm__ volatile("msr fpsr, %0" : : "r"(previous.status) : "memory");
}

#else
#include <fenv.h>

typedef fenv_t embq_float_mode;

static inline embq_float_mode embq_float_mode_enter(void) {
  embq_float_mode previous;
  fegetenv(&previous);
  fesetenv(FE_DFL_ENV);
  return previous;
}

static inline void embq_float_mode_leave(embq_float_mode previous) {
  fesetenv(&previous);
}

#endif
#endif
