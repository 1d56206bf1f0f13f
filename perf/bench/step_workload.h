#ifndef EMBQ_PERF_STEP_WORKLOAD_H
#define EMBQ_PERF_STEP_WORKLOAD_H

#include "perf/bench/workload.h"

extern const perf_workload perf_training_step;

#endif
