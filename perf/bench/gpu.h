/* What timing on a GPU needs beyond embq's API: events, an emptied L2, and the gather. */
#ifndef EMBQ_PERF_GPU_H
#define EMBQ_PERF_GPU_H

#include "embq/device.h"
#include "perf/bench/gather.h"

typedef struct perf_gpu perf_gpu;

/* Makes the device current in this thread, which alone then uses the result. The caller frees it,
 * also after a failure. */
embq_status perf_gpu_create(perf_gpu **gpu, embq_device device, void *stream);
void perf_gpu_free(perf_gpu *gpu);

/* Such as "580.65.06, CUDA 13.0". */
void perf_gpu_describe_driver(char *text, size_t capacity);

/* These four only queue work. */
embq_status perf_gpu_empty_l2(perf_gpu *gpu);
embq_status perf_gpu_start(perf_gpu *gpu);
embq_status perf_gpu_stop(perf_gpu *gpu);
embq_status perf_gpu_gather(perf_gpu *gpu, const perf_gather *job);

/* Waits for the stop, and gives the time since the start. */
embq_status perf_gpu_elapsed(perf_gpu *gpu, double *seconds);

#endif
