/* A prepared lookup's record of faults, for other kernels that report to it. */
#ifndef EMBQ_CUDA_LOOKUP_FAULT_RECORD_H
#define EMBQ_CUDA_LOOKUP_FAULT_RECORD_H

#include "cuda/kernels/lookup/lookup_launchers.h"

embq_fault_record embq_cuda_fault_record(const void *state);

#endif
