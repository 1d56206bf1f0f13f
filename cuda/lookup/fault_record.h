/* A prepared lookup's record of faults, for other kernels that report to it. */
#ifndef EMBQ_CUDA_LOOKUP_FAULT_RECORD_H
#define EMBQ_CUDA_LOOKUP_FAULT_RECORD_H

#include "cuda/kernels/lookup/lookup_launchers.h"

/* Unless `seen` is NULL, it also gets any error that is known without waiting. */
embq_fault_record embq_cuda_fault_record(void *state, embq_fault_report *seen);

#endif
