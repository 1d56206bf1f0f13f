/* The yardstick for a lookup: a kernel that fetches the same rows and does next to nothing. */
#ifndef EMBQ_PERF_PURE_GATHER_H
#define EMBQ_PERF_PURE_GATHER_H

#include <cuda_runtime_api.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { GATHER_IDS_PER_BAG = 20, GATHER_PIECE_BYTES = 16 };

typedef struct gather_job {
  const void *rows;
  int32_t row_pieces;
  const int32_t *ids;
  int32_t bags;
  uint32_t *digests; /* for each bag and piece, the XOR of its words over the bag's rows */
} gather_job;

cudaError_t launch_pure_gather(const gather_job *job);

#ifdef __cplusplus
}
#endif
#endif
