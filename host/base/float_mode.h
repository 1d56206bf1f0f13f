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
