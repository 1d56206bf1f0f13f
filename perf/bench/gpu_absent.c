/* gpu.h in a build without CUDA, where no device gets this far. */
#include "host/base/error.h"
#include "perf/bench/gpu.h"

#include <stdio.h>

static embq_status refuse(const perf_gpu *gpu) {
  (void)gpu;
  return EMBQ_FAIL(EMBQ_ERROR_DEVICE, "embq-perf was built without CUDA");
}

embq_status perf_gpu_create(perf_gpu **gpu, embq_device device, void *stream) {
  (void)device, (void)stream;
  return refuse(*gpu = NULL);
}

void perf_gpu_free(perf_gpu *gpu) {
  (void)gpu;
}

void perf_gpu_describe_driver(char *text, size_t capacity) {
  (void)snprintf(text, capacity, "none");
}

embq_status perf_gpu_empty_l2(perf_gpu *gpu) {
  return refuse(gpu);
}

embq_status perf_gpu_start(perf_gpu *gpu) {
  return refuse(gpu);
}

embq_status perf_gpu_stop(perf_gpu *gpu) {
  return refuse(gpu);
}

embq_status perf_gpu_gather(perf_gpu *gpu, const perf_gather *job) {
  (void)job;
  return refuse(gpu);
}

embq_status perf_gpu_elapsed(perf_gpu *gpu, double *seconds) {
  *seconds = 0;
  return refuse(gpu);
}
