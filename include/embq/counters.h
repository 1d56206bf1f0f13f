/* How many bytes of rows and buffers the process has handled. Headers and manifests do not
 * count. */
#ifndef EMBQ_COUNTERS_H
#define EMBQ_COUNTERS_H

#include "embq/status.h"

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* They cover all threads and only grow, so take the difference around a call. */
typedef struct embq_counters {
  size_t struct_size;
  int64_t bytes_read;      /* from files */
  int64_t bytes_written;   /* to checkpoints */
  int64_t bytes_allocated; /* on any device, staging included; freeing does not lower it */
  int64_t bytes_copied;    /* between tables and buffers, on one device or across two */
  int64_t bytes_skipped;   /* left uncopied because their target is on meta */
} embq_counters;

/* Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_get_counters(embq_counters *counters);

#ifdef __cplusplus
}
#endif
#endif
