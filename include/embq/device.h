/* Devices, and enough memory and stream handling to use a GPU without CUDA's headers. */
#ifndef EMBQ_DEVICE_H
#define EMBQ_DEVICE_H

#include "embq/status.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum embq_device_kind {
  EMBQ_DEVICE_UNSET = 0, /* only in options, where it selects the documented default */
  EMBQ_DEVICE_CPU = 1,
  EMBQ_DEVICE_CUDA = 2,
  EMBQ_DEVICE_META = 3 /* shapes with no storage */
} embq_device_kind;

typedef struct embq_device {
  embq_device_kind kind;
  int32_t index; /* the CUDA ordinal; otherwise 0 */
} embq_device;

/* The CPU.
 * Borrows; no wait; thread-safe. */
static inline embq_device embq_cpu(void) {
  embq_device device = {EMBQ_DEVICE_CPU, 0};
  return device;
}

/* The GPU with this CUDA ordinal.
 * Borrows; no wait; thread-safe. */
static inline embq_device embq_cuda(int32_t index) {
  embq_device device = {EMBQ_DEVICE_CUDA, index};
  return device;
}

/* The device on which tables and buffers have a shape and no storage.
 * Borrows; no wait; thread-safe. */
static inline embq_device embq_meta(void) {
  embq_device device = {EMBQ_DEVICE_META, 0};
  return device;
}

typedef struct embq_device_name {
  char text[24];
} embq_device_name;

typedef struct embq_device_info {
  size_t struct_size;
  char model[256];  /* the maker's name for the chip */
  char kernels[16]; /* "scalar", "avx2", "avx512" or "neon" on a CPU, and "sm_NN" on a GPU */
  int64_t memory_bytes;
  int64_t processors; /* CPUs that this process may use, or the GPU's multiprocessors */
  int64_t numa_node;  /* the one nearest to a GPU, or -1 if the system does not say */
  char cpus[1024];    /* those nearest to a GPU, such as "0-15,32-47", or "" */
  char bus_id[32];    /* a GPU's PCI address */
} embq_device_info;

/* Reads "cpu", "cuda" (the same as "cuda:0"), "cuda:N", "meta" or "auto", in any letter case.
 * "auto" is the first usable GPU, else the CPU. A named device need not be present: see
 * embq_device_check.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_device_parse(const char *text, embq_device *device);

/* "cpu", "cuda:N" or "meta".
 * Borrows; no wait; thread-safe. */
EMBQ_API embq_device_name embq_device_to_name(embq_device device);

/* Counts the GPUs. No driver, no GPU and a build without CUDA all give 0 and succeed. A driver that
 * is too old or broken gives 0 and EMBQ_ERROR_DEVICE.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_cuda_device_count(int32_t *count);

/* Succeeds if embq can run on `device`; otherwise the error says why it cannot.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_device_check(embq_device device);

/* Describes a device that is present. It creates no CUDA context.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_device_get_info(embq_device device, embq_device_info *info);

/* Whether two GPUs can copy between them without going through the host. It creates no context.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_device_can_access_peer(embq_device device, embq_device peer, bool *can);

/* Keeps the calling thread, and those that it starts, on the CPUs nearest to a GPU, and has their
 * new memory come from its NUMA node where the system allows. It fails if those CPUs are unknown or
 * none may be used. For the CPU and for meta it does nothing.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_bind_thread(embq_device device);

/* Sets how many threads one CPU call or load may use, the caller's included. 0 restores the
 * default, which is every CPU that the process may run on. Results do not depend on it. In a
 * process that has loaded OpenMP, as PyTorch does, the main thread's calls use its threads.
 * Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_set_num_threads(int32_t threads);

/* Borrows; no wait; thread-safe. */
EMBQ_API int32_t embq_get_num_threads(void);

/* Allocates uninitialised memory aligned to 256 bytes; 0 bytes and meta give NULL. Large CPU blocks
 * ask for huge pages.
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_memory_alloc(void **memory, embq_device device, size_t bytes);

/* Frees; blocks; thread-safe. */
EMBQ_API void embq_memory_free(void *memory, embq_device device);

/* Creates a stream that does not synchronise with the default one; for the CPU it gives NULL.
 * Freeing it lets queued work finish.
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_stream_create(void **stream, embq_device device);

/* Frees; no wait; thread-safe. */
EMBQ_API void embq_stream_free(void *stream, embq_device device);

/* Blocks until the stream's work is done.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_stream_wait(void *stream, embq_device device);

/* Makes an event, which is done once the work now in `stream` is. It gives NULL for the CPU and for
 * a stream that is being captured, and the next three functions take NULL as an event that is done.
 * Gives; no wait; thread-safe. */
EMBQ_API embq_status embq_event_record(void **event, embq_device device, void *stream);

/* Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_event_query(void *event, embq_device device, bool *is_done);

/* Work that is queued in `stream` from now on waits for the event.
 * Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_event_follow(void *event, embq_device device, void *stream);

/* Frees; no wait; thread-safe. */
EMBQ_API void embq_event_free(void *event, embq_device device);

#ifdef __cplusplus
}
#endif
#endif
