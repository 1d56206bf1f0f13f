/* A mapping as lookups read it, with the same bytes on every device: a header, and then an array's
 * int32 rows or an index's buckets. It is never saved. A change to it needs new layout ids.
 *
 * A key lies in its home bucket or, if that was full, in the next one that had room. Each bucket
 * that it passed has the key's bit set in its filter, so most misses end at the home bucket. */
#ifndef EMBQ_FORMAT_MAP_IMAGE_H
#define EMBQ_FORMAT_MAP_IMAGE_H

#include "embq/mapping.h"
#include "host/base/splitmix.h"
#include "host/format/floats.h"

enum { EMBQ_BUCKET_KEYS = 5, EMBQ_NO_ROW = -1, EMBQ_PAST_THE_END = -2 };

typedef struct embq_map_rules {
  embq_mapping_kind kind;
  embq_unknown unknown;
  int64_t unknown_row;
} embq_map_rules;

typedef struct __attribute__((aligned(16))) embq_map_header {
  embq_map_rules rules;
  uint64_t seed;   /* drawn at random, so that no one can choose keys that collide */
  int64_t buckets; /* that follow, or that an array's rows fill */
  int64_t count;   /* of the keys, or the array's length */
  uint64_t digest; /* of the entries, in any order */
  int64_t erased;  /* since the index was built; each may have left bits in filters */
} embq_map_header;

/* One cache line, and one fetch of a GPU. */
typedef struct __attribute__((aligned(16))) embq_bucket {
  int64_t keys[EMBQ_BUCKET_KEYS];
  int32_t rows[EMBQ_BUCKET_KEYS]; /* EMBQ_NO_ROW marks a free slot, so no key is reserved */
  uint32_t filter;
} embq_bucket;

typedef union embq_map_block {
  embq_map_header header; /* the first */
  embq_bucket bucket;
} embq_map_block;

EMBQ_SCALAR uint64_t embq_hash_key(int64_t key, uint64_t seed) {
  uint64_t bits = (uint64_t)key ^ seed;
  return EMBQ_MIX_BITS(bits);
}

/* These two give places among the blocks, so the first bucket is 1. */
EMBQ_SCALAR uint32_t embq_home_bucket(uint64_t hash, int64_t buckets) {
  return (uint32_t)((hash >> 32) * (uint32_t)buckets >> 32) + 1;
}

EMBQ_SCALAR uint32_t embq_next_bucket(uint32_t place, int64_t buckets) {
  return place == (uint32_t)buckets ? 1 : place + 1;
}

EMBQ_SCALAR uint32_t embq_filter_bit(uint64_t hash) {
  return 1U << (hash & 31);
}

/* A free slot's row is all ones, so its stale key does no harm, and nothing branches. */
EMBQ_SCALAR int32_t embq_row_in_bucket(const embq_bucket *bucket, int64_t key) {
  int32_t row = EMBQ_NO_ROW;
#ifndef __CUDACC__ /* nvcc unrolls it unasked */
#pragma GCC unroll 5
#endif
  for (int slot = 0; slot < EMBQ_BUCKET_KEYS; slot++)
    row &= bucket->rows[slot] | -(int32_t)(bucket->keys[slot] != key);
  return row;
}

EMBQ_SCALAR int32_t embq_find_key(const embq_map_block *image, uint64_t seed, int64_t buckets,
                                  int64_t key) {
  const uint64_t hash = embq_hash_key(key, seed);
  const uint32_t home = embq_home_bucket(hash, buckets);
  for (uint32_t place = home;;) {
    const embq_bucket bucket = image[place].bucket;
    const int32_t row = embq_row_in_bucket(&bucket, key);
    place = embq_next_bucket(place, buckets);
    if (row >= 0 || !(bucket.filter & embq_filter_bit(hash)) || place == home)
      return row;
  }
}

EMBQ_SCALAR const int32_t *embq_array_rows(const embq_map_block *image) {
  return (const int32_t *)(image + 1);
}

/* An id's own row, EMBQ_NO_ROW if it is unknown, or EMBQ_PAST_THE_END if no table could have it.
 * `header` is a copy of the image's, or is zeroed if the table has no mapping. */
EMBQ_SCALAR int64_t embq_map_id(const embq_map_header *header, const embq_map_block *image,
                                int64_t rows, int64_t id) {
  switch (header->rules.kind) {
  case EMBQ_MAPPING_KEYS:
    return embq_find_key(image, header->seed, header->buckets, id);
  case EMBQ_MAPPING_ARRAY:
    return (uint64_t)id < (uint64_t)header->count ? embq_array_rows(image)[id] : EMBQ_PAST_THE_END;
  case EMBQ_MAPPING_MODULO:
    return (int64_t)((uint64_t)id % (uint64_t)rows);
  case EMBQ_MAPPING_FLOOR_MODULO:
    return id < 0 ? rows - 1 - (int64_t)(~(uint64_t)id % (uint64_t)rows)
                  : (int64_t)((uint64_t)id % (uint64_t)rows);
  case EMBQ_MAPPING_NONE:
    break;
  }
  return (uint64_t)id < (uint64_t)rows ? id : (int64_t)EMBQ_PAST_THE_END;
}

#endif
