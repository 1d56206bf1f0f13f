#include "tests/cudasim/stand_ins.h"

static const cudasim_nccl *simulator;

void cudasim_attach_nccl(const cudasim_nccl *functions) {
  simulator = functions;
}

EMBQ_FOR_EACH_NCCL_FUNCTION(CUDASIM_FORWARD)
