#include "tests/cudasim/stand_ins.h"

static const cudasim_cublas *simulator;

void cudasim_attach(const void *functions) {
  simulator = functions;
}

EMBQ_FOR_EACH_CUBLAS_FUNCTION(CUDASIM_FORWARD)
