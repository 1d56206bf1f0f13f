/* The yardstick for a lookup: fetching the same rows, and doing next to nothing with them. On a GPU
 * it also writes an output of the same size, which is most of the traffic for short bags. */
#ifndef EMBQ_PERF_GATHER_H
#define EMBQ_PERF_GATHER_H

#include <stdint.h>

enum { PERF_GATHER_PIECE_BYTES = 16, PERF_GATHER_GROUP_ROWS = 4, PERF_GATHER_BLOCK_THREADS = 128 };

/* The ids that fall to one table or shard. */
typedef struct perf_segment {
  const uint8_t *rows;
  int64_t stride_bytes;
  int64_t first_id;
  int64_t id_count;
  int64_t first_block; /* on a GPU */
} perf_segment;

/* All on one device. Segments follow each other in `ids`, with no gaps. */
typedef struct perf_gather {
  const perf_segment *segments;
  int64_t segment_count;
  const uint32_t *ids;
  /* The rest is for a GPU. */
  int64_t block_count; /* of those that read */
  uint8_t *output;     /* aligned to 16 bytes */
  int64_t output_bytes;
  uint32_t *digests; /* NULL, or one for each thread that reads: their XOR is that of all it read */
} perf_gather;

/* On a GPU, a thread reads one piece of each of a group of rows. */
static inline int64_t perf_gather_blocks(const perf_segment *segment) {
  const int64_t groups = (segment->id_count + PERF_GATHER_GROUP_ROWS - 1) / PERF_GATHER_GROUP_ROWS;
  const int64_t threads = groups * (segment->stride_bytes / PERF_GATHER_PIECE_BYTES);
  return (threads + PERF_GATHER_BLOCK_THREADS - 1) / PERF_GATHER_BLOCK_THREADS;
}

#ifndef __cplusplus
/* Reads every 64th byte of each row and its last one, which brings in all its cache lines, and
 * gives their sum. */
uint64_t perf_gather_on_cpu(const perf_gather *job);
#endif

#endif
