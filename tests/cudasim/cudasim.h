/* What tests may ask of the CUDA simulator, beyond CUDA's own functions. See docs/testing.md. */
#ifndef CUDASIM_CUDASIM_H
#define CUDASIM_CUDASIM_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { CUDASIM_MAX_DEVICES = 16 };

typedef struct cudasim_counts {
  int64_t launches;
  int64_t blocks;                               /* in those launches */
  int64_t barriers;                             /* that blocks have passed */
  int64_t allocations;                          /* of device and pinned memory */
  int64_t live_allocations;                     /* those not yet freed */
  int64_t waits;                                /* calls that block the host, or poll the GPU */
  int64_t bytes_loaded;                         /* from device memory, by kernels that have run */
  int64_t bytes_loaded_on[CUDASIM_MAX_DEVICES]; /* the same by device */
  int64_t bytes_loaded_in_series;               /* only by each kernel's busiest block */
  int64_t pinned_bytes_loaded;                  /* likewise from pinned memory */
  int64_t sectors_requested; /* the distinct sectors of each warp's load or store, added up */
  int64_t sectors_touched;   /* those of each block, which is what its L1 cache cannot spare it */
  int64_t pinned_copy_bytes; /* between the host and a device, from or to pinned memory */
  int64_t pageable_copy_bytes;
  int64_t peer_copy_bytes;    /* straight from one device to another */
  int64_t relayed_copy_bytes; /* from one device to another through the host */
  int64_t most_busy_streams;  /* that have had work queued at one time */
  int64_t gemms;
  int64_t nccl_groups;
  int64_t nccl_threads;     /* that NCCL would start, one for each nonblocking group */
  int64_t nccl_connections; /* ends of them; making one allocates, and waits for the peer */
  int64_t nccl_aborts;
  int64_t nccl_destroys;
  int64_t nccl_disposed;                        /* those calls of both kinds that have returned */
  int64_t nccl_sent_bytes[CUDASIM_MAX_DEVICES]; /* by device */
  int64_t nccl_received_bytes[CUDASIM_MAX_DEVICES];
  uint64_t cpus_at_pinning; /* a bit for each CPU that the last thread to pin memory could use */
  uint32_t contexts;        /* a bit for each device that has one */
} cudasim_counts;

cudasim_counts cudasim_get_counts(void);

/* Zeroes the two counts of 32-byte sectors, which from now on cover the kernels' accesses to these
 * bytes of device or pinned memory. Counting is slow, and 0 bytes turns it off again. */
void cudasim_count_sectors(const void *start, int64_t bytes);

/* Makes one allocation run out of memory, after `successes` more have succeeded. -1 cancels it. */
void cudasim_fail_allocation(int64_t successes);

/* From now on its calls fail, as they do after a kernel has faulted. Releases still release. */
void cudasim_break_context(int device);

/* From now on, NCCL reports to every rank that shares a communicator with that device that it died.
 */
void cudasim_kill_rank(int device);

#ifdef __cplusplus
}
#endif
#endif
