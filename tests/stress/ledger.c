#include "tests/stress/ledger.h"

#include "tests/support/expect.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

_Thread_local bool is_spared;

static _Atomic int64_t held[RESOURCE_KINDS];
static _Atomic int64_t requests;
static _Atomic int64_t first_refused = INT64_MAX;
static _Atomic int64_t last_refused;
static _Atomic(const char *) refused_function;

ledger read_ledger(void) {
  ledger now = {.requests = requests};
  for (int kind = 0; kind < RESOURCE_KINDS; kind++)
    now.held[kind] = held[kind];
  return now;
}

void expect_holdings(const ledger *before) {
  static const char *const names[] = {"host blocks", "mappings", "open files", "device blocks",
                                      "streams and events"};
  for (int kind = 0; kind < RESOURCE_KINDS; kind++)
    cr_assert(held[kind] == before->held[kind], "[%s]: %+ld %s are held; last error: %s",
              what_is_tried(), held[kind] - before->held[kind], names[kind], embq_last_error());
}

void start_refusing(int64_t successes, bool lasting) {
  refused_function = NULL;
  last_refused = lasting ? INT64_MAX : requests + successes;
  first_refused = requests + successes;
}

const char *stop_refusing(void) {
  first_refused = INT64_MAX;
  return refused_function;
}

static bool refuses(const char *function) {
  if (is_spared)
    return false;
  const int64_t number = requests++;
  if (number < first_refused || number > last_refused)
    return false;
  if (number == first_refused)
    refused_function = function;
  errno = ENOMEM;
  return true;
}

static void *entered(resource kind, void *taken) {
  held[kind] += taken != NULL;
  return taken;
}

void *ledger_malloc(size_t bytes) {
  return refuses("malloc") ? NULL : entered(HOST_BLOCKS, malloc(bytes));
}

void *ledger_calloc(size_t count, size_t bytes) {
  return refuses("calloc") ? NULL : entered(HOST_BLOCKS, calloc(count, bytes));
}

int ledger_posix_memalign(void **block, size_t alignment, size_t bytes) {
  const int error = refuses("posix_memalign") ? ENOMEM : posix_memalign(block, alignment, bytes);
  held[HOST_BLOCKS] += error == 0;
  return error;
}

int ledger_vasprintf(char **text, const char *format, va_list arguments) {
  const int length = refuses("vasprintf") ? -1 : vasprintf(text, format, arguments);
  held[HOST_BLOCKS] += length >= 0;
  return length;
}

int ledger_vasprintf_checked(char **text, int level, const char *format, va_list arguments) {
  (void)level;
  return ledger_vasprintf(text, format, arguments);
}

int ledger_scandir(const char *path, struct dirent ***entries, int (*keeps)(const struct dirent *),
                   int (*order)(const struct dirent **, const struct dirent **)) {
  const int count = refuses("scandir") ? -1 : scandir(path, entries, keeps, order);
  held[HOST_BLOCKS] += count > 0 ? count + 1 : 0;
  return count;
}

void ledger_free(void *block) {
  held[HOST_BLOCKS] -= block != NULL;
  free(block);
}

__attribute__((constructor)) static void watch_jansson(void) {
  json_set_alloc_funcs(ledger_malloc, ledger_free);
}

void *ledger_mmap(void *start, size_t bytes, int protection, int flags, int file, off_t offset) {
  void *mapped = refuses("mmap") ? MAP_FAILED : mmap(start, bytes, protection, flags, file, offset);
  held[MAPPINGS] += mapped != MAP_FAILED && !(flags & MAP_FIXED);
  return mapped;
}

int ledger_munmap(void *start, size_t bytes) {
  held[MAPPINGS]--;
  return munmap(start, bytes);
}

int ledger_open(const char *path, int flags, mode_t mode) {
  const int file = open(path, flags, mode);
  held[OPEN_FILES] += file >= 0;
  return file;
}

int ledger_close(int file) {
  held[OPEN_FILES]--;
  return close(file);
}

/* Thousands of saves would otherwise wait for the disk. */
int ledger_fsync(int file) {
  (void)file;
  return 0;
}

FILE *ledger_fopen(const char *path, const char *mode) {
  return refuses("fopen") ? NULL : entered(OPEN_FILES, fopen(path, mode));
}

int ledger_fclose(FILE *file) {
  held[OPEN_FILES]--;
  return fclose(file);
}

DIR *ledger_opendir(const char *path) {
  return refuses("opendir") ? NULL : entered(OPEN_FILES, opendir(path));
}

int ledger_closedir(DIR *folder) {
  held[OPEN_FILES]--;
  return closedir(folder);
}

int ledger_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*body)(void *), void *argument) {
  return refuses("pthread_create") ? EAGAIN : pthread_create(thread, attributes, body, argument);
}

#ifdef EMBQ_HAS_CUDA
#include <cuda_runtime_api.h>

#define TAKE(kind, function, ...)                                                                  \
  const cudaError_t error =                                                                        \
      refuses(#function) ? cudaErrorMemoryAllocation : function(__VA_ARGS__);                      \
  held[kind] += error == cudaSuccess;                                                              \
  return error

cudaError_t ledger_cuda_malloc(void **block, size_t bytes) {
  if (bytes == 0)
    return cudaMalloc(block, bytes);
  TAKE(DEVICE_BLOCKS, cudaMalloc, block, bytes);
}

cudaError_t ledger_cuda_host_alloc(void **block, size_t bytes, unsigned flags) {
  TAKE(DEVICE_BLOCKS, cudaHostAlloc, block, bytes, flags);
}

cudaError_t ledger_cuda_stream_create(cudaStream_t *stream, unsigned flags) {
  TAKE(STREAMS_AND_EVENTS, cudaStreamCreateWithFlags, stream, flags);
}

cudaError_t ledger_cuda_event_create(cudaEvent_t *event, unsigned flags) {
  TAKE(STREAMS_AND_EVENTS, cudaEventCreateWithFlags, event, flags);
}

cudaError_t ledger_cuda_free(void *block) {
  held[DEVICE_BLOCKS] -= block != NULL;
  return cudaFree(block);
}

cudaError_t ledger_cuda_free_host(void *block) {
  held[DEVICE_BLOCKS]--;
  return cudaFreeHost(block);
}

cudaError_t ledger_cuda_stream_destroy(cudaStream_t stream) {
  held[STREAMS_AND_EVENTS]--;
  return cudaStreamDestroy(stream);
}

cudaError_t ledger_cuda_event_destroy(cudaEvent_t event) {
  held[STREAMS_AND_EVENTS]--;
  return cudaEventDestroy(event);
}
#endif
