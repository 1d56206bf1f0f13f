/* Reading the simulator's counts among ranks that are threads. */
#ifndef EMBQ_TESTS_CUDA_SIMULATED_COUNTING_H
#define EMBQ_TESTS_CUDA_SIMULATED_COUNTING_H

#include "tests/cudasim/cudasim.h"
#include "tests/support/ranks.h"

static inline cudasim_counts counts_when_all_are_here(void) {
  meet();
  const cudasim_counts counts = cudasim_get_counts();
  meet();
  return counts;
}

#endif
