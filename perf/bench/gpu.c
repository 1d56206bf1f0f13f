#include "perf/bench/gpu.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "perf/bench/gather_gpu.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct perf_gpu {
  embq_device device;
  cudaStream_t stream;
  cudaEvent_t start;
  cudaEvent_t stop;
  void *filler;
  size_t filler_bytes;
};

static embq_status status_of(cudaError_t error, const char *activity) {
  return error == cudaSuccess
             ? EMBQ_OK
             : EMBQ_FAIL(EMBQ_ERROR_DEVICE, "cannot %s: %s", activity, cudaGetErrorString(error));
}

static cudaError_t load_gather_alone(void) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&lock);
  const cudaError_t error = perf_load_gather();
  pthread_mutex_unlock(&lock);
  return error;
}

embq_status perf_gpu_create(perf_gpu **gpu, embq_device device, void *stream) {
  EMBQ_TRY_ALLOC(*gpu, embq_alloc_array(1, sizeof **gpu));
  perf_gpu *made = *gpu;
  *made = (perf_gpu){.device = device, .stream = stream};
  EMBQ_TRY(status_of(cudaSetDevice(device.index), "use the GPU"));
  EMBQ_TRY(status_of(cudaEventCreateWithFlags(&made->start, cudaEventDefault), "make an event"));
  EMBQ_TRY(status_of(cudaEventCreateWithFlags(&made->stop, cudaEventDefault), "make an event"));
  EMBQ_TRY(status_of(load_gather_alone(), "load the gather"));
  int l2_bytes = 0;
  EMBQ_TRY(status_of(cudaDeviceGetAttribute(&l2_bytes, cudaDevAttrL2CacheSize, device.index),
                     "read the size of L2"));
  /* More than L2 holds, since it does not replace strictly the oldest line. Reading that much also
   * gives the host time to queue the timed call. */
  made->filler_bytes = 4 * (size_t)l2_bytes;
  EMBQ_TRY(embq_memory_alloc(&made->filler, device, made->filler_bytes));
  EMBQ_TRY(status_of(cudaMemsetAsync(made->filler, 0, made->filler_bytes, stream), "clear memory"));
  return embq_stream_wait(stream, device);
}

void perf_gpu_free(perf_gpu *gpu) {
  if (!gpu)
    return;
  if (gpu->start)
    (void)cudaEventDestroy(gpu->start);
  if (gpu->stop)
    (void)cudaEventDestroy(gpu->stop);
  embq_memory_free(gpu->filler, gpu->device);
  free(gpu);
}

void perf_gpu_describe_driver(char *text, size_t capacity) {
  char release[32] = "";
  FILE *file = fopen("/sys/module/nvidia/version", "re");
  if (file && fscanf(file, "%31[0-9.]", release) != 1)
    *release = '\0';
  if (file)
    (void)fclose(file);
  int version = 0;
  (void)cudaDriverGetVersion(&version);
  (void)snprintf(text, capacity, "%s%sCUDA %d.%d", release, *release ? ", " : "", version / 1000,
                 version % 1000 / 10);
}

/* By reading. Writing would leave dirty lines, for the timed kernel to write back. */
embq_status perf_gpu_empty_l2(perf_gpu *gpu) {
  return status_of(perf_launch_read(gpu->filler, (int64_t)gpu->filler_bytes, gpu->stream),
                   "empty L2");
}

embq_status perf_gpu_start(perf_gpu *gpu) {
  return status_of(cudaEventRecord(gpu->start, gpu->stream), "record an event");
}

embq_status perf_gpu_stop(perf_gpu *gpu) {
  return status_of(cudaEventRecord(gpu->stop, gpu->stream), "record an event");
}

embq_status perf_gpu_gather(perf_gpu *gpu, const perf_gather *job) {
  return status_of(perf_launch_gather(job, gpu->stream), "launch the gather");
}

embq_status perf_gpu_elapsed(perf_gpu *gpu, double *seconds) {
  float milliseconds = 0;
  EMBQ_TRY(status_of(cudaEventSynchronize(gpu->stop), "wait for the timed work"));
  EMBQ_TRY(status_of(cudaEventElapsedTime(&milliseconds, gpu->start, gpu->stop), "read the time"));
  *seconds = 1e-3 * milliseconds;
  return EMBQ_OK;
}
