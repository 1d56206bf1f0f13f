/* What tests may ask of the CUDA simulator, beyond CUDA's own functions. See docs/testing.md. */
#ifndef CUDASIM_CUDASIM_H
#define CUDASIM_CUDASIM_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct cudasim_counts {
  int64_t launches;
  int64_t allocations;      /* of device and pinned memory */
  int64_t live_allocations; /* those not yet freed */
  int64_t waits;            /* calls that block the host */
  int64_t bytes_loaded;     /* from device memory, by kernels that have run */
  uint32_t contexts;        /* a bit for each device that has one */
} cudasim_counts;

cudasim_counts cudasim_get_counts(void);

/* Makes one allocation run out of memory, after `successes` more have succeeded. -1 cancels it. */
void cudasim_fail_allocation(int64_t successes);

#ifdef __cplusplus
}
#endif
#endif
