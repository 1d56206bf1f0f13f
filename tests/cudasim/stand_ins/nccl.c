#include "tests/cudasim/stand_ins.h"

static const cudasim_nccl *simulator;

void cudasim_attach(const void *functions) {
  simulator = functions;
}

EMBQ_FOR_EACH_NCCL_FUNCTION(CUDASIM_FORWARD)
