/* A table's hot rows as they lie on a GPU. All its rows are in pinned host memory, and some have a
 * copy in a *slot*. One block holds, in order:
 *
 *   counters   of what lookups have done
 *   tags       each slot's row. A row may lie only in its own set of 8, which is one sector
 *   ring       the rows that lookups met last
 *   rows       two identity rows, and then the slots
 *
 * The slots lie a whole number of strides from the host's rows, so one row number reaches either,
 * and the pooling kernels need not know of them. It is never saved. */
#ifndef EMBQ_FORMAT_HOT_IMAGE_H
#define EMBQ_FORMAT_HOT_IMAGE_H

#include "host/format/floats.h"

enum { EMBQ_SET_SLOTS = 8, EMBQ_HOT_COUNTER_BYTES = 32 };

/* An empty slot, or place in the ring. So a table with hot rows has fewer rows than this. */
#define EMBQ_NO_TAG UINT32_MAX

typedef struct embq_hot_counters {
  unsigned long long noted; /* ids that have had a row; the next goes that far round the ring */
  unsigned long long hits;
} embq_hot_counters;

/* A slot's new row, or EMBQ_NO_TAG. */
typedef struct embq_slot_change {
  uint32_t slot;
  uint32_t row;
} embq_slot_change;

/* Where the parts lie, for kernels. A zeroed one stands for a table with no hot rows. */
typedef struct embq_hot_image {
  embq_hot_counters *counters;
  uint32_t *tags;
  uint32_t *ring;
  uint8_t *slots;
  const uint8_t *host_rows;
  /* Slot `s` has the row number `s`, and host row `r` has this plus `r`. It lies near 2^62, so it
   * is positive wherever the two are. A stride is a multiple of 4, so 2^62 rows wrap to 0. */
  int64_t first_host_row;
  uint32_t sets;
  uint32_t ring_length;
  int32_t stride_bytes;
} embq_hot_image;

EMBQ_SCALAR uint32_t embq_set_of(uint32_t row, uint32_t sets) {
  /* Multiples of the golden ratio spread consecutive rows evenly. The shift breaks up strides. */
  const uint32_t mixed = (row ^ row >> 16) * 0x9e3779b1U;
  return (uint32_t)((uint64_t)mixed * sets >> 32);
}

/* Four samples for each slot keep the hit rate near the best, at a tenth of the memory. */
static inline int64_t embq_ring_length(int64_t sets) {
  const int64_t wanted = sets * EMBQ_SET_SLOTS * 4;
  return wanted < 64 ? 64 : wanted > 1 << 22 ? 1 << 22 : wanted;
}

static inline int64_t embq_hot_header_bytes(int64_t sets) {
  return EMBQ_HOT_COUNTER_BYTES + 4 * (sets * EMBQ_SET_SLOTS + embq_ring_length(sets));
}

/* It has a spare row, to shift the others within. */
static inline int64_t embq_hot_bytes(int64_t sets, int64_t stride_bytes) {
  return embq_hot_header_bytes(sets) + (sets * EMBQ_SET_SLOTS + 3) * stride_bytes;
}

/* `block` has embq_hot_bytes. */
static inline embq_hot_image embq_lay_out_hot_image(uint8_t *block, int64_t sets,
                                                    const uint8_t *host_rows,
                                                    int64_t stride_bytes) {
  uint32_t *tags = (uint32_t *)(block + EMBQ_HOT_COUNTER_BYTES);
  uint8_t *earliest = block + embq_hot_header_bytes(sets) + 2 * stride_bytes;
  const int64_t distance = (int64_t)((uintptr_t)host_rows - (uintptr_t)earliest);
  const int64_t shift = (distance % stride_bytes + stride_bytes) % stride_bytes;
  const embq_hot_image image = {(embq_hot_counters *)block,
                                tags,
                                tags + sets * EMBQ_SET_SLOTS,
                                earliest + shift,
                                host_rows,
                                (INT64_C(1) << 62) + (distance - shift) / stride_bytes,
                                (uint32_t)sets,
                                (uint32_t)embq_ring_length(sets),
                                (int32_t)stride_bytes};
  return image;
}

/* The most sets that fit, which may be none. */
static inline int64_t embq_sets_within(int64_t bytes, int64_t stride_bytes) {
  int64_t sets = 0;
  for (int64_t step = INT64_C(1) << 28; step > 0; step /= 2)
    sets += embq_hot_bytes(sets + step, stride_bytes) <= bytes ? step : 0;
  return sets;
}

/* The pinned memory through which a refresh takes the ring, and gives a slot and a row for each
 * change. */
static inline int64_t embq_hot_staging_bytes(int64_t sets) {
  const int64_t changes = 2 * sets * EMBQ_SET_SLOTS;
  return EMBQ_HOT_COUNTER_BYTES +
         4 * (changes > embq_ring_length(sets) ? changes : embq_ring_length(sets));
}

/* What the host keeps beside the rows: that, a count for each row, and its copy of the tags. */
static inline int64_t embq_hot_host_bytes(int64_t sets, int64_t rows) {
  return embq_hot_staging_bytes(sets) + rows + 5 * sets * EMBQ_SET_SLOTS;
}

#endif
