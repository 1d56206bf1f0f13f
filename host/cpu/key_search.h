/* The two passes over a run of keys: hashing them, and searching their home buckets. Each set of
 * kernels compiles them for its own instructions.
 *
 * A bucket is rarely in the cache, and a core fetches as many at once as there are prefetches among
 * the instructions that it has in flight. So the second pass is short, and has no branch. */
#ifndef EMBQ_CPU_KEY_SEARCH_H
#define EMBQ_CPU_KEY_SEARCH_H

#include "host/cpu/kernels.h"

#if defined(EMBQ_VECTOR_SET)
#include EMBQ_VECTOR_SET

/* The first match is right: a key takes the first free slot, so no stale copy comes before it. */
static inline int32_t row_in_bucket(const embq_bucket *bucket, int64_t key) {
  _Static_assert(EMBQ_BUCKET_KEYS == 5, "four keys are compared at once, and one is left");
  const int slot = __builtin_ctz(match_four_keys(bucket->keys, key) | 1U << 4);
  return bucket->rows[slot] | -(int32_t)(bucket->keys[slot] != key);
}
#else
#define row_in_bucket embq_row_in_bucket
#endif

static void find_homes(const embq_map_block *image, const int64_t *keys, int32_t count,
                       const embq_bucket **homes) {
  const embq_map_header header = image->header;
  int64_t at = 0;
#if defined(EMBQ_VECTOR_SET) && LANES > 4 /* two keys at a time would gain nothing */
  typedef uint64_t lanes __attribute__((vector_size(sizeof(longs)), aligned(8), may_alias));
  for (; at + LANES / 2 <= count; at += LANES / 2) {
    lanes bits = *(const lanes *)(keys + at) ^ header.seed;
    const lanes home = ((EMBQ_MIX_BITS(bits) >> 32) * (uint32_t)header.buckets >> 32) + 1;
    *(lanes *)(homes + at) = (uintptr_t)image + home * sizeof *image;
  }
#endif
  for (; at < count; at++)
    homes[at] =
        &image[embq_home_bucket(embq_hash_key(keys[at], header.seed), header.buckets)].bucket;
}

static int32_t search_buckets(const embq_bucket *const *buckets, const int64_t *keys, int32_t count,
                              int64_t *rows, uint16_t *missed) {
  enum { KEYS_IN_A_LINE = 8, BUCKETS_NEAR = 16 };
  int64_t misses = 0;
  for (int64_t at = 0; at < count; at++) {
    embq_prefetch((const uint8_t *)buckets[at + EMBQ_BUCKETS_AHEAD], 0, true);
    embq_prefetch((const uint8_t *)buckets[at + BUCKETS_NEAR], 0, false);
    /* The keys that are hashed next. */
    if (at % KEYS_IN_A_LINE == 0)
      embq_prefetch((const uint8_t *)(keys + at), EMBQ_GATHERED_KEYS * sizeof *keys, false);
    const embq_bucket *bucket = buckets[at];
    const int64_t row = row_in_bucket(bucket, keys[at]);
    rows[at] = row;
    missed[misses] = (uint16_t)at;
    misses += row < 0;
    embq_prefetch((const uint8_t *)bucket, (row < 0) * (int64_t)sizeof *bucket, true);
  }
  return (int32_t)misses;
}

#endif
